"""vLLM's OpenAI server."""

import functools
from collections.abc import Mapping, Sequence

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.engines import base, console_script, flags, sampling_rules
from owed_runner.models.engines.base import LOOPBACK, NO_TELEMETRY, Engine, Invocation, option, plain_name, program
from owed_runner.models.engines.token_rules import CONTINUED_EVERYWHERE, TokenRules
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

TOKENS_A_STEP = 16
"""The tokens that vLLM computes to score one more token. It caches only whole blocks, and recomputes the last block."""
_DEFAULT_GPUS = 1
_DEFAULT_CONCURRENCY = 1024
"""vLLM has 256 or 1,024 slots, by its GPU. Requests beyond its slots wait in its queue, which costs nothing."""
_DATA_PARALLEL = "--data-parallel-size -dp"
_FLAGS = flags.Flags(
    owned={
        "--host --port --uds --api-key --ssl-keyfile --ssl-certfile --headless --grpc": flags.ADDRESS,
        "--served-model-name": flags.NAME,
        "--model --revision": flags.WEIGHTS,
        "--tensor-parallel-size -tp": flags.GPUS,
    },
    affect_answers="""
    --dtype --quantization -q --quantization-config --kv-cache-dtype --chat-template --chat-template-*
    --default-chat-template-kwargs --tokenizer --tokenizer-mode --tokenizer-revision --code-revision --hf-config-path
    --hf-overrides --rope-* --generation-config --override-generation-config --lora-modules --default-mm-loras
    --reasoning-parser --reasoning-config --logits-processors --seed --disable-sliding-window --model-impl --config
    --load-format=dummy --load-format=bitsandbytes --logprobs-mode""",
    harmless="""
    --gpu-memory-utilization --kv-cache-memory --kv-cache-memory-bytes --num-gpu-blocks-override --block-size
    --swap-space --cpu-offload-* --offload-* --kv-offloading-* --enable-prefix-caching --prefix-caching-hash-algo
    --prefix-match-unit --mamba-block-size --mamba-cache-mode --disable-hybrid-kv-cache-manager --enable-sleep-mode
    --enable-cumem-allocator --max-num-seqs --max-num-batched-tokens --max-num-scheduled-tokens
    --max-num-partial-prefills --max-long-partial-prefills --long-prefill-token-threshold --enable-chunked-prefill
    --disable-chunked-mm-input --scheduling-policy --async-scheduling --num-scheduler-steps --preemption-mode
    --scheduler-reserve-full-isl --prefill-schedule-interval --watermark --stream-interval
    --enforce-eager --compilation-config -cc -O -O[0-3] --optimization-level --performance-mode --cuda-graph-sizes
    --cudagraph-* --max-cudagraph-capture-size --max-seq-len-to-capture --attention-backend --moe-backend
    --linear-backend --mamba-backend --gdn-prefill-backend --kda-*-backend --mm-encoder-attn-backend
    --enable-flashinfer-autotune --disable-cascade-attn --disable-custom-all-reduce
    --pipeline-parallel-size -pp --data-parallel-size -dp --data-parallel-backend -dpb --decode-context-parallel-size
    -dcp --dcp-* --cp-kv-cache-interleave-size --enable-expert-parallel -ep --all2all-backend --enable-eplb
    --eplb-config --expert-placement-strategy --enable-ep-weight-filter --enable-dbo --dbo-* --ubatch-size
    --distributed-executor-backend --distributed-timeout-seconds --disable-nccl-for-dp-synchronization --numa-bind*
    --api-server-count -asc --renderer-num-workers --disable-frontend-multiprocessing
    --download-dir --max-parallel-loading-workers --safetensors-* --use-tqdm-on-load --pt-load-map-location
    --trust-remote-code --max-logprobs --enable-lora --max-loras --max-lora-rank --max-cpu-loras --fully-sharded-loras
    --limit-mm-per-prompt --language-model-only --skip-mm-profiling --mm-processor-cache-* --mm-encoder-tp-mode
    --allowed-local-media-path --allowed-media-domains --spec-method --spec-model --spec-tokens
    --log-* --logging-config --enable-log-* --disable-log-* --max-log-len --uvicorn-log-level
    --disable-uvicorn-access-log --disable-access-log-for-endpoints --aggregate-engine-logging
    --enable-logging-iteration-details --kv-cache-metrics* --enable-mfu-metrics --show-hidden-metrics-for-version
    --otlp-traces-endpoint --collect-detailed-traces --profiler-config --jit-monitor-* --enable-server-load-tracking
    --enable-prompt-tokens-details --enable-force-include-usage --enable-request-id-headers --disable-fastapi-docs
    --enable-offline-docs --enable-tokenizer-info-endpoint --allowed-origins --allowed-methods --allowed-headers
    --allow-credentials --h11-* --shutdown-timeout --fail-on-environ-validation --hf-token --device --device-ids
    --device-memory-utilization --prefix-cache-retention-interval --max-num-active-seqs --max-num-queued-*
    --long-prefill-token-threshold-adaptive --data-parallel-size-local -dpl --data-parallel-rpc-port -dpp --master-port
    --dp-sync-interval --cpu-distributed-timeout-seconds --prefill-context-parallel-size -pcp --sleep-mode-*
    --enable-shm-tensor-arena --enable-batch-sharded-sampling --specialize-active-lora --mm-hasher-algorithm
    --mm-shm-cache-* --disable-mm-preprocessor-cache --tokenizer-pool-size --use-v2-block-manager --kv-events-config
    --enable-per-request-metrics --per-request-spec-decode-metrics --custom-histogram-buckets --sse-keep-alive-interval
    --enable-layerwise-nvtx-tracing --ray-workers-use-nsight --fingerprint-*""",
    harmless_with={
        "--load-format": flags.one_of(
            "auto hf pt safetensors fastsafetensors instanttensor npcache runai_streamer "
            "runai_streamer_sharded sharded_state tensorizer mistral gguf"
        ),
        "--logprobs-mode": flags.one_of("raw_logprobs"),
        "--model-loader-extra-config": flags.only_keys(
            "enable_multithread_load num_threads concurrency memory_limit distributed"
        ),
        # Its other keys can make the engine accept draft tokens that the model would not have drawn.
        "--speculative-config -sc": flags.only_keys(
            "method model revision num_speculative_tokens prompt_lookup_min prompt_lookup_max max_model_len "
            "draft_tensor_parallel_size enforce_eager disable_padded_drafter_batch parallel_drafting"
        ),
    },
    context="--max-model-len",
    abbreviates=True,
)
_HONOURED = (
    sampling_rules.COMMON
    | sampling_rules.PENALTIES
    | {"min_tokens", "ignore_eos", "stop_token_ids", "include_stop_str_in_output", "allowed_token_ids", "bad_words"}
    | {"response_format", "structured_outputs", "reasoning_effort", "thinking_token_budget", "include_reasoning"}
    | {"skip_special_tokens", "spaces_between_special_tokens", "add_special_tokens", "add_generation_prompt"}
    | {"continue_final_message", "truncate_prompt_tokens", "truncation_side", "repetition_detection", "vllm_xargs"}
    | {"logprobs", "top_logprobs", "tools", "tool_choice", "parallel_tool_calls"}
)
_TOKEN_RULES = TokenRules(
    # Its repetition penalty covers the prompt and the reply alike.
    continued=CONTINUED_EVERYWHERE
    | {"repetition_penalty", "ignore_eos", "stop_token_ids", "allowed_token_ids", "skip_special_tokens"}
    | {"reasoning_effort", "add_special_tokens", "add_generation_prompt", "continue_final_message"},
    only_cut=sampling_rules.PENALTIES | {"response_format", "structured_outputs", "bad_words", "thinking_token_budget"},
    unknown_flag=functools.partial(
        _FLAGS.first_unknown,
        """--dtype --quantization -q --quantization-config --kv-cache-dtype --chat-template --chat-template-*
        --default-chat-template-kwargs --tokenizer --tokenizer-mode --tokenizer-revision --code-revision --rope-*
        --hf-config-path --hf-overrides --lora-modules --seed --disable-sliding-window --model-impl --load-format
        --config-format --logprobs-mode --enable-auto-tool-choice --tool-call-parser""",
        {
            "--generation-config": flags.one_of("auto vllm"),
            "--override-generation-config": flags.only_keys("temperature top_k top_p min_p repetition_penalty"),
            # A continued reply is split by owed, which must know the parser's marks.
            "--reasoning-parser": flags.one_of(
                "deepseek_r1 deepseek_v3 qwen3 glm45 openai_gptoss mistral seed_oss minimax_m2 kimi_k2 olmo3 step3 "
                "nemotron_v3 gemma4"
            ),
        },
    ),
    harmful_defaults=sampling_rules.PENALTIES,
)


def _invocation(section: ModelSection, weights: PinSection | None, gpus: int) -> Invocation:
    assert weights is not None
    command, name = program(section, "vllm", "serve"), plain_name(section)
    # `serve` takes the model as its first argument, and the server's module takes it as a flag.
    command += (
        [weights.folder or weights.model] if command[-1] == "serve" else ["--model", weights.folder or weights.model]
    )
    command += [*LOOPBACK, "--served-model-name", name, *option("--revision", weights.commit)]
    if not _borrows_tokenizer(section):
        command += option("--tokenizer-revision", weights.commit)
    command += option("--tensor-parallel-size", _tensor_parallel(section, gpus))
    command += option("--max-model-len", section.context_length)
    return Invocation(command, flags.adapter(section, "--lora-modules") or name)


def _borrows_tokenizer(section: ModelSection) -> bool:
    """Whether the tokenizer comes from another repository, where the model's commit means nothing."""
    return flags.values(section, "--tokenizer") is not None


def _tensor_parallel(section: ModelSection, gpus: int) -> int:
    return flags.tensor_parallel(section, gpus, "--pipeline-parallel-size -pp", _DATA_PARALLEL)


def _concurrency(section: ModelSection) -> int:
    slots = flags.count(flags.values(section, "--max-num-seqs")) or _DEFAULT_CONCURRENCY
    return slots * (flags.count(flags.values(section, _DATA_PARALLEL)) or 1)


def _seeds_at_launch(command: Sequence[str]) -> bool:
    """Whether a fresh seed at launch is enough. That is preferred, since a seed in each request slows the sampler.

    It is not if the sweep may have fixed the seed, or with data parallelism, whose engines all start from the same one.
    """
    has_one_engine = flags.values_in(command, _DATA_PARALLEL) in (None, ["1"])
    return has_one_engine and flags.values_in(command, "--seed --config") is None


def _prepare(command: list[str], _weights: PinSection | None) -> list[str]:
    """Give the launch a fresh seed, since vLLM would otherwise start every launch at seed 0."""
    return [*command, "--seed", str(base.fresh_seed())] if _seeds_at_launch(command) else command


def _check(section: ModelSection) -> None:
    _FLAGS.refuse_owned(section)
    if flags.values(section, "--tokenizer-revision") is not None and not _borrows_tokenizer(section):
        raise InputError("engine_args sets --tokenizer-revision, but the tokenizer follows revision. Use that key.")
    _tensor_parallel(section, _DEFAULT_GPUS if section.gpus is None else section.gpus)
    flags.adapter(section, "--lora-modules")


def _check_sampling(section: ModelSection, sampling: Mapping[str, Json]) -> None:
    sampling_rules.check(section, sampling, _HONOURED)


def _check_tools(section: ModelSection, sampling: Mapping[str, Json]) -> None:
    """Require the flags for tools, unless `--config` may hold them, or `tool_choice` is set and may not need them."""
    if flags.values(section, "--config") is not None or sampling.get("tool_choice", "auto") != "auto":
        return
    if any(flags.values(section, flag) is None for flag in ("--enable-auto-tool-choice", "--tool-call-parser")):
        raise InputError(
            'vllm refuses tools unless it has a parser for them. Add "--enable-auto-tool-choice", '
            '"--tool-call-parser" and the parser of this model, such as "hermes", to engine_args.'
        )


ENGINE = Engine(
    invocation=_invocation,
    weight_files=base.MISTRAL_FILES + base.TRANSFORMERS_FILES,
    gpus=_DEFAULT_GPUS,
    version_at=("/version", "version"),
    sampling=sampling_rules.normalise,
    concurrency=_concurrency,
    seeds_at_launch=_seeds_at_launch,
    tokens=_TOKEN_RULES,
    unbounded_in_chat=True,
    names_itself_as_owner=True,
    check=_check,
    flag_warnings=_FLAGS.warnings,
    prepare=_prepare,
    check_sampling=_check_sampling,
    check_tools=_check_tools,
    # A replica is on one node, so its workers too can meet on loopback.
    environment=(*NO_TELEMETRY, ("VLLM_NO_USAGE_STATS", "1"), ("VLLM_HOST_IP", "127.0.0.1")),
    lock_variables=("VLLM_API_KEY",),
    has_long_steps=True,
    for_likelihoods=lambda command, _: [*command, "--enable-prompt-tokens-details", "--enable-tokenizer-info-endpoint"],
    likelihood_tokens=lambda context, continuations, whole: min(whole, context + TOKENS_A_STEP * (1 + continuations)),
    is_installed=lambda: bool(console_script.find("vllm")),
    install="Install it with: pip install vllm, or set executable to the vllm of another environment",
)

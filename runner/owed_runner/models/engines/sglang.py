"""SGLang's OpenAI server."""

import functools
from collections.abc import Mapping

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.engines import console_script, flags, sampling_rules
from owed_runner.models.engines.base import (
    LOOPBACK,
    NO_TELEMETRY,
    Engine,
    Invocation,
    fresh_seed,
    option,
    plain_name,
    program,
)
from owed_runner.models.engines.token_rules import CONTINUED_EVERYWHERE, TokenRules
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_DEFAULT_GPUS = 1
_DEFAULT_CONCURRENCY = 1024
"""SGLang has up to 4,096 slots, by its free memory."""
_FLAGS = flags.Flags(
    owned={
        "--host --port --api-key --ssl-keyfile --ssl-certfile --grpc-mode": flags.ADDRESS,
        "--served-model-name": flags.NAME,
        "--model-path --model --revision": flags.WEIGHTS,
        "--tensor-parallel-size --tp-size": flags.GPUS,
    },
    affect_answers="""
    --dtype --quantization --quantization-param-path --torchao-config --modelopt-quant --kv-cache-dtype
    --chat-template --hf-chat-template-name --default-chat-template-kwargs --tokenizer-path --tokenizer-mode
    --json-model-override-args --sampling-defaults --preferred-sampling-params --lora-paths --reasoning-parser
    --random-seed --allow-auto-truncate --enable-deterministic-inference --model-impl --config
    --load-format=dummy --load-format=bitsandbytes""",
    harmless="""
    --mem-fraction-static --mem-fraction --mem-frac --max-running-requests --max-queued-requests --max-total-tokens
    --chunked-prefill-size --max-prefill-tokens --prefill-max-requests --prefill-decode-interval --prefill-delayer-*
    --enable-prefill-delayer --enable-dynamic-chunking --enable-mixed-chunk --schedule-* --scheduler-recv-interval
    --retraction-policy --disable-overlap-schedule --num-continuous-decode-steps --stream-interval --page-size
    --swa-full-tokens-ratio --disable-hybrid-swa-memory --disable-radix-cache --radix-* --disable-chunked-prefix-cache
    --enable-hierarchical-cache --hicache-* --cpu-offload-gb --offload-* --enable-memory-saver --max-mamba-cache-size
    --mamba-full-memory-ratio --mamba-radix-cache-strategy --mamba-scheduler-strategy --mamba-track-interval
    --attention-backend --decode-attention-backend --prefill-attention-backend --mm-attention-backend --mamba-backend
    --linear-attn-*backend --sampling-backend --moe-runner-backend --moe-a2a-backend --deepep-mode --deepep-config
    --cuda-graph-* --disable-*cuda-graph* --enable-piecewise-cuda-graph --piecewise-cuda-graph-* --enable-cudagraph-gc
    --enable-torch-compile --torch-compile-max-bs --disable-flashinfer-autotune --triton-attention-num-kv-splits
    --pipeline-parallel-size --pp-size --pp --pp-* --data-parallel-size --dp-size --dp --attn-dp-size --attn-cp-size
    --dcp-size --expert-parallel-size --ep-size --ep --ep-num-redundant-experts --enable-eplb --eplb-* --moe-dp-size
    --moe-dense-tp-size --enable-dp-attention --enable-dp-lm-head --load-balance-method --enable-*-batch-overlap
    --disable-custom-all-reduce --enable-p2p-check --enable-nccl-nvls --enable-symm-mem --enable-torch-symm-mem
    --enable-mscclpp --enable-flashinfer-allreduce-fusion --pre-warm-nccl --nccl-port --dist-timeout --dist-init-addr
    --device --base-gpu-id --gpu-id-step --numa-node --sleep-on-idle --watchdog-timeout --soft-watchdog-timeout --gc-*
    --tokenizer-worker-num --detokenizer-worker-num --enable-tokenizer-batch-encode --enable-dynamic-batch-tokenizer
    --dynamic-batch-tokenizer-* --skip-server-warmup --warmups --download-dir --weight-loader-* --trust-remote-code
    --enable-lora --max-lora-rank --max-loaded-loras --max-loras-per-batch --lora-backend --lora-eviction-policy
    --speculative-algorithm --speculative-algo --speculative-draft-* --speculative-num-* --speculative-eagle-topk
    --speculative-ngram-* --speculative-token-map --speculative-attention-mode
    --log-* --decode-log-interval --show-time-cost --enable-metrics* --enable-mfu-metrics --enable-cache-report
    --enable-request-time-stats-logging --bucket-* --export-metrics-* --enable-trace --otlp-* --crash-dump-folder
    --uvicorn-access-log-exclude-prefixes --disable-outlines-disk-cache""",
    harmless_with={
        "--load-format": flags.one_of(
            "auto pt safetensors fastsafetensors npcache runai_streamer layered sharded_state gguf"
        ),
        "--model-loader-extra-config": flags.only_keys("enable_multithread_load num_threads"),
        # Below 1, the engine accepts draft tokens that the model would not have drawn.
        "--speculative-accept-threshold-single --speculative-accept-threshold-acc": flags.one_of("1 1.0"),
    },
    context="--context-length",
    abbreviates=True,
)
_HONOURED = (
    sampling_rules.COMMON
    | sampling_rules.PENALTIES
    | {"min_tokens", "ignore_eos", "stop_token_ids", "stop_regex", "no_stop_trim", "skip_special_tokens"}
    | {"response_format", "regex", "ebnf", "reasoning_effort", "separate_reasoning", "continue_final_message"}
    | {"logprobs", "top_logprobs", "tools", "tool_choice", "parallel_tool_calls"}
)
_TOKEN_RULES = TokenRules(
    continued=CONTINUED_EVERYWHERE
    | {"ignore_eos", "stop_token_ids", "skip_special_tokens", "reasoning_effort", "continue_final_message"},
    only_cut=sampling_rules.PENALTIES | {"repetition_penalty", "response_format", "regex", "ebnf"},
    unknown_flag=functools.partial(
        _FLAGS.first_unknown,
        """--dtype --quantization --quantization-param-path --torchao-config --modelopt-quant --kv-cache-dtype
        --hf-chat-template-name --default-chat-template-kwargs --tokenizer-path --tokenizer-mode --model-impl
        --json-model-override-args --sampling-defaults --lora-paths --random-seed --enable-deterministic-inference
        --load-format --tool-call-parser""",
        {
            # A template that is built in has stop strings of its own, which a prompt of token ids doesn't get.
            "--chat-template": lambda use: "".join(use.words).endswith(".jinja"),
            "--reasoning-parser": flags.one_of(
                "deepseek-r1 deepseek-v3 qwen3 qwen3-thinking glm45 gpt-oss kimi kimi_k2 minimax step3"
            ),
        },
    ),
    harmful_defaults=frozenset({"repetition_penalty"}),
)


def _invocation(section: ModelSection, weights: PinSection | None, gpus: int) -> Invocation:
    assert weights is not None
    name = plain_name(section)
    command = [*program(section, "sglang", "serve"), "--model-path", weights.folder or weights.model, *LOOPBACK]
    command += ["--served-model-name", name, *option("--revision", weights.commit)]  # It pins the tokenizer too.
    command += option("--tensor-parallel-size", _tensor_parallel(section, gpus))
    command += option("--context-length", section.context_length)
    adapter = flags.adapter(section, "--lora-paths")
    return Invocation(command, f"{name}:{adapter}" if adapter else name)


def _tensor_parallel(section: ModelSection, gpus: int) -> int:
    others = ["--pipeline-parallel-size --pp-size --pp"]
    if flags.values(section, "--enable-dp-attention") is None:  # With it, the copies share the tensor-parallel GPUs.
        others.append("--data-parallel-size --dp-size --dp")
    return flags.tensor_parallel(section, gpus, *others)


def _concurrency(section: ModelSection) -> int:
    return flags.count(flags.values(section, "--max-running-requests")) or _DEFAULT_CONCURRENCY


def _prepare(command: list[str], _weights: PinSection | None) -> list[str]:
    """Turn on the token counters that the watchdog reads, and give the launch a fresh seed.

    Both kinds of seed are needed. With deterministic inference, a request that has none gets a constant one. In some
    other modes a request's seed is ignored, so the launch's must override any that the sweep gives.
    """
    return [*command, "--enable-metrics", "--random-seed", str(fresh_seed())]


def _check(section: ModelSection) -> None:
    _FLAGS.refuse_owned(section)
    _tensor_parallel(section, _DEFAULT_GPUS if section.gpus is None else section.gpus)
    flags.adapter(section, "--lora-paths")


def _check_sampling(section: ModelSection, sampling: Mapping[str, Json]) -> None:
    sampling_rules.check(section, sampling, _HONOURED)


def _sampling(sampling: Mapping[str, Json]) -> Mapping[str, Json]:
    fields = sampling_rules.normalise(sampling)
    if fields.get("top_k") == 0:
        fields["top_k"] = -1
    return fields


def _check_tools(section: ModelSection, _sampling: Mapping[str, Json]) -> None:
    if flags.values(section, "--tool-call-parser --config") is None:
        raise InputError(
            "sglang leaves tool calls in a reply's text unless it has a parser for them. Add "
            '"--tool-call-parser" and the parser of this model, such as "qwen25", to engine_args.'
        )


ENGINE = Engine(
    invocation=_invocation,
    gpus=_DEFAULT_GPUS,
    version_at=("/get_server_info", "version"),
    concurrency=_concurrency,
    sampling=_sampling,
    tokens=_TOKEN_RULES,
    unbounded_in_chat=True,
    names_itself_as_owner=True,
    check=_check,
    flag_warnings=_FLAGS.warnings,
    check_sampling=_check_sampling,
    check_tools=_check_tools,
    prepare=_prepare,
    environment=NO_TELEMETRY,
    has_long_steps=True,
    likelihood_tokens=lambda context, continuations, _: context + continuations,
    spins_when_idle=True,
    is_installed=lambda: bool(console_script.find("sglang")),
    install="Install it with: pip install sglang, or set executable to the sglang of another environment",
)

"""vLLM's OpenAI server."""

from collections.abc import Mapping

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.engines import base, flags, sampling_rules
from owed_runner.models.engines.base import LOOPBACK, NO_TELEMETRY, Engine, Invocation, option, plain_name, program
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_DEFAULT_GPUS = 1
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
    --reasoning-parser --reasoning-config --logits-processors --seed --disable-sliding-window --model-impl --config""",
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
    return flags.tensor_parallel(section, gpus, "--pipeline-parallel-size -pp", "--data-parallel-size -dp")


def _check(section: ModelSection) -> None:
    _FLAGS.check(section)
    if flags.values(section, "--tokenizer-revision") is not None and not _borrows_tokenizer(section):
        raise InputError("engine_args sets --tokenizer-revision, but the tokenizer follows revision. Use that key.")
    _tensor_parallel(section, _DEFAULT_GPUS if section.gpus is None else section.gpus)
    flags.adapter(section, "--lora-modules")


def _check_sampling(section: ModelSection, sampling: Mapping[str, Json]) -> None:
    sampling_rules.check(section, sampling, _HONOURED)


ENGINE = Engine(
    invocation=_invocation,
    weight_files=base.MISTRAL_FILES + base.TRANSFORMERS_FILES,
    gpus=_DEFAULT_GPUS,
    version_at=("/version", "version"),
    sampling=sampling_rules.normalise,
    check=_check,
    check_sampling=_check_sampling,
    # A replica is on one node, so its workers too can meet on loopback.
    environment=(*NO_TELEMETRY, ("VLLM_NO_USAGE_STATS", "1"), ("VLLM_HOST_IP", "127.0.0.1")),
    install="Install it with: pip install vllm, or set executable to the vllm of another environment",
)

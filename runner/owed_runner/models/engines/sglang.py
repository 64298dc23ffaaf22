"""SGLang's OpenAI server."""

from collections.abc import Mapping

from owed_loaders.rows import Json
from owed_runner.models.engines import flags, sampling_rules
from owed_runner.models.engines.base import LOOPBACK, NO_TELEMETRY, Engine, Invocation, option, plain_name, program
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_DEFAULT_GPUS = 1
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
    --random-seed --allow-auto-truncate --enable-deterministic-inference --model-impl --config""",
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


def _check(section: ModelSection) -> None:
    _FLAGS.check(section)
    _tensor_parallel(section, _DEFAULT_GPUS if section.gpus is None else section.gpus)
    flags.adapter(section, "--lora-paths")


def _check_sampling(section: ModelSection, sampling: Mapping[str, Json]) -> None:
    sampling_rules.check(section, sampling, _HONOURED)


def _sampling(sampling: Mapping[str, Json]) -> Mapping[str, Json]:
    fields = sampling_rules.normalise(sampling)
    if fields.get("top_k") == 0:
        fields["top_k"] = -1
    return fields


ENGINE = Engine(
    invocation=_invocation,
    gpus=_DEFAULT_GPUS,
    version_at=("/get_server_info", "version"),
    sampling=_sampling,
    check=_check,
    check_sampling=_check_sampling,
    environment=NO_TELEMETRY,
    install="Install it with: pip install sglang, or set executable to the sglang of another environment",
)

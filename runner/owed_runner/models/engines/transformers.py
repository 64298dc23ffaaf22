"""`transformers serve`: slow, but it installs with pip and needs no GPU."""

import json
from collections.abc import Mapping

from owed_loaders.rows import Json
from owed_runner.models.engines.base import PORT, Engine, Invocation
from owed_runner.sweep.schema import ModelSection, PinSection

# It answers these with 422 as fields of a request, and honours them inside `generation_config`.
_GENERATION_KEYS = ("top_k", "min_p", "repetition_penalty", "do_sample")
_IGNORED = frozenset({"logprobs", "top_logprobs", "presence_penalty", "reasoning_effort", "response_format"})


def _invocation(section: ModelSection, weights: PinSection | None, gpus: int) -> Invocation:
    assert weights is not None
    name = weights.folder or f"{weights.model}@{weights.commit}"
    command = ["transformers", "serve", name, "--host", "127.0.0.1", "--port", PORT]
    return Invocation([*command, "--device", "auto" if gpus else "cpu"], served_name=name)


def _batches(section: ModelSection) -> bool:
    return "--continuous-batching" in (*section.engine_args, *section.infra_args)


def _sampling(sampling: Mapping[str, Json]) -> Mapping[str, Json]:
    fields = dict(sampling)
    generation = {key: fields.pop(key) for key in _GENERATION_KEYS if key in fields}
    if fields.get("temperature"):  # A temperature alone leaves this engine greedy.
        generation.setdefault("do_sample", True)
    if generation:
        fields["generation_config"] = json.dumps(generation | json.loads(str(fields.get("generation_config", "{}"))))
    return fields


ENGINE = Engine(
    invocation=_invocation,
    # Without batching it serves one request at a time, and the rest would spend their timeouts in its queue.
    concurrency=lambda section: 16 if _batches(section) else 1,
    sampling=_sampling,
    ignores=lambda section: _IGNORED | {"stop"} if _batches(section) else _IGNORED,
    environment=(("HF_HUB_DISABLE_UPDATE_CHECK", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1")),
    install="Install it with: pip install torch 'transformers[serving]'",
)

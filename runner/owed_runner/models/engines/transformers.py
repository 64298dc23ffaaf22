"""`transformers serve`: it generates slowly, but it installs with pip and needs no GPU.

It gives no log-probabilities. For those, transformers_server/ starts the same server with a few more routes.
"""

import json
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.engines import flags, sampling_rules
from owed_runner.models.engines.base import LOOPBACK, NO_TELEMETRY, Engine, Invocation, option, program
from owed_runner.models.reply import Reply
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_SERVER = "owed_transformers_server"
_FLAGS = flags.Flags(
    owned={"--host --port": flags.ADDRESS, "--force-model": flags.WEIGHTS},
    affect_answers="--dtype --quantization --reasoning --chat-template-kwargs --default-seed",
    harmless="""
    --continuous-batching --cb-* --compile --device --trust-remote-code --model-timeout --api-server-count
    --enable-cors --log-level --enable-log-requests""",
    # Any other value names code on the hub.
    harmless_with={
        "--attn-implementation": flags.one_of(
            "eager sdpa flex_attention flash_attention_2 flash_attention_3 flash_attention_4"
        )
    },
    context="--max-model-len",
)
# The server refuses these as fields of a request (422), and honours them inside `generation_config`.
_GENERATION_KEYS = {
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "repetition_penalty",
    "min_tokens": "min_new_tokens",
}
# The server accepts frequency_penalty too, but applies it as a repetition penalty, which is a different thing.
_HONOURED = sampling_rules.COMMON | {"min_tokens", "generation_config", "tools"}
_FILTERS = frozenset({"top_k", "top_p", "min_p"})
_IGNORED_WHEN_BATCHING = ("repetition_penalty", "logit_bias", "min_tokens", "generation_config")


def _invocation(section: ModelSection, weights: PinSection | None, gpus: int) -> Invocation:
    assert weights is not None
    repository, colon, file = weights.model.partition(":")
    name = weights.folder or f"{repository}@{weights.commit}{colon}{file}"
    command = [*program(section, "transformers", "serve"), name, *LOOPBACK, "--device", "auto" if gpus else "cpu"]
    return Invocation([*command, *option("--max-model-len", section.context_length)], served_name=name)


def _check_likelihoods(section: ModelSection) -> None:
    if section.executable and os.path.basename(section.executable[-1]) != "transformers":
        raise InputError(
            "for likelihoods, owed adds routes to `transformers serve` with the Python of its environment. So "
            'executable must end in that program, like "/opt/env/bin/transformers".'
        )


def _for_likelihoods(command: list[str], folder: Path) -> list[str]:
    """Start the server through a copy of transformers_server/, since its environment need not have owed."""
    shutil.copytree(Path(__file__).with_name("transformers_server"), folder / _SERVER, dirs_exist_ok=True)
    position = command.index("serve") - 1
    if (program := command[position]) == "transformers":  # A launcher before it, such as `uv run`, finds programs.
        python = "python"
    else:
        python = shutil.which("python", path=os.path.dirname(os.path.realpath(program))) or sys.executable
    return [*command[:position], python, "-m", f"{_SERVER}.main", *command[position + 1 :]]


def _uses_batching(section: ModelSection) -> bool:
    return flags.values(section, "--continuous-batching") is not None


def _should_sample(sampling: Mapping[str, Json]) -> bool:
    """Whether to send `do_sample`.

    Without it the server stays greedy, whatever the temperature and the filters, unless the model's own settings say
    otherwise.
    """
    fields = sampling_rules.normalise(sampling)
    return bool(fields.get("temperature", sampling.get("do_sample") or not _FILTERS.isdisjoint(fields)))


def _generation_config(value: Json) -> dict[str, Json] | None:
    """Read `generation_config` from a table, or from the JSON string that the server takes. None if it is neither."""
    try:
        table = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None
    return table if isinstance(table, dict) else None


def _check_sampling(section: ModelSection, sampling: Mapping[str, Json]) -> None:
    rule: sampling_rules.Rule = ("a table, or one as JSON", lambda value: _generation_config(value) is not None)
    sampling_rules.check(section, sampling, _HONOURED, {"generation_config": rule})
    if not _uses_batching(section):
        return
    if ignored := [key for key in _IGNORED_WHEN_BATCHING if key in sampling_rules.normalise(sampling)]:
        raise InputError(
            f'sampling sets "{ignored[0]}", which transformers would ignore with --continuous-batching. Remove one.'
        )
    if _should_sample(sampling):
        raise InputError(
            "with --continuous-batching, transformers ignores a temperature, top_k or top_p unless the model's own "
            "settings have one, and shares one seed between requests. Remove the flag, or set temperature = 0."
        )


def _sampling(sampling: Mapping[str, Json]) -> Mapping[str, Json]:
    fields = sampling_rules.normalise(sampling)
    # Its logits processors reject a whole number where they expect a float.
    if isinstance(penalty := fields.get("repetition_penalty"), int):
        fields["repetition_penalty"] = float(penalty)
    if isinstance(biases := fields.get("logit_bias"), dict):
        fields["logit_bias"] = {token: float(bias) for token, bias in biases.items() if isinstance(bias, int | float)}
    generation = {name: fields.pop(key) for key, name in _GENERATION_KEYS.items() if key in fields}
    if _should_sample(sampling):
        generation["do_sample"] = True
    if generation := generation | (_generation_config(fields.pop("generation_config", None)) or {}):
        fields["generation_config"] = json.dumps(generation)
    fields.pop("frequency_penalty", None)  # Even 0 would replace the repetition penalty.
    return fields


def _cut_at_stop(reply: Reply, sampling: Mapping[str, Json]) -> Reply:
    """Cut a reply at its first stop text. The server leaves that text in, and when batching it writes on past it."""
    stops = sampling_rules.normalise(sampling).get("stop")
    if not isinstance(stops, list):
        return reply
    if (thought := _text_before_stop(reply.reasoning or "", stops)) is not None:
        return msgspec.structs.replace(reply, text="", reasoning=thought or None, finish_reason="stop")
    if (text := _text_before_stop(reply.text, stops)) is not None:
        return msgspec.structs.replace(reply, text=text, finish_reason="stop")
    return reply


def _text_before_stop(text: str, stops: list[Json]) -> str | None:
    starts = [text.index(stop) for stop in stops if isinstance(stop, str) and stop in text]
    return text[: min(starts)] if starts else None


ENGINE = Engine(
    invocation=_invocation,
    for_likelihoods=_for_likelihoods,
    check_likelihoods=_check_likelihoods,
    likelihood_concurrency=256,
    likelihood_tokens=lambda context, continuations, _: context + continuations,
    # Without batching it serves one request at a time, and the rest would spend their timeouts in its queue.
    concurrency=lambda section: 16 if _uses_batching(section) else 1,
    sampling=_sampling,
    check=_FLAGS.refuse_owned,
    doubts=_FLAGS.doubts,
    check_sampling=_check_sampling,
    finish=_cut_at_stop,
    environment=NO_TELEMETRY,
    install="Install it with: pip install torch 'transformers[serving]'",
)

"""`transformers serve`: it installs with pip, and needs no GPU.

By itself it generates one reply at a time, and gives neither token ids nor log-probabilities. So it is started through
transformers_server/, which adds those. A program that is not transformers' own, such as a wrapper, is started as it is.
"""

import functools
import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.engines import console_script, flags, sampling_rules, transformers_server
from owed_runner.models.engines.base import LOOPBACK, NO_TELEMETRY, Engine, Invocation, option, program
from owed_runner.models.engines.token_rules import CONTINUED_EVERYWHERE, TokenRules
from owed_runner.models.reply import Reply
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_SERVER, _PROGRAM_MODULE = "owed_transformers_server", "transformers.cli.transformers"
_BATCH_SIZE = 64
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
_TOKEN_RULES = TokenRules(
    # Its repetition penalty covers the prompt and the reply alike.
    continued=CONTINUED_EVERYWHERE | {"repetition_penalty"},
    only_cut=frozenset({"min_tokens"}),
    unknown_flag=functools.partial(
        _FLAGS.first_unknown, "--dtype --quantization --reasoning --chat-template-kwargs --default-seed", {}
    ),
    harmful_defaults=frozenset(
        {"min_new_tokens", "begin_suppress_tokens", "exponential_decay_length_penalty", "forced_eos_token_id"}
        | {"encoder_repetition_penalty", "encoder_no_repeat_ngram_size", "guidance_scale", "watermarking_config"}
        | {"max_time", "stop_strings", "token_healing"}
    ),
)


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


def _wrap(command: list[str], folder: Path) -> list[str]:
    python = console_script.interpreter_of(command[0], _PROGRAM_MODULE) if command[1:2] == ["serve"] else None
    return _with_server(python, command[1:], folder) if python else command


def _with_server(python: list[str], arguments: list[str], folder: Path) -> list[str]:
    """Start the server through a copy of transformers_server/, since its environment need not have owed."""
    shutil.copytree(Path(__file__).with_name("transformers_server"), folder / _SERVER, dirs_exist_ok=True)
    return [*python, "-m", f"{_SERVER}.main", *arguments]


def _for_likelihoods(command: list[str], folder: Path) -> list[str]:
    """Likelihoods need transformers_server/, so it also takes the place of a program that `_wrap` has left alone."""
    if f"{_SERVER}.main" in command:
        return command
    position = command.index("serve") - 1
    if (program := command[position]) == "transformers":  # A launcher before it, such as `uv run`, finds programs.
        python = "python"
    else:
        python = shutil.which("python", path=os.path.dirname(os.path.realpath(program))) or sys.executable
    return _with_server([*command[:position], python], command[position + 1 :], folder)


def _is_wrapped(section: ModelSection) -> bool:
    """Whether `_wrap` will apply. A `transformers` that is missing here may be on the nodes, and counts as real."""
    name, *others = section.executable or ["transformers"]
    if others:
        return False
    if (path := console_script.find(name)) is None:
        return os.path.basename(name) == "transformers"
    return console_script.interpreter_of(path, _PROGRAM_MODULE) is not None


def _is_installed() -> bool:
    """Many packages install transformers without PyTorch or a server. That is checked only in owed's environment."""
    if (path := console_script.find("transformers")) is None:
        return False
    is_here = os.path.dirname(path) == os.path.dirname(sys.executable)
    return not is_here or all(map(importlib.util.find_spec, ("torch", "fastapi", "uvicorn")))


def why_no_token_ids(section: ModelSection, sampling: Mapping[str, Json]) -> str | None:
    """Why replies will come from transformers' own handler, which gives no token ids. None if they will have them."""
    if not _is_wrapped(section):
        return "its program is not transformers' own, so it is started as it is, and gives no token ids"
    if key := next((key for key in ("tools", "generation_config") if sampling.get(key)), None):
        return f"transformers gives no token ids with {key}"
    return None


def _concurrency(section: ModelSection) -> int:
    is_batched = _is_wrapped(section) and not _uses_batching(section) and flags.values(section, "--compile") is None
    return _BATCH_SIZE if is_batched else _timed_concurrency(section)


def _timed_concurrency(section: ModelSection) -> int:
    """It is low, since a batched reply takes several times as long, and a timeout counts against the model."""
    return 16 if _uses_batching(section) else 1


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
    """Cut a reply at its first stop text. transformers' own handler leaves that text in, or writes on past it."""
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
    wrap=_wrap,
    for_likelihoods=_for_likelihoods,
    check_likelihoods=_check_likelihoods,
    likelihood_concurrency=256,
    likelihood_tokens=lambda context, continuations, _: context + continuations,
    concurrency=_concurrency,
    timed_concurrency=_timed_concurrency,
    batch_size_variable=transformers_server.BATCH_SIZE,
    sampling=_sampling,
    check=_FLAGS.refuse_owned,
    flag_warnings=_FLAGS.warnings,
    check_sampling=_check_sampling,
    finish=_cut_at_stop,
    tokens=_TOKEN_RULES,
    why_no_token_ids=why_no_token_ids,
    cpu_dtype="float32",  # Most CPUs are several times slower in the weights' own 16 bits.
    environment=NO_TELEMETRY,
    is_installed=_is_installed,
    install="Install it with: pip install torch 'transformers[serving]'",
)

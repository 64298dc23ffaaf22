"""What owed must know about an engine to launch it and call it, and helpers for building its command line."""

import os
import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.engines.flags import FlagWarning
from owed_runner.models.engines.token_rules import TokenRules
from owed_runner.models.reply import Reply
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

PORT, MODEL = "{port}", "{model}"
"""Placeholders in a command, for the port to listen on and the path of the weights."""
LOOPBACK = ("--host", "127.0.0.1", "--port", PORT)
TRANSFORMERS_FILES = ("model*.safetensors", "*.safetensors", "pytorch_model*.bin", "*.pt")
MISTRAL_FILES, GGUF_FILES = ("consolidated*.safetensors",), ("*.gguf",)
NO_TELEMETRY = (("DO_NOT_TRACK", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1"), ("HF_HUB_DISABLE_UPDATE_CHECK", "1"))

Translator: TypeAlias = Callable[[Mapping[str, Json]], Mapping[str, Json]]
"""Turns sampling into the fields of a request."""


class Invocation(msgspec.Struct, frozen=True):
    """The command that starts an engine, and the model name that requests to it must use."""

    command: list[str]
    """The command without `engine_args` and `infra_args`, which are appended to it."""
    served_name: str


class Engine(msgspec.Struct, frozen=True):
    """One kind of engine, described by functions and settings. All but the first have defaults."""

    invocation: Callable[[ModelSection, PinSection | None, int], Invocation]
    """Builds the command from the model's section, its weights and its number of GPUs."""
    loads_weights: bool = True
    """Whether `model` names weights, and not just what to put in a request."""
    weight_files: tuple[str, ...] = TRANSFORMERS_FILES
    """Patterns for the formats of weights that it reads, with the one that it prefers first."""
    gpus: int = 0
    """The GPUs that a replica takes if the section doesn't say."""
    likelihoods: bool = True
    """Whether it may return the log-probabilities of a prompt."""
    wrap: Callable[[list[str], Path], list[str]] = lambda command, _: command
    """Adapts the command, on its node, to add owed's own code to the server. It gets the folder that it starts in."""
    for_likelihoods: Callable[[list[str], Path], list[str]] = lambda command, _: command
    """Adapts the command further, if the sweep asks it for likelihoods."""
    check_likelihoods: Callable[[ModelSection], None] = lambda _: None
    """Raises InputError if `for_likelihoods` can't adapt the section's command."""
    likelihood_concurrency: int = 0
    """The least default concurrency for a model that is asked for likelihoods."""
    likelihood_tokens: Callable[[float, float, float], float] | None = None
    """If it caches prefixes, this estimates the tokens that it computes for the continuations of one context.

    It takes three counts of tokens: the part of the context that no earlier request had, the continuations, and all the
    pairs of context and continuation in full.
    """
    concurrency: Callable[[ModelSection], int] | None = None
    """Gives its default concurrency, if the common default would not suit it."""
    timed_concurrency: Callable[[ModelSection], int] | None = None
    """Gives its default concurrency for a model whose replies have a timeout, if that differs."""
    batch_size_variable: str | None = None
    """An environment variable that tells it how many replies to generate at once."""
    sampling: Translator = dict
    """Translates sampling, as the sweep wrote it, into the fields of this engine's requests."""
    sampling_for_command: Callable[[Sequence[str]], Translator] = lambda _: dict
    """Gives a second step of that translation, for fields that depend on the command that started the engine."""
    seeds_at_launch: Callable[[Sequence[str]], bool] = lambda _: False
    """Whether `prepare` gives this command a seed that keeps samples independent, so that requests need no seed."""
    check: Callable[[ModelSection], None] = lambda _: None
    """Raises InputError if it can't be launched as the section says."""
    flag_warnings: Callable[[ModelSection], Iterable[FlagWarning]] = lambda _: ()
    """Finds the `infra_args` that may change answers. Unlike `check` it never raises, so an older run still opens."""
    check_sampling: Callable[[ModelSection, Mapping[str, Json]], None] = lambda _section, _sampling: None
    """Raises InputError if it would not honour this sampling."""
    check_tools: Callable[[ModelSection, Mapping[str, Json]], None] = lambda _section, _sampling: None
    """Raises InputError if, as the section starts it and with this sampling, its replies could hold no tool calls."""
    finish: Callable[[Reply, Mapping[str, Json]], Reply] = lambda reply, _: reply
    """Corrects a reply for the engine's quirks, given the sampling as the sweep wrote it."""
    prepare: Callable[[list[str], PinSection | None], list[str]] = lambda command, _: command
    """Completes the command at each launch, on the node that runs it, since other nodes may not see the weights.

    Raises InputError if it can't.
    """
    tokens: TokenRules | None = None
    """When its replies can be cut and continued, if it gives token ids at all. It then needs a `Dialect` too."""
    why_no_token_ids: Callable[[ModelSection, Mapping[str, Json]], str | None] = lambda _section, _sampling: None
    """Gives any further reason why, as the section launches it and with this sampling, it gives no token ids."""
    unbounded_in_chat: bool = False
    """Whether a chat reply may run to the end of the context if its request sets no token limit."""
    names_itself_as_owner: bool = False
    """Whether its list of models gives the engine's name as `owned_by`, so that it can be recognised behind a URL."""
    template_variables: tuple[tuple[str, Json], ...] = ()
    """The variables that it passes to a chat template by default."""
    cpu_dtype: str | None = None
    """The `--dtype` that `owed eval` gives it on the CPU, if any."""
    version_at: tuple[str, str] | None = None
    """The HTTP route that reports its version, and the field of the JSON reply that holds it."""
    environment: tuple[tuple[str, str], ...] = ()
    """Environment variables to set for its process."""
    lock_variables: tuple[str, ...] = ()
    """Environment variables that would make it demand an API key, and so are kept from its process."""
    has_long_steps: bool = False
    """Whether one step, such as a long prefill or a first kernel compile, may show no sign of life for minutes."""
    spins_when_idle: bool = False
    """Whether it uses the CPU even with nothing to do, so that this is no sign of life."""
    is_installed: Callable[[], bool] = lambda: False
    """Whether this machine has its program, and all that the program needs."""
    install: str = "Install it, or correct its path"
    """The advice to give if its program is missing."""

    def as_launched(self, command: Sequence[str], send_seed: bool) -> "Engine":
        """This engine as `command` started it, with a `sampling` that gives all the fields of a request."""
        complete = self.sampling_for_command(command)

        def sampling(written: Mapping[str, Json]) -> Mapping[str, Json]:
            fields = complete(self.sampling(written))
            return {**fields, "seed": fresh_seed()} if send_seed and _samples_unseeded(fields) else fields

        return msgspec.structs.replace(self, sampling=sampling)


def fresh_seed() -> int:
    """A seed from the system's own randomness, in a range that every engine takes."""
    return random.SystemRandom().getrandbits(31)


def _samples_unseeded(fields: Mapping[str, Json]) -> bool:
    """A request with no temperature gets the model's own, which is rarely 0. A negative seed stands for none."""
    seed = fields.get("seed")
    return fields.get("temperature") != 0 and (seed is None or (isinstance(seed, int) and seed < 0))


def program(section: ModelSection, name: str, *subcommand: str) -> list[str]:
    """The part of a command before its flags: the program, which is `name` by default, and its subcommand.

    An `executable` of several words that doesn't end in `name`, such as `python -m server`, gets no subcommand.
    """
    words = section.executable or [name]
    return [*words, *subcommand] if len(words) == 1 or os.path.basename(words[-1]) == name else list(words)


def plain_name(section: ModelSection) -> str:
    """A name to serve the model under, without special characters.

    llama.cpp reads a comma as separating two names, and SGLang reads a colon as naming an adapter.
    """
    return re.sub(r"[^\w./-]|^-", "_", section.model)


def option(flag: str, value: str | int | None) -> list[str]:
    """A flag with its value, or nothing if the value is None."""
    return [] if value is None else [flag, str(value)]

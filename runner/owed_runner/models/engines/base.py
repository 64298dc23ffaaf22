"""What owed must know about an engine in order to launch it and speak to it."""

import os
import re
from collections.abc import Callable, Mapping

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.reply import Reply
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

PORT, MODEL = "{port}", "{model}"
LOOPBACK = ("--host", "127.0.0.1", "--port", PORT)
NO_TELEMETRY = (("DO_NOT_TRACK", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1"), ("HF_HUB_DISABLE_UPDATE_CHECK", "1"))


class Invocation(msgspec.Struct, frozen=True):
    command: list[str]
    """Without `engine_args` and `infra_args`, which follow it."""
    served_name: str


class Engine(msgspec.Struct, frozen=True):
    invocation: Callable[[ModelSection, PinSection | None, int], Invocation]
    """From the model's section, its weights and its GPUs."""
    loads_weights: bool = True
    """Whether `model` names weights, and not just what to put in a request."""
    gpus: int = 0
    likelihoods: bool = True
    """Whether it may return the log-probabilities of a prompt."""
    concurrency: Callable[[ModelSection], int] | None = None
    """Its own default, where the common one would not suit."""
    sampling: Callable[[Mapping[str, Json]], Mapping[str, Json]] = dict
    """From sampling as the sweep wrote it to fields of this engine's request."""
    check: Callable[[ModelSection], None] = lambda _: None
    """Raises InputError if it can't be launched as the section says."""
    check_sampling: Callable[[ModelSection, Mapping[str, Json]], None] = lambda _section, _sampling: None
    """Raises InputError if it would not honour this sampling."""
    finish: Callable[[Reply, Mapping[str, Json]], Reply] = lambda reply, _: reply
    """Mends a reply, given the sampling as the sweep wrote it."""
    prepare: Callable[[list[str], PinSection | None], list[str]] = lambda command, _: command
    """Completes the command on the node that runs it, which may alone see the weights. Raises InputError."""
    version_at: tuple[str, str] | None = None
    """The route and the field of its JSON that give its version."""
    environment: tuple[tuple[str, str], ...] = ()
    install: str = "Install it, or correct its path"
    """What to do if its program is missing."""


def program(section: ModelSection, name: str, *subcommand: str) -> list[str]:
    """The words before the flags. An `executable` of several words that doesn't end in `name` is all of them."""
    words = section.executable or [name]
    return [*words, *subcommand] if len(words) == 1 or os.path.basename(words[-1]) == name else list(words)


def plain_name(section: ModelSection) -> str:
    """A name to serve the model under. To llama.cpp a comma parts two names, and to SGLang a colon names an adapter."""
    return re.sub(r"[^\w./-]|^-", "_", section.model)


def option(flag: str, value: str | int | None) -> list[str]:
    return [] if value is None else [flag, str(value)]

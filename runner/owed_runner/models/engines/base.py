"""What owed must know about an engine to launch it and call it, and helpers for building its command line."""

import os
import re
from collections.abc import Callable, Mapping

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.reply import Reply
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

PORT, MODEL = "{port}", "{model}"
"""Placeholders in a command, for the port to listen on and the path of the weights."""
LOOPBACK = ("--host", "127.0.0.1", "--port", PORT)
TRANSFORMERS_FILES = ("model*.safetensors", "*.safetensors", "pytorch_model*.bin", "*.pt")
MISTRAL_FILES, GGUF_FILES = ("consolidated*.safetensors",), ("*.gguf",)
NO_TELEMETRY = (("DO_NOT_TRACK", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1"), ("HF_HUB_DISABLE_UPDATE_CHECK", "1"))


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
    concurrency: Callable[[ModelSection], int] | None = None
    """Gives its default concurrency, if the common default would not suit it."""
    sampling: Callable[[Mapping[str, Json]], Mapping[str, Json]] = dict
    """Translates sampling, as the sweep wrote it, into the fields of this engine's requests."""
    check: Callable[[ModelSection], None] = lambda _: None
    """Raises InputError if it can't be launched as the section says."""
    check_sampling: Callable[[ModelSection, Mapping[str, Json]], None] = lambda _section, _sampling: None
    """Raises InputError if it would not honour this sampling."""
    finish: Callable[[Reply, Mapping[str, Json]], Reply] = lambda reply, _: reply
    """Corrects a reply for the engine's quirks, given the sampling as the sweep wrote it."""
    prepare: Callable[[list[str], PinSection | None], list[str]] = lambda command, _: command
    """Completes the command on the node that runs it, which may be the only one that can see the weights.

    Raises InputError if it can't.
    """
    version_at: tuple[str, str] | None = None
    """The HTTP route that reports its version, and the field of the JSON reply that holds it."""
    environment: tuple[tuple[str, str], ...] = ()
    """Environment variables to set for its process."""
    install: str = "Install it, or correct its path"
    """The advice to give if its program is missing."""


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

"""What owed must know about an engine in order to launch it and speak to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from owed_loaders.rows import Json
from owed_runner.models.reply import Reply
from owed_runner.sweep.schema import ModelSection, PinSection

PORT, MODEL = "{port}", "{model}"


@dataclass(frozen=True)
class Invocation:
    command: list[str]
    """Without `engine_args` and `infra_args`, which follow it."""
    served_name: str


@dataclass(frozen=True)
class Engine:
    invocation: Callable[[ModelSection, PinSection | None, int], Invocation]
    """From the model's section, its weights and its GPUs."""
    loads_weights: bool = True
    """Whether `model` names weights, and not just what to put in a request."""
    gpus: int = 0
    concurrency: Callable[[ModelSection], int] | None = None
    """Its own default, where the common one would not suit."""
    sampling: Callable[[Mapping[str, Json]], Mapping[str, Json]] = dict
    """From sampling as the sweep wrote it to fields of this engine's request."""
    ignores: Callable[[ModelSection], frozenset[str]] = lambda _: frozenset()
    """Sampling keys that it would accept and not honour."""
    check: Callable[[ModelSection], None] = lambda _: None
    """Raises InputError if it can't be launched as the section says."""
    check_sampling: Callable[[ModelSection, Mapping[str, Json]], None] = lambda _section, _sampling: None
    """Raises InputError if it would not honour this sampling."""
    finish: Callable[[Reply, Mapping[str, Json]], Reply] = lambda reply, _: reply
    """Mends a reply, given the sampling as the sweep wrote it."""
    environment: tuple[tuple[str, str], ...] = ()
    install: str = "Install it, or correct its path"
    """What to do if its program is missing."""

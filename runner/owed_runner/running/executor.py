"""Where an attempt's work is done. owed_cluster does it on Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from owed_runner.grading.batch import Item
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import Verdict
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving


@dataclass(frozen=True)
class News:
    """What a replica has to tell."""

    outcomes: Sequence[Outcome] = ()
    lost: str | None = None
    """Why this replica is of no more use. Another may do better."""
    stopped: str | None = None
    """Why no replica of this model is of any use."""


class Replica(Protocol):
    """One engine with its request pump, or a pump alone for an endpoint that is already up."""

    async def place(self) -> News:
        """Wait for its GPUs."""

    async def start(self) -> News:
        """Launch its engine, and wait until that is ready."""

    async def exchange(self, calls: Sequence[Call]) -> News:
        """Hand over calls, and take the outcomes that there are. It returns within a fraction of a second."""

    async def drain(self) -> News:
        """Start no more calls, give those in flight a moment, and take their outcomes."""

    async def close(self) -> str:
        """End it and free its GPUs. Gives the engine's log."""


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many batches it can grade at once."""

    def misfit(self, serving: Serving) -> str | None:
        """Why no replica of this model could ever be placed."""

    def replica(self, serving: Serving) -> Replica: ...

    async def grade(self, check: Check, items: Sequence[Item]) -> Sequence[Verdict | Ask]: ...

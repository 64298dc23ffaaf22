"""Where an attempt's work is done. owed_cluster does it on Ray."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from owed_runner.agents.protocol import Instruction, Report
from owed_runner.grading.batch import GradeInput
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import Verdict
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving


@dataclass(frozen=True)
class ReplicaUpdate:
    """What a replica has to tell."""

    outcomes: Sequence[Outcome] = ()
    printed: str = ""
    """By its engine, since its last news. The log then outlives the node."""
    pending: bool = False
    """It is not done starting or draining, so ask again."""
    lost: str | None = None
    """Why this replica is of no more use. Another may do better."""
    crashed: bool = False
    """It is lost because its engine died, which one of the calls that it had begun may have caused."""
    hung: bool = False
    unstarted: Sequence[bytes] = ()
    """The keys of the calls that a lost replica never began."""
    stopped: str | None = None
    """Why no replica of this model is of any use."""
    observed: Mapping[str, str] = field(default_factory=dict)
    """Infrastructure that no sweep states: `gpu_type` and `engine_version`."""

    @property
    def is_bad(self) -> bool:
        return bool(self.lost or self.stopped)


class Replica(Protocol):
    """One engine with its request pump, or a pump alone for an endpoint that is already up."""

    async def place(self) -> ReplicaUpdate:
        """Wait for its GPUs."""

    async def start(self) -> ReplicaUpdate:
        """Launch its engine. It is `pending` until that is ready."""

    async def exchange(self, calls: Sequence[Call]) -> ReplicaUpdate:
        """Hand over calls, and take the outcomes that there are. It returns within a fraction of a second."""

    async def probe(self) -> ReplicaUpdate:
        """Put a trivial request to its engine. It is lost if that fails."""

    async def drain(self) -> ReplicaUpdate:
        """Start no more calls. It is `pending` while some are in flight."""

    async def close(self) -> ReplicaUpdate:
        """End it and free its GPUs."""


class AgentWorkerLost(Exception):
    """Its trials are lost with it."""


class AgentWorkerHandle(Protocol):
    """A solving/agents/workshop.py somewhere. `tell` and `hear` raise WorkshopLost."""

    async def tell(self, instructions: Sequence[Instruction]) -> None: ...

    async def hear(self) -> Sequence[Report]: ...

    async def close(self) -> None: ...


class Executor(Protocol):
    @property
    def nodes(self) -> int:
        """How many can hold a workshop."""

    def workshop(self) -> AgentWorkerHandle: ...

    @property
    def width(self) -> int:
        """How many batches it can grade at once."""

    def misfit(self, serving: Serving) -> str | None:
        """Why no replica of this model could ever be placed."""

    def replica(self, serving: Serving) -> Replica: ...

    async def grade(self, check: Check, items: Sequence[GradeInput]) -> Sequence[Verdict | Ask]: ...

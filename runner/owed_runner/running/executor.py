"""Where an attempt's work is done, and what replicas report. `owed_cluster` implements it on Ray."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Protocol

from owed_runner.models.outcome import NewTokens, Outcome, Waste
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving

if TYPE_CHECKING:  # A replica's actor imports this module before its first call, and neither grades nor runs agents.
    from owed_runner.agents.protocol import AgentWorkerHandle
    from owed_runner.grading.batch import GradeInput
    from owed_runner.grading.checks import Check
    from owed_runner.grading.graders.base import Ask
    from owed_runner.grading.verdict import Verdict


class LossCause(Enum):
    """Why a replica was lost."""

    ACTOR_DIED = auto()
    """Its actor or its node is gone."""
    CLOSED = auto()
    ENGINE_EXITED = auto()
    """One of the calls that the engine had begun may have caused that."""
    ENGINE_HUNG = auto()
    ENGINE_UNRESPONSIVE = auto()
    """The engine no longer listens, or fails even a trivial request."""


@dataclass(frozen=True)
class ReplicaLost:
    """This replica can't be used any more, but a replacement may work."""

    cause: LossCause
    summary: str
    """One line, which is stored with each call that it had begun."""
    details: str | None = None
    """A longer form for the user, with the end of the engine's log."""
    unstarted: Sequence[bytes] = ()
    """The keys of the calls that it was sent and never began."""

    def __str__(self) -> str:
        return self.details or self.summary


@dataclass(frozen=True)
class ModelUnusable:
    """Starting this replica again would not help, as when its engine rejects a flag or its API key is wrong."""

    reason: str


@dataclass(frozen=True)
class ReplicaUpdate:
    """What has happened at a replica since its last update."""

    outcomes: Sequence[Outcome] = ()
    printed: str = ""
    """What its engine printed. The driver keeps that, so the log outlives the node."""
    pending: bool = False
    """The operation has not finished, so call the method again."""
    failure: ReplicaLost | ModelUnusable | None = None
    observed: Mapping[str, str] = field(default_factory=dict)
    """Infrastructure that no sweep states: `gpu_type` and `engine_version`."""
    waste: Waste = field(default_factory=Waste)
    new_tokens: Sequence[NewTokens] = ()
    """The new tokens of the replies that can be continued. They arrived before the `outcomes`."""


class Replica(Protocol):
    """One engine with the client that calls it, or a client alone for an endpoint that is already up."""

    async def download(self) -> ReplicaUpdate:
        """Check that the weights are on its node. If not, the update is `pending`, and the next call downloads them."""

    async def place(self) -> ReplicaUpdate:
        """Wait for its GPUs. It is `pending` if it has taken none, and must first be asked to `download` again."""

    async def start(self) -> ReplicaUpdate:
        """Launch its engine. It is `pending` until that is ready."""

    async def exchange(self, calls: Sequence[Call]) -> ReplicaUpdate:
        """Hand over calls, and take the outcomes that there are. It returns within a fraction of a second.

        A replica sends requests only for a few seconds after an exchange, so make one only under a confirmed lease.
        """

    async def probe(self) -> ReplicaUpdate:
        """Send its engine a trivial request. The replica is lost if that fails."""

    async def drain(self) -> ReplicaUpdate:
        """Start no more calls. It is `pending` while some are in flight."""

    async def close(self) -> ReplicaUpdate:
        """End it and free its GPUs."""


class Executor(Protocol):
    """A place to run replicas, agent workers and graders."""

    @property
    def nodes(self) -> int:
        """How many nodes can hold an agent worker."""

    @property
    def width(self) -> int:
        """How many batches it can grade at once."""

    def misfit(self, serving: Serving) -> str | None:
        """Why no replica of this model could ever be placed, or None if one could."""

    def replica(self, serving: Serving) -> Replica: ...

    def agent_worker(self) -> "AgentWorkerHandle": ...

    async def grade(self, check: "Check", items: Sequence["GradeInput"]) -> Sequence["Verdict | Ask"]: ...

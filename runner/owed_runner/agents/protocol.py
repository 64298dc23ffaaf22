"""What the driver and an agent worker send each other."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol, TypeAlias

import msgspec

from owed_runner.models.outcome import Payload, Trace
from owed_runner.models.request import Request
from owed_runner.plugins.code import Code
from owed_runner.tasks.hooks import Hook


@dataclass(frozen=True, eq=False)
class TrialSpec:
    """The code and the limits that all of a cell's trials share. With no agent, each trial's answer is given."""

    model: str
    """The name of the log that receives what the trials' code prints."""
    agent: Code | None = None
    has_model: bool = False
    """Whether the agent gets a `job.model` to call."""
    setup: Hook | None = None
    teardown: Hook | None = None
    validate: Hook | None = None
    timeout: float | None = None
    kept_bytes: int = 0
    """How much of the files that a trial writes is stored with its answer."""
    infra_exceptions: frozenset[str] = frozenset()


@dataclass(frozen=True)
class TrialLimits:
    """How many trials run at once, and how one is retried. All trials with one `name` share the concurrency."""

    name: str
    concurrency: int
    max_infra_retries: int
    infra_backoff: float = 1.0


class TrialInput(msgspec.Struct, frozen=True):
    """What is particular to one trial."""

    key: bytes
    rendered: bytes
    repeat: int = 0
    answer: str = ""
    """The given answer, where there is no agent."""
    row: bytes = b""
    """Only `validate` needs the task's row."""


class EndReason(Enum):
    """Why a trial ended."""

    ANSWERED = auto()
    FAILED = auto()
    """The agent raised an exception or crashed, or `validate` said no."""
    TIMED_OUT = auto()
    TRANSIENT = auto()
    """The infrastructure failed, and another try may work."""
    INFRA_ERROR = auto()
    """A function of the benchmark broke, or a call used up its retries. That is not the agent's fault."""
    HOOK_TIMED_OUT = auto()
    UNUSABLE = auto()
    """Every trial would end like this, so the model stops."""
    ABORTED = auto()
    """The attempt is stopping. Nothing is stored."""


@dataclass(frozen=True)
class TrialEnd:
    """How one try at a trial ended."""

    reason: EndReason
    text: str = ""
    """The answer, or why there is none."""
    trace: Trace | None = None
    seconds: float = 0.0
    teardown_error: str | None = None


@dataclass(frozen=True)
class Upload:
    """Specs by number and task files by digest. Each is sent to a worker once, before the first trial that needs it."""

    specs: dict[int, TrialSpec]
    files: dict[str, bytes]
    secret_names: frozenset[str]
    """The environment variables whose values the worker keeps out of all that it sends back."""


@dataclass(frozen=True)
class Start:
    """Start a trial. Later messages name it by the number in `trial`."""

    trial: int
    spec: int
    input: TrialInput


@dataclass(frozen=True)
class CallReplied:
    """The reply to a `CallRequested`."""

    trial: int
    number: int
    payload: Payload


@dataclass(frozen=True)
class Abort:
    """End a trial in this way. Its teardown still runs."""

    trial: int
    end: TrialEnd


@dataclass(frozen=True)
class CallRequested:
    """An agent waits for a reply from its model. `number` counts the trial's calls."""

    trial: int
    number: int
    request: Request
    seconds_left: float | None


@dataclass(frozen=True)
class Ended:
    """A trial is over, and its folder is gone."""

    trial: int
    end: TrialEnd


@dataclass(frozen=True)
class Printed:
    """What a model's agent or hooks have printed."""

    model: str
    text: str


DriverMessage: TypeAlias = Upload | Start | CallReplied | Abort
WorkerMessage: TypeAlias = CallRequested | Ended | Printed
CallHandler: TypeAlias = Callable[[CallRequested], Awaitable[CallReplied | Abort]]


class AgentWorkerLost(Exception):
    """A worker or its node has died, and its trials with it."""


class AgentWorkerHandle(Protocol):
    """An `AgentWorker`, wherever it runs. `send` and `receive` raise AgentWorkerLost."""

    async def send(self, messages: Sequence[DriverMessage]) -> None: ...

    async def receive(self) -> Sequence[WorkerMessage]: ...

    async def close(self) -> None: ...

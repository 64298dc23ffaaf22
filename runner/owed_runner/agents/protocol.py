"""What the driver and a workshop tell each other."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

import msgspec

from owed_runner.models.outcome import Payload, Trace
from owed_runner.models.request import Request
from owed_runner.plugins.code import Code
from owed_runner.tasks.hooks import Hook


@dataclass(frozen=True, eq=False)
class TrialSpec:
    """All that a cell's trials share. With no agent, the answer is given."""

    model: str
    agent: Code | None = None
    has_model: bool = False
    setup: Hook | None = None
    teardown: Hook | None = None
    validate: Hook | None = None
    timeout: float | None = None
    kept_bytes: int = 0
    infra_exceptions: frozenset[str] = frozenset()


class TrialInput(msgspec.Struct, frozen=True):
    key: bytes
    rendered: bytes
    repeat: int = 0
    answer: str = ""
    row: bytes = b""
    """Only for `validate`."""


class End(Enum):
    ANSWERED = auto()
    FAILED = auto()
    TIMED_OUT = auto()
    TRANSIENT = auto()
    """Infrastructure: worth another try."""
    UNPREPARED = auto()
    """A function of the benchmark broke, which is not the agent's doing."""
    HOOK_TIMED_OUT = auto()
    UNUSABLE = auto()
    """Every trial would end like this."""
    ABORTED = auto()


@dataclass(frozen=True)
class Ending:
    how: End
    text: str = ""
    """The answer, or why there is none."""
    trace: Trace | None = None
    seconds: float = 0.0
    teardown_error: str | None = None


@dataclass(frozen=True)
class Supply:
    """Each kit and each file is sent to a workshop once."""

    kits: dict[int, TrialSpec]
    files: dict[str, bytes]


@dataclass(frozen=True)
class Start:
    trial: int
    kit: int
    assignment: TrialInput


@dataclass(frozen=True)
class Replied:
    trial: int
    number: int
    payload: Payload


@dataclass(frozen=True)
class Abort:
    trial: int
    ending: Ending


@dataclass(frozen=True)
class Asking:
    trial: int
    number: int
    request: Request
    seconds_left: float | None


@dataclass(frozen=True)
class Ended:
    trial: int
    ending: Ending


@dataclass(frozen=True)
class Printed:
    model: str
    text: str


Instruction: TypeAlias = Supply | Start | Replied | Abort
Report: TypeAlias = Asking | Ended | Printed

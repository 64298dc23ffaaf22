"""What the loop asks of the world, and what it is told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from owed_runner.tuning.core.examples import DevExample, TestExample, ValidationExample


@dataclass(frozen=True)
class Prompt:
    label: str
    """It names the call, like round-01/strategy, and is part of its key."""
    text: str


@dataclass(frozen=True)
class ProposerReply:
    text: str
    truncated: bool = False
    failure: str | None = None
    """Why the call ended for good with no reply."""


@dataclass(frozen=True)
class Artifact:
    name: str
    text: str


@dataclass(frozen=True)
class ExampleResult:
    """How one example went. It holds no words."""

    passed: bool
    ran: bool
    graders: Mapping[str, bool]


@dataclass(frozen=True)
class DevTrial:
    example: DevExample
    result: ExampleResult
    output: str
    feedback: str
    """The graders' reasons, or why it did not run."""


class OverBudget(Exception):
    """All that was ever paid for, with what is left of this step and the calls to `reserved`, is above `max_calls`."""


class Evaluator(Protocol):
    """The same question always gets the same answer. Where there is none yet it raises, and the loop is replayed.

    A step that is already paid for is never over the budget, and one that is over it stays so.
    """

    def propose(self, prompts: Sequence[Prompt], reserved: int) -> Sequence[ProposerReply]: ...

    def score_dev(
        self, artifacts: Sequence[Artifact], examples: Sequence[DevExample], reserved: int
    ) -> Sequence[Sequence[DevTrial]]: ...

    def score_held_out(
        self,
        artifacts: Sequence[Artifact],
        examples: Sequence[ValidationExample] | Sequence[TestExample],
        reserved: int,
    ) -> Sequence[Sequence[ExampleResult]]: ...

"""The `Evaluator` protocol, through which the loop gets proposals and scores, and the values that pass through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from owed_runner.tuning.core.examples import DevExample, TestExample, ValidationExample


@dataclass(frozen=True)
class Prompt:
    """A request to the proposer."""

    label: str
    """The call's name, like round-01/strategy. It is part of the call's key."""
    text: str


@dataclass(frozen=True)
class ProposerReply:
    """The proposer's reply to one prompt."""

    text: str
    truncated: bool = False
    failure: str | None = None
    """Why there is no reply, if the call failed for good."""


@dataclass(frozen=True)
class Artifact:
    """A candidate's name and text: the script, skill or guidance that is scored."""

    name: str
    text: str


@dataclass(frozen=True)
class ExampleResult:
    """How a candidate did on one example. It holds no text, so a held-out example can't leak through it."""

    passed: bool
    ran: bool
    graders: Mapping[str, bool]


@dataclass(frozen=True)
class DevTrial:
    """A candidate's result on a dev example, with the texts that the proposer may be shown."""

    example: DevExample
    result: ExampleResult
    output: str
    feedback: str
    """The graders' reasons, or why the candidate did not run."""


class OverBudget(Exception):
    """The calls paid for so far, those that this step needs and the `reserved` ones add up to over `max_calls`."""


class Evaluator(Protocol):
    """Gives the loop the proposer's replies and the candidates' scores.

    The same request always gets the same result. If there is none yet, the method raises, and the loop is replayed from
    its start once the work is done.

    `reserved` is the number of calls that the budget must still have room for after the step, or else the method raises
    `OverBudget`. A step that is already paid for is never over the budget, and one that is over it stays so.
    """

    def propose(self, prompts: Sequence[Prompt], reserved: int) -> Sequence[ProposerReply]:
        """The proposer's reply to each prompt."""

    def score_dev(
        self, artifacts: Sequence[Artifact], examples: Sequence[DevExample], reserved: int
    ) -> Sequence[Sequence[DevTrial]]:
        """For each artifact, its trial on each example, with output and feedback."""

    def score_held_out(
        self,
        artifacts: Sequence[Artifact],
        examples: Sequence[ValidationExample] | Sequence[TestExample],
        reserved: int,
    ) -> Sequence[Sequence[ExampleResult]]:
        """For each artifact, its result on each example, with no text."""

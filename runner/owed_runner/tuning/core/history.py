"""The record of a tuning loop, as it is stored and reported, and the statistics in it.

The field names of these classes are part of the stored format.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from owed_runner.results.distributions import log_binomial_tail
from owed_runner.results.statistics import wilson
from owed_runner.tuning.core.evaluator import ExampleResult
from owed_runner.tuning.core.replies import Directive

ALPHA = 0.05
FEWEST_FOR_A_WIN = math.ceil(math.log2(2 / ALPHA))
"""With fewer examples than this, not even winning all of them is significant."""


@dataclass(frozen=True)
class Score:
    """A candidate's score on one split."""

    examples: int
    passed: int
    score: float
    ci95: tuple[float, float]
    failed_to_run: int
    graders: dict[str, int]
    """How many examples each grader passed."""


@dataclass(frozen=True)
class Gap:
    """The difference between the winner's scores on two splits, which shows how much it is overfitted."""

    between: tuple[str, str]
    difference: float
    """The first split's score minus the second's."""
    ci95: tuple[float, float]


@dataclass(frozen=True)
class PairedComparison:
    """Two candidates on the same examples.

    The counts are of examples that only that one passed.
    """

    only_challenger: int
    only_champion: int
    p_value: float

    @property
    def is_won(self) -> bool:
        """Whether the challenger is significantly better."""
        return self.only_challenger > self.only_champion and self.p_value < ALPHA


def score_of(results: Sequence[ExampleResult]) -> Score:
    passed, total = sum(result.passed for result in results), len(results)
    graders = {name: sum(result.graders[name] for result in results) for name in results[0].graders}
    return Score(
        total, passed, passed / total, wilson(passed / total, total), sum(not each.ran for each in results), graders
    )


def duel(challenger: Sequence[ExampleResult], champion: Sequence[ExampleResult]) -> PairedComparison:
    """Compare two candidates' results by McNemar's exact test, two-sided."""
    pairs = [(new.passed, old.passed) for new, old in zip(challenger, champion, strict=True)]
    won, lost = pairs.count((True, False)), pairs.count((False, True))
    return PairedComparison(won, lost, min(1.0, 2 * math.exp(log_binomial_tail(min(won, lost), won + lost))))


def gap(between: tuple[str, str], first: Score, second: Score) -> Gap:
    """The difference between two splits' scores. It has Newcombe's interval, since the splits share no example."""
    difference = first.score - second.score
    below = math.hypot(first.score - first.ci95[0], second.ci95[1] - second.score)
    above = math.hypot(first.ci95[1] - first.score, second.score - second.ci95[0])
    return Gap(between, difference, (difference - below, difference + above))


def margin(examples: int) -> float:
    """Half the width of the 95% interval on this many examples, for a score of 50%, where it is widest."""
    return wilson(0.5, examples)[1] - 0.5


StopReason: TypeAlias = Literal["max_rounds", "target", "patience", "max_calls", "strategy", "fallbacks"]
Trigger: TypeAlias = Literal["schedule", "request", "dev_gain", "end"]
"""What led to a look: `peek_every`, the strategy's request, a significant gain on dev, or the end of the loop."""


@dataclass
class Candidate:
    """One script, skill or guidance that the proposer wrote, and how it scored."""

    name: str
    round: int
    directive: Directive
    text: str
    """For a malformed candidate, this is the whole reply."""
    status: Literal["owed", "scored", "abandoned", "malformed", "duplicate"] = "owed"
    reason: str | None = None
    dev: Score | None = None
    validation: Score | None = None


@dataclass
class Round:
    """One round of the loop. `fallback` says that its strategy was malformed, so the default directive was used."""

    number: int
    fallback: bool
    notes: str
    best_dev: float | None = None
    """The best dev score among this round's candidates."""


@dataclass(frozen=True)
class Look:
    """One use of the validation split: some candidates are scored on it, and the best challenges the champion."""

    round: int
    trigger: Trigger
    scored: list[str]
    challenger: str | None
    duel: PairedComparison | None
    """The challenger's comparison with the champion, if there were both."""
    gain: bool
    """Whether the look gave a new champion."""
    champion: str
    """The champion after the look."""


@dataclass
class Calls:
    """The calls that a tuning has bought.

    Each counts once, whichever attempt bought it, and an agent's trial counts as one.
    """

    strategy: int = 0
    executor: int = 0
    reformat: int = 0
    model: int = 0
    judge: int = 0
    """This includes the calls that agents made."""
    total: int = 0
    unused: int = 0
    """Calls to the proposer or the model for a step that is unfinished, or that the loop no longer takes after an edit.
    """


@dataclass
class History:
    """All that a loop has done so far."""

    rounds: list[Round] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    looks: list[Look] = field(default_factory=list)
    calls: Calls = field(default_factory=Calls)
    stopped_by: StopReason | None = None

    @property
    def champion(self) -> Candidate | None:
        """The candidate that leads on validation, or None before the first look."""
        return next((each for each in self.candidates if self.looks and each.name == self.looks[-1].champion), None)

"""What a loop has done, as it is stored and reported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from owed_runner.results.compare.tails import log_binomial_tail
from owed_runner.results.statistics import wilson
from owed_runner.tuning.core.evaluator import ExampleResult
from owed_runner.tuning.core.replies import Directive

ALPHA = 0.05
FEWEST_FOR_A_WIN = math.ceil(math.log2(2 / ALPHA))


@dataclass(frozen=True)
class Score:
    examples: int
    passed: int
    score: float
    ci95: tuple[float, float]
    failed_to_run: int
    graders: dict[str, int]
    """How many examples each grader passed."""


@dataclass(frozen=True)
class Gap:
    between: tuple[str, str]
    difference: float
    """The first split's score, less the second's."""
    ci95: tuple[float, float]


@dataclass(frozen=True)
class Duel:
    only_challenger: int
    only_champion: int
    p_value: float

    @property
    def is_won(self) -> bool:
        return self.only_challenger > self.only_champion and self.p_value < ALPHA


def score_of(marks: Sequence[ExampleResult]) -> Score:
    passed, total = sum(mark.passed for mark in marks), len(marks)
    graders = {name: sum(mark.graders[name] for mark in marks) for name in marks[0].graders}
    return Score(total, passed, passed / total, wilson(passed / total, total), sum(not m.ran for m in marks), graders)


def duel(challenger: Sequence[ExampleResult], champion: Sequence[ExampleResult]) -> Duel:
    """McNemar's exact test, two-sided."""
    pairs = [(new.passed, old.passed) for new, old in zip(challenger, champion, strict=True)]
    won, lost = pairs.count((True, False)), pairs.count((False, True))
    return Duel(won, lost, min(1.0, 2 * math.exp(log_binomial_tail(min(won, lost), won + lost))))


def gap(between: tuple[str, str], first: Score, second: Score) -> Gap:
    """With Newcombe's interval, since two splits share no example."""
    difference = first.score - second.score
    below = math.hypot(first.score - first.ci95[0], second.ci95[1] - second.score)
    above = math.hypot(first.ci95[1] - first.score, second.score - second.ci95[0])
    return Gap(between, difference, (difference - below, difference + above))


def margin(examples: int) -> float:
    """Half the width of a score's 95% interval, where that is widest."""
    return wilson(0.5, examples)[1] - 0.5


Why: TypeAlias = Literal["max_rounds", "target", "patience", "max_calls", "strategy", "fallbacks"]
Trigger: TypeAlias = Literal["schedule", "request", "dev_gain", "end"]


@dataclass
class Candidate:
    name: str
    round: int
    directive: Directive
    text: str
    """Of a malformed one, the whole reply."""
    status: Literal["owed", "scored", "abandoned", "malformed", "duplicate"] = "owed"
    reason: str | None = None
    dev: Score | None = None
    validation: Score | None = None


@dataclass
class Round:
    number: int
    fallback: bool
    notes: str
    best_dev: float | None = None
    """Of its own candidates."""


@dataclass(frozen=True)
class Look:
    round: int
    trigger: Trigger
    scored: list[str]
    challenger: str | None
    duel: Duel | None
    """Against the champion, where there was one."""
    gain: bool
    champion: str
    """After the look."""


@dataclass
class Calls:
    """Each counts once, in whichever attempt it was bought. An agent's trial counts as one."""

    strategy: int = 0
    executor: int = 0
    reformat: int = 0
    model: int = 0
    judge: int = 0
    """With those that agents made."""
    total: int = 0
    unused: int = 0
    """To the proposer or the model: for a step that is unfinished, or that the loop no longer takes since an edit."""


@dataclass
class History:
    rounds: list[Round] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    looks: list[Look] = field(default_factory=list)
    calls: Calls = field(default_factory=Calls)
    stopped_by: Why | None = None

    @property
    def champion(self) -> Candidate | None:
        return next((each for each in self.candidates if self.looks and each.name == self.looks[-1].champion), None)

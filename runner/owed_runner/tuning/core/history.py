"""What a loop has done, as it is stored and reported."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from owed_runner.tuning.core.replies import Directive
from owed_runner.tuning.core.scores import Duel, Score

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

"""What an attempt has done so far: the totals that it records, and the progress that a display shows."""

from dataclasses import dataclass, field

from owed_runner.checkpoint.attempt_entry import EngineStart
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.records.usage import Usage


@dataclass
class AttemptTotals:
    """What goes into the attempt's entry. Trials are counted once they are committed, and the tables are by model."""

    inferred: int = 0
    graded: int = 0
    judged: int = 0
    launched: dict[str, EngineLaunch] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)
    observed: dict[str, dict[str, str]] = field(default_factory=dict)
    stopped: dict[str, str] = field(default_factory=dict)
    """The models that gave up, and why."""


@dataclass
class CellProgress:
    """One cell's share of this attempt's work, counted once it is committed."""

    name: str
    model: str
    to_infer: int
    to_grade: int
    inferred: int = 0
    graded: int = 0
    errors: int = 0


@dataclass
class Progress:
    """What a `watch` function is given. The attempt writes it, a display reads it, and nothing is decided by it."""

    phase: str = "starting"
    cells: list[CellProgress] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)
    """What each model is waiting for, if anything."""
    launched: dict[str, EngineLaunch] = field(default_factory=dict)
    stopped: dict[str, str] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)
    observed: dict[str, dict[str, str]] = field(default_factory=dict)
    judged: int = 0
    starting: dict[str, EngineStart] = field(default_factory=dict)
    """For each model that waits for its engine to start: since when, and the engine's last line of output."""

    @property
    def inferred(self) -> int:
        return sum(cell.inferred for cell in self.cells)

    @property
    def graded(self) -> int:
        return sum(cell.graded for cell in self.cells)

    def show(self, totals: AttemptTotals) -> None:
        """Take copies of the totals, so that a display in another thread can read them while the attempt runs."""
        self.launched, self.stopped, self.usage = dict(totals.launched), dict(totals.stopped), dict(totals.usage)
        self.observed, self.judged = dict(totals.observed), totals.judged

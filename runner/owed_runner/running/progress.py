"""How far an attempt has got. The attempt writes it, and a display reads it from another thread."""

from dataclasses import dataclass, field

from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.records.usage import Usage


@dataclass
class CellProgress:
    """Of this attempt's work alone, and counted once it is committed."""

    name: str
    model: str
    to_infer: int
    to_grade: int
    inferred: int = 0
    graded: int = 0
    errors: int = 0


@dataclass
class Progress:
    phase: str = "starting"
    cells: list[CellProgress] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)
    """What a model is waiting for, if anything."""
    launched: dict[str, EngineLaunch] = field(default_factory=dict)
    stopped: dict[str, str] = field(default_factory=dict)
    """The models that gave up, and why."""
    usage: dict[str, Usage] = field(default_factory=dict)
    observed: dict[str, dict[str, str]] = field(default_factory=dict)
    judged: int = 0

    @property
    def inferred(self) -> int:
        return sum(cell.inferred for cell in self.cells)

    @property
    def graded(self) -> int:
        return sum(cell.graded for cell in self.cells)

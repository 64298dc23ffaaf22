"""What plug-ins are handed, and what they hand back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Grade:
    """A grader's verdict. Give `score` (0 to 1), `passed`, or both: either one implies the other."""

    score: float | None = None
    passed: bool | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Trial:
    """One task, one model, one repeat.

    A grader sees only what its key covers, so `id`, `status`, `passed` and `grades` are set for metrics alone.
    """

    output: str
    extracted: str | None = None
    target: str | None = None
    task: Mapping[str, Any] = field(default_factory=dict)
    prompt: str = ""
    repeat: int = 0
    reasoning: str | None = None
    truncated: bool = False
    id: str | int | None = None
    status: str = "ok"
    passed: bool | None = None
    grades: Mapping[str, Grade] = field(default_factory=dict)
    other_targets: tuple[str, ...] = ()

    @property
    def targets(self) -> tuple[str, ...]:
        """Every accepted target. `target` is the first."""
        return () if self.target is None else (self.target, *self.other_targets)


class InfraError(Exception):
    """Raised by a plug-in whose surroundings failed. Its work stays owed and does not count against the model."""

"""The `Measure` base class, and the cell that it reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.planning.plan import CellState
from owed_runner.plugins.isolation import Processes
from owed_runner.records.keys import Positions
from owed_runner.results.compare.difference import Difference, as_sequential
from owed_runner.results.compare.pairing import Pairing, TaskResult, task_results
from owed_runner.results.statistics import Estimate, Values
from owed_runner.sweep.scale import Scale


class NoScore(Exception):
    """A measure has no value though trials are scored, as when a metric breaks. The text is a whole clause."""


@dataclass(frozen=True, eq=False)
class CellData:
    """A cell's records, and the processes that its metrics run in. The measures use it as the key of their caches."""

    state: CellState
    checkpoint: Checkpoint
    processes: Processes | None
    """If this is None, no metric is computed, and no payload is read."""


@dataclass(frozen=True, eq=False)
class Paired:
    """Two sides' scores on the tasks that both have a value for."""

    difference: Difference
    ids: Sequence[str] = ()
    values: Values = field(default_factory=lambda: np.zeros((2, 0)))
    """A row for each side and a column for each id. Both are empty for a measure that has no per-task values."""

    def tested_as(self, pairing: Pairing) -> "Paired":
        """This result, or a copy with a sequential test if `pairing.is_sequential`."""
        if not pairing.is_sequential:
            return self
        is_mean = self.difference.test != "bootstrap"
        return replace(self, difference=as_sequential(self.difference, self.values if is_mean else None))

    @property
    def worse(self) -> list[str]:
        """The tasks on which side b does worse."""
        return [self.ids[at] for at in np.flatnonzero(self.difference.gains(*self.values) < 0).tolist()]

    @property
    def better(self) -> list[str]:
        return [self.ids[at] for at in np.flatnonzero(self.difference.gains(*self.values) > 0).tolist()]


class Measure(ABC):
    """One way to score a cell. Any method that computes a score may raise `NoScore`."""

    kind: ClassVar[Literal["passed", "grader", "metric"]]
    name: str | None
    """What `score` calls it. None for the pass rate."""
    scale: Scale

    @abstractmethod
    def value(self, cell: CellData) -> float | None:
        """The cell's score, or None if nothing is scored."""

    @abstractmethod
    def estimates(self, cell: CellData, groups: Sequence[Positions]) -> list[Estimate]:
        """The score with its interval: that of the whole cell, and then that of each group of tasks."""

    def warnings(self, cell: CellData) -> Iterator[str]:
        """What a reader must know about how the score was found."""
        return iter(())

    def task_results(self, cell: CellData) -> list[TaskResult]:
        """The cell's tasks, with all that the methods below need. A baseline stores these."""
        return task_results(cell.state)

    @abstractmethod
    def has_value(self, task: TaskResult) -> bool:
        """Whether the task counts towards the score."""

    @abstractmethod
    def overall(self, tasks: Sequence[TaskResult]) -> float:
        """The score of these tasks, which all have a value."""

    @abstractmethod
    def _compare(self, a: Sequence[TaskResult], b: Sequence[TaskResult]) -> Paired:
        """Test one or more pairs of tasks, which all have a value."""

    def compare(self, pairing: Pairing) -> Paired | None:
        """The paired test of side b against side a, or None if no pair has a value on both sides."""
        pairs = [(a, b) for a, b in zip(pairing.a, pairing.b, strict=True) if self.has_value(a) and self.has_value(b)]
        return self._compare([a for a, _ in pairs], [b for _, b in pairs]).tested_as(pairing) if pairs else None

    def fits(self, grader_scales: dict[str, Scale]) -> bool:
        """Whether this measure means the same for another cell or a baseline, given the graders that it has."""
        return True

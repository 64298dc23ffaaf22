"""The measures that are a mean over trials: the pass rate, and a grader's mean. They need only the index."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from owed_loaders.errors import count
from owed_runner.planning.plan import CellState
from owed_runner.planning.trial_scores import grader_mean, grader_scores
from owed_runner.records.keys import Positions
from owed_runner.results.compare.difference import difference
from owed_runner.results.compare.pairing import Pairing, TaskResult, values_of
from owed_runner.results.measures.base import CellData, Measure, Paired
from owed_runner.results.statistics import Estimate, Values, mean_estimate
from owed_runner.sweep.scale import SHARE, Scale


class Mean(Measure):
    """A mean of trials' scores. Two cells are compared on each task's own mean."""

    @abstractmethod
    def _scores(self, state: CellState) -> Values:
        """Each trial's score, or NaN where it has none."""

    @abstractmethod
    def _task_means(self, tasks: Sequence[TaskResult]) -> Values: ...

    def estimates(self, cell: CellData, groups: Sequence[Positions]) -> list[Estimate]:
        scores = self._scores(cell.state).reshape(-1, cell.state.cell.repeats)
        whole = dataclasses.replace(mean_estimate(scores, self.scale), value=self.value(cell))
        return [whole, *(mean_estimate(scores[tasks], self.scale) for tasks in groups)]

    def has_value(self, task: TaskResult) -> bool:
        return task.scored > 0

    def overall(self, tasks: Sequence[TaskResult]) -> float:
        return float(self._task_means(tasks).mean())

    def _compare(self, a: Sequence[TaskResult], b: Sequence[TaskResult]) -> Paired:
        values = np.stack([self._task_means(a), self._task_means(b)])
        return Paired(difference(values[0], values[1], self.scale), [task.id for task in b], values)


class _PassRate(Mean):
    kind, name, scale = "passed", None, SHARE

    def value(self, cell: CellData) -> float | None:
        return int(cell.state.passed.sum()) / total if (total := int(cell.state.scored.sum())) else None

    def _scores(self, state: CellState) -> Values:
        return np.where(state.scored, state.passed, np.nan)

    def _task_means(self, tasks: Sequence[TaskResult]) -> Values:
        return values_of(tasks)


PASS_RATE = _PassRate()


@dataclass(frozen=True)
class GraderMean(Mean):
    """One grader's mean score."""

    name: str
    scale: Scale
    kind = "grader"

    def value(self, cell: CellData) -> float | None:
        return grader_mean(cell.state, self._position(cell.state))

    def estimates(self, cell: CellData, groups: Sequence[Positions]) -> list[Estimate]:
        found = super().estimates(cell, groups)
        if cell.state.is_own_opponent(self._position(cell.state)):  # Its score is no measurement.
            return [
                each if each.value is None else Estimate(each.value, (each.value, each.value), 0.0) for each in found
            ]
        return found

    def warnings(self, cell: CellData) -> Iterator[str]:
        if math.isinf(self.scale.worst):
            state = cell.state
            if left_out := int((state.scored & np.isnan(self._scores(state))).sum()):
                yield (
                    f"the mean of {self.name} leaves out {count(left_out, 'trial')} with no readable answer, since the "
                    "worst end of its range is infinite. To count them, give it a finite range."
                )

    def has_value(self, task: TaskResult) -> bool:
        return task.scored > 0 and task.graders.get(self.name) is not None

    def fits(self, grader_scales: dict[str, Scale]) -> bool:
        return grader_scales.get(self.name) == self.scale

    def _position(self, state: CellState) -> int:
        return [check.name for check in state.cell.benchmark.checks].index(self.name)

    def _scores(self, state: CellState) -> Values:
        return grader_scores(state, self._position(state))

    def _task_means(self, tasks: Sequence[TaskResult]) -> Values:
        return values_of(tasks, self.name)


@dataclass(frozen=True)
class PartialScore:
    """The mean of the required graders' scores, which `owed compare` uses for partial ones if `score` is unset."""

    graders_a: Sequence[GraderMean]
    graders_b: Sequence[GraderMean]

    @property
    def is_on_one_scale(self) -> bool:
        return len({each.scale for each in (*self.graders_a, *self.graders_b)}) == 1

    def compare(self, pairing: Pairing) -> Paired | None:
        sides = (self.graders_a, pairing.a), (self.graders_b, pairing.b)
        values = np.stack([np.mean([values_of(tasks, each.name) for each in own], axis=0) for own, tasks in sides])
        if not len(kept := np.flatnonzero(~np.isnan(values).any(axis=0))):
            return None
        found = difference(values[0, kept], values[1, kept], self.graders_b[0].scale)
        return Paired(found, [pairing.b[at].id for at in kept], values[:, kept]).tested_as(pairing)


def required_graders(state: CellState) -> list[GraderMean]:
    return [GraderMean(check.name, check.scale) for check in state.cell.benchmark.checks if check.required]


def gives_partial_scores(state: CellState) -> bool:
    """Whether a required grader has given a score that is at neither end of its range."""
    for check, grades in zip(state.cell.benchmark.checks, state.grades, strict=True):
        scores = state.index.score[grades[state.graded]] if check.required else np.zeros(0)
        if ((check.scale.low < scores) & (scores < check.scale.high)).any():
            return True
    return False

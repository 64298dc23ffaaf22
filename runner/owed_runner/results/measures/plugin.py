"""A figure of a user's metric as a score. Its interval and its paired test come from a bootstrap over tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias, cast
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from owed_loaders.errors import listing
from owed_runner.planning.scores import PluginMetric
from owed_runner.plugins.api import Grade, ToolCall, Trial
from owed_runner.plugins.isolation import PluginProcess
from owed_runner.plugins.resampling import Resampling
from owed_runner.plugins.worker import Figures, PluginFailure
from owed_runner.records.keys import Positions
from owed_runner.results.compare.difference import bootstrap_difference
from owed_runner.results.compare.pairing import TaskFields, TaskResult, TrialResult, task_results
from owed_runner.results.measures.base import CellData, Measure, NoScore, Paired
from owed_runner.results.statistics import Estimate, Values, bootstrap_estimate
from owed_runner.results.trials import TrialRow, bytes_of, trial_rows
from owed_runner.sweep.environment import redact
from owed_runner.sweep.scale import Scale

Result: TypeAlias = float | Figures | PluginFailure
_LEAST_USABLE = 0.9
"""The share of the resamples that must give a value. A few may not, as when one lacks a rare class."""
_Task: TypeAlias = tuple[TaskFields, list[TrialResult]]
_cached_tasks = WeakKeyDictionary[CellData, dict[int, _Task]]()
_cached_results = WeakKeyDictionary[CellData, dict[str, Result]]()


def result_of(metric: PluginMetric, cell: CellData) -> Result:
    """What the metric returns for all of the cell's scored trials, in the order of the source. It is run once."""
    results = _cached_results.setdefault(cell, {})
    if metric.name not in results:
        trials = [trial for task in _tasks_of(cell).values() for trial in _trials(*task)]
        (result,) = _process(metric, cell).map([trials], metric.timeout)
        results[metric.name] = _redacted(cast(Result, result), cell)
    return results[metric.name]


def figure_key(metric: PluginMetric, figures: Figures, name: str) -> str | None:
    """The key that a name stands for in a metric's dict: the name itself, or what follows "METRIC." in it."""
    return next((key for key in (name, name.removeprefix(f"{metric.name}.")) if key in figures), None)


@dataclass(frozen=True, eq=False)
class PluginMeasure(Measure):
    """The figure that `score` names, from the first of these metrics that gives it."""

    name: str
    candidates: Sequence[PluginMetric]
    cell: CellData
    """The cell whose benchmark has the metrics. Any other side of a comparison is scored by the same code."""
    _without_interval: dict[str, None] = field(default_factory=dict)
    kind = "metric"

    @cached_property
    def _metric(self) -> PluginMetric:
        if len(self.candidates) > 1 and self._can_run(self.cell):
            for metric in self.candidates:
                result = result_of(metric, self.cell)
                if isinstance(result, dict) and figure_key(metric, result, self.name) is not None:
                    return metric
        return self.candidates[0]

    @property
    def scale(self) -> Scale:  # type: ignore[override]
        return self._metric.scale

    def value(self, cell: CellData) -> float | None:
        return self._checked(result_of(self._metric, cell)) if self._can_run(cell) else None

    def estimates(self, cell: CellData, groups: Sequence[Positions]) -> list[Estimate]:
        if (value := self.value(cell)) is None:
            return [Estimate()] * (1 + len(groups))
        rows, tasks = cell.state.cell.benchmark.tasks.digests.row, _tasks_of(cell)

        def estimate(positions: Sequence[int], resamples: int) -> Estimate:
            in_order = sorted((at for at in positions if at in tasks), key=lambda at: rows[at].tobytes())
            return self._estimate([_trials(*tasks[at]) for at in in_order], resamples) if in_order else Estimate()

        whole = estimate(list(tasks), self._metric.resamples)
        # A metric's time is often mostly overhead, which every group pays again.
        fewer = max(50, self._metric.resamples // 4) if whole.ci95 else 0
        return [Estimate(value, whole.ci95, whole.error), *(estimate(each.tolist(), fewer) for each in groups)]

    def warnings(self, cell: CellData) -> Iterator[str]:
        return (
            f"{self.name} has no interval, as a whole or for a group, since {why}." for why in self._without_interval
        )

    def task_results(self, cell: CellData) -> list[TaskResult]:
        tasks = _tasks_of(cell)
        return [
            msgspec.structs.replace(task, asked=tasks[at][0], trials=tuple(tasks[at][1])) if at in tasks else task
            for at, task in enumerate(task_results(cell.state))
        ]

    def has_value(self, task: TaskResult) -> bool:
        return bool(task.trials)

    def overall(self, tasks: Sequence[TaskResult]) -> float:
        if any(task.asked is None for task in tasks):
            raise NoScore(f"{self.name} can be computed only on tasks that the run and its baseline share")
        return self._resample([_trials(task.asked, task.trials) for task in tasks if task.asked], 0)[0]

    def _compare(self, a: Sequence[TaskResult], b: Sequence[TaskResult]) -> Paired:
        of_a, of_b = [], []
        for before, after in sorted(zip(a, b, strict=True), key=lambda pair: pair[1].row):
            assert after.asked is not None
            of_a.append(_trials(before.asked or after.asked, before.trials))
            of_b.append(_trials(after.asked, after.trials))
        differing = sum(before != after for before, after in zip(of_a, of_b, strict=True))
        score_b, resampled_b = self._resample(of_b, self._metric.resamples if differing and len(b) > 1 else 0)
        score_a, resampled_a = self._resample(of_a, len(resampled_b)) if differing else (score_b, resampled_b)
        changes = self._usable(resampled_b - resampled_a)
        return Paired(bootstrap_difference(len(b), score_a, score_b, changes, differing, self.scale))

    def _estimate(self, tasks: list[list[Trial]], resamples: int) -> Estimate:
        value = None
        try:
            value, resampled = self._resample(tasks, resamples if len(tasks) > 1 else 0)
            return bootstrap_estimate(value, self._usable(resampled), len(tasks), self.scale)
        except NoScore as error:
            self._without_interval[str(error)] = None
            return Estimate(value)

    def _resample(self, tasks: list[list[Trial]], count: int) -> tuple[float, Values]:
        """The score of these tasks, and that of each resample of them, which is NaN where the metric gave none."""
        results = _process(self._metric, self.cell).resample(Resampling(tasks, count), self._metric.timeout)
        whole, *rest = cast(list[Result], results)
        value = self._checked(_redacted(whole, self.cell))
        if len(rest) < count:
            why = cast(PluginFailure, _redacted(rest[-1], self.cell)).why
            raise NoScore(f"metric {self._metric.name} could not be bootstrapped: {why}")
        return value, np.array([self._figure(result) for result in rest], float)

    def _usable(self, resampled: Values) -> Values:
        usable = resampled[~np.isnan(resampled)]
        if len(usable) < _LEAST_USABLE * len(resampled):
            raise NoScore(
                f"metric {self._metric.name} fails on many bootstrap samples, in which some tasks are missing and "
                "others are repeated"
            )
        return usable

    def _figure(self, result: Result) -> float | None:
        if isinstance(result, dict):
            key = figure_key(self._metric, result, self.name)
            return None if key is None else result[key]
        return result if isinstance(result, float) and self.name == self._metric.name else None

    def _checked(self, result: Result) -> float:
        metric, figure = self._metric, self._figure(result)
        if isinstance(result, PluginFailure):
            raise NoScore(f"metric {metric.name} has no value: {result.why}")
        if figure is not None:
            check_in_range(self.name, figure, self.scale)
            return figure
        if isinstance(result, dict) and figure_key(metric, result, self.name) is not None:
            raise NoScore(f"metric {metric.name} gives no finite number as {self.name}")
        names = [check.name for check in self.cell.state.cell.benchmark.checks]
        for each in self.candidates:
            names += own if isinstance(own := result_of(each, self.cell), dict) else [each.name]
        fault = "a metric that returns several figures" if self.name == metric.name else "which no metric gives"
        raise NoScore(
            f'score is "{self.name}", {fault}. Choose from: {listing(names)}. '
            "Changing score buys and grades nothing again"
        )

    def _can_run(self, cell: CellData) -> bool:
        return cell.processes is not None and bool(cell.state.scored.any())


def check_in_range(name: str, figure: float, scale: Scale) -> None:
    if scale.is_worse(figure, scale.worst) or scale.is_worse(scale.best, figure):
        raise NoScore(
            f"metric {name} is {figure:g}, which is outside its range, {scale.range_text}. Mend it, or set range"
        )


def _process(metric: PluginMetric, cell: CellData) -> PluginProcess:
    assert cell.processes is not None
    return cell.processes.of(metric.code, "metric")


def _redacted(result: Result, cell: CellData) -> Result:
    if not isinstance(result, PluginFailure):
        return result
    model = cell.state.cell.solver.model
    secrets = cell.state.cell.benchmark.source.sweep.secrets | (model.secrets() if model else {})
    return PluginFailure(redact(result.why, secrets))


def _tasks_of(cell: CellData) -> dict[int, _Task]:
    """The scored trials of each task that has any, by the task's position. They are read once for all the metrics."""
    if cell not in _cached_tasks:
        state, tasks = cell.state, dict[int, _Task]()
        positions = (np.flatnonzero(state.scored) // state.cell.repeats).tolist()
        for at, row in zip(positions, trial_rows(state, cell.checkpoint, state.scored), strict=True):
            if row.passed is not None:  # Its segment may have turned out to be damaged.
                name = row.id if isinstance(row.id, int) else str(row.id)
                tasks.setdefault(at, (TaskFields(name, row.task, row.prompt, row.targets), []))[1].append(_result(row))
        _cached_tasks[cell] = tasks
    return _cached_tasks[cell]


def _result(row: TrialRow) -> TrialResult:
    return TrialResult(
        output=row.output or "",
        extracted=row.extracted,
        passed=bool(row.passed),
        grades={name: Grade(grade.score, grade.passed, grade.reason) for name, grade in row.grades.items()},
        repeat=row.repeat,
        status=row.status,
        reasoning=row.reasoning,
        truncated=row.truncated,
        transcript=tuple(row.transcript),
        files={name: bytes_of(text) for name, text in row.files.items()},
        tool_calls=tuple(ToolCall(call["id"], call["name"], call["arguments"]) for call in row.tool_calls),
    )


def _trials(asked: TaskFields, results: Sequence[TrialResult]) -> list[Trial]:
    """A task's trials as a metric is given them."""
    target, others = next(iter(asked.targets), None), tuple(asked.targets[1:])
    return [
        Trial(
            **msgspec.structs.asdict(result),
            id=asked.id,
            task=asked.row,
            prompt=asked.prompt,
            target=target,
            other_targets=others,
        )
        for result in results
    ]

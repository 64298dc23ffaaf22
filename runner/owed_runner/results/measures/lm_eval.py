"""A figure of lm-eval's as a score, and all the figures of an lm-eval benchmark.

Every figure is aggregated by lm-eval's own code. Where that is the plain mean of the documents' values, the interval
and the paired test are those of any mean. Otherwise they come from a bootstrap over documents.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from owed_loaders.errors import InputError, count
from owed_runner.grading.verdict import read_grade_payload
from owed_runner.lm_eval.exchange import POOLED, SAME_AGGREGATION, Scored
from owed_runner.lm_eval.exchange import Values as DocumentValues
from owed_runner.lm_eval.grader import stored_values, to_grade
from owed_runner.lm_eval.metric import LmEvalMetric
from owed_runner.lm_eval.process import call_worker
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.lm_eval.values import as_number
from owed_runner.models.reply import Reply
from owed_runner.models.request import Request
from owed_runner.records.keys import Positions
from owed_runner.results.compare.difference import bootstrap_difference, difference
from owed_runner.results.compare.pairing import LmEvalValues, TaskResult, task_results
from owed_runner.results.measures.base import CellData, Measure, NoScore, Paired
from owed_runner.results.statistics import Estimate, Values, bootstrap_estimate, mean_estimate
from owed_runner.results.summary import LmEvalSummary
from owed_runner.sweep.scale import ANY_NUMBER, Scale
from owed_runner.tasks.rendered import read_rendered

_RESAMPLES, _RESAMPLES_OF_A_SUBTASK, _RESAMPLING_SECONDS = 200, 50, 600.0
_LEAST_USABLE = 0.9
_CHUNK = 4096
_cached_values = WeakKeyDictionary[CellData, dict[int, LmEvalValues]]()
_cached_results = WeakKeyDictionary[CellData, dict[str, Any]]()


def lm_eval_summary(cell: CellData) -> LmEvalSummary | None:
    """None unless the cell's benchmark is lm-eval's."""
    if not isinstance(source := cell.state.cell.benchmark.source, LmEvalSource):
        return None
    try:
        results = results_of(cell).get("results", {})
    except NoScore:
        results = {}
    header = source.snapshot.header
    figures = {name: _figures_in(own) for name, own in results.items()}
    return LmEvalSummary(header.version, {each.name: each.version for each in header.subtasks}, figures)


def lm_eval_figures(cell: CellData) -> dict[str, float | None]:
    """The figures of the whole benchmark, and those of each group within it as GROUP/FIGURE. Raises NoScore."""
    results = results_of(cell)
    whole = _figures_in(results.get(POOLED, {}))
    inner = {name for members in results.get("group_subtasks", {}).values() for name in members}
    return whole | {
        f"{group}/{name}": value
        for group, own in results.get("groups", {}).items()
        if group in inner or _figures_in(own) != whole
        for name, value in _figures_in(own).items()
    }


def results_of(cell: CellData, bootstrap_iters: int | None = None) -> dict[str, Any]:
    """lm-eval's results for the cell's scored trials, as `scoring.aggregate` gives them. Raises NoScore."""
    if bootstrap_iters is None and cell in _cached_results:
        return _cached_results[cell]
    documents = [(each.subtask, trial) for each in _values_of(cell).values() for trial in each.trials]
    results: dict[str, Any] = _call(cell, "scoring:aggregate", documents, bootstrap_iters) if documents else {}
    if bootstrap_iters is None:
        _cached_results[cell] = results
    return results


@dataclass(frozen=True, eq=False)
class LmEvalMeasure(Measure):
    """The figure that is a benchmark's score."""

    name: str
    scale: Scale
    is_mean: bool
    cell: CellData
    """The cell whose benchmark has the figure. Any other side of a comparison is aggregated by the same code."""
    _doubts: dict[str, None] = field(default_factory=dict)
    kind = "metric"

    @classmethod
    def of(cls, metric: LmEvalMetric, cell: CellData) -> "LmEvalMeasure":
        """A figure's values may show that it is no plain mean after all, or that its name misleads about its range."""
        having = {each.name for each in metric.source.snapshot.header.subtasks if metric.name in each.figures}
        trials = [trial for each in _values_of(cell).values() if each.subtask in having for trial in each.trials]
        numbers = [as_number(trial.get(metric.name)) for trial in trials]
        is_mean, scale = metric.is_mean and None not in numbers, metric.scale
        if not is_mean:
            try:
                numbers = [lm_eval_figures(cell).get(metric.name)]
            except NoScore:
                numbers = []
        if any(number is not None and not scale.low <= number <= scale.high for number in numbers):
            scale = dataclasses.replace(ANY_NUMBER, higher_is_better=scale.higher_is_better)
        return cls(metric.name, scale, is_mean, cell)

    def value(self, cell: CellData) -> float | None:
        if not (tasks := self._having(_values_of(cell))):
            if _values_of(cell):
                raise NoScore(f"no document has a value of {self.name}. Choose another score")
            return None
        if self.is_mean:
            return float(np.nanmean(self._numbers(list(tasks.values()))))
        if (figure := lm_eval_figures(cell).get(self.name)) is None:
            raise NoScore(f"lm-eval gives no finite number as {self.name}")
        return figure

    def estimates(self, cell: CellData, groups: Sequence[Positions]) -> list[Estimate]:
        if (value := self.value(cell)) is None:
            return [Estimate()] * (1 + len(groups))
        tasks = self._having(_values_of(cell))
        whole = self._estimate(list(tasks.values()), _RESAMPLES)
        fewer = _RESAMPLES_OF_A_SUBTASK if whole.ci95 else 0
        of_groups = [self._estimate([tasks[at] for at in own.tolist() if at in tasks], fewer) for own in groups]
        return [dataclasses.replace(whole, value=value), *of_groups]

    def warnings(self, cell: CellData) -> Iterator[str]:
        source, state = cell.state.cell.benchmark.source, cell.state
        if not isinstance(source, LmEvalSource) or not cell.processes or not state.scored.any():
            return
        header = source.snapshot.header
        if header.is_pooled:
            having = sum(self.name in each.figures for each in header.subtasks)
            yield (
                f"lm-eval gives no figure for {', '.join(header.options.names)} as a whole, so {self.name} is the mean "
                f"of the {count(having, 'task')} with that figure, weighted by their documents."
            )
        if left_out := int(state.scored.sum()) - sum(len(each.trials) for each in _values_of(cell).values()):
            yield f"the figures leave out {count(left_out, 'failed trial')}. `owed show --status failed` says why."
        if self.is_mean:  # Otherwise this is why the cell has no score, and has been said.
            try:
                results_of(cell)
            except NoScore as error:
                yield f"{error}."
        yield from (f"{self.name} has no interval, since {why}." for why in self._doubts)

    def task_results(self, cell: CellData) -> list[TaskResult]:
        tasks = self._having(_values_of(cell))
        return [
            msgspec.structs.replace(task, lm_eval=tasks.get(at)) for at, task in enumerate(task_results(cell.state))
        ]

    def has_value(self, task: TaskResult) -> bool:
        return task.lm_eval is not None

    def overall(self, tasks: Sequence[TaskResult]) -> float:
        own = [task.lm_eval for task in tasks if task.lm_eval]
        return float(np.nanmean(self._numbers(own))) if self.is_mean else self._resample(own, 0)[0]

    def _compare(self, a: Sequence[TaskResult], b: Sequence[TaskResult]) -> Paired:
        of_b = [task.lm_eval for task in b if task.lm_eval]
        # Both sides are aggregated as b's subtasks are, even if a's had other names.
        of_a = [
            LmEvalValues(own.subtask, task.lm_eval.trials) for task, own in zip(a, of_b, strict=True) if task.lm_eval
        ]
        if self.is_mean:
            means = np.stack([np.nanmean(self._numbers(side), axis=1) for side in (of_a, of_b)])
            return Paired(difference(means[0], means[1], self.scale), [task.id for task in b], means)
        differing = sum(before != after for before, after in zip(of_a, of_b, strict=True))
        score_b, resampled_b = self._resample(of_b, _RESAMPLES if differing and len(b) > 1 else 0)
        score_a, resampled_a = self._resample(of_a, len(resampled_b)) if differing else (score_b, resampled_b)
        changes = _usable(resampled_b - resampled_a)
        return Paired(bootstrap_difference(len(b), score_a, score_b, changes, differing, self.scale))

    def _having(self, tasks: dict[int, LmEvalValues]) -> dict[int, LmEvalValues]:
        """The tasks that have a value of this figure, with no other figure's."""
        kept = (self.name, SAME_AGGREGATION)
        return {
            at: LmEvalValues(each.subtask, trials)
            for at, each in tasks.items()
            if (trials := [{key: own[key] for key in kept if key in own} for own in each.trials if self.name in own])
        }

    def _numbers(self, tasks: Sequence[LmEvalValues]) -> Values:
        """A row for each task and a column for each repeat, with NaN where there is no number."""
        numbers = np.full((len(tasks), max(len(each.trials) for each in tasks)), np.nan)
        for row, each in zip(numbers, tasks, strict=True):
            row[: len(each.trials)] = [as_number(trial[self.name]) for trial in each.trials]
        return numbers

    def _estimate(self, tasks: Sequence[LmEvalValues], resamples: int) -> Estimate:
        if not tasks:
            return Estimate()
        if self.is_mean:
            return mean_estimate(self._numbers(tasks), self.scale)
        value = None
        try:
            value = self._resample(tasks, 0)[0]
            resampled = self._resample(tasks, resamples if len(tasks) > 1 else 0)[1]
            return bootstrap_estimate(value, _usable(resampled), len(tasks), self.scale)
        except NoScore as error:
            self._doubts[str(error)] = None
            return Estimate(value)

    def _resample(self, tasks: Sequence[LmEvalValues], samples: int) -> tuple[float, Values]:
        """The figure of these tasks, and that of each resample of them, which is NaN where there is none."""
        documents = [(each.subtask, each.trials) for each in tasks]
        value, *resampled = _call(self.cell, "scoring:resample", self.name, documents, samples, _RESAMPLING_SECONDS)
        if value is None:
            raise NoScore(f"lm-eval gives no finite number as {self.name}")
        if len(resampled) < samples:
            raise NoScore(f"{samples} bootstrap samples would take over {_RESAMPLING_SECONDS:g} s")
        return value, np.array(resampled, float)


def _usable(resampled: Values) -> Values:
    usable = resampled[~np.isnan(resampled)]
    if len(usable) < _LEAST_USABLE * len(resampled):
        raise NoScore("its aggregation fails on many bootstrap samples")
    return usable


def _figures_in(results: dict[str, Any]) -> dict[str, float | None]:
    """The figures among one task's results. One that is no finite number, such as "N/A", is None."""
    numbers = {name: as_number(value) for name, value in results.items() if "," in name}
    return {name: number if number is not None and math.isfinite(number) else None for name, number in numbers.items()}


def _call(cell: CellData, function: str, *arguments: object) -> Any:
    source = cell.state.cell.benchmark.source
    assert cell.processes is not None
    assert isinstance(source, LmEvalSource)
    try:
        return call_worker(cell.processes, function, source.encoded_header, *arguments)
    except InputError as error:
        raise NoScore(f"lm-eval's figures can't be found: {str(error).rstrip('.')}") from None


def _values_of(cell: CellData) -> dict[int, LmEvalValues]:
    """The values of each task that has any, by its position. They are read once for all the figures."""
    benchmark, state = cell.state.cell.benchmark, cell.state
    if cell.processes is None or not isinstance(source := benchmark.source, LmEvalSource):
        return {}
    if cell not in _cached_values:
        found, graded = values_of_failures(cell, source), np.flatnonzero(state.graded)
        for start in range(0, len(graded), _CHUNK):
            chunk = graded[start : start + _CHUNK]
            for trial, payload in zip(chunk.tolist(), cell.checkpoint.payloads_at(state.grades[0, chunk]), strict=True):
                if payload:
                    found[trial] = read_grade_payload(payload).values or {}
        names, groups = [each.name for each in source.snapshot.header.subtasks], benchmark.tasks.groups
        tasks: dict[int, LmEvalValues] = {}
        for trial in sorted(found):
            task = trial // state.cell.repeats
            subtask = names[groups.of_task[task] if groups else 0]
            tasks.setdefault(task, LmEvalValues(subtask, [])).trials.append(found[trial])
        _cached_values[cell] = tasks
    return _cached_values[cell]


def values_of_failures(cell: CellData, source: LmEvalSource) -> dict[int, DocumentValues]:
    """A generation that failed for good counts against the model, so it is graded here as an empty reply."""
    tasks, blanks = cell.state.cell.benchmark.tasks, {}
    for trial in np.flatnonzero(cell.state.failed_for_good).tolist():
        task = trial // cell.state.cell.repeats
        document = read_rendered(tasks.rendered[task]).lm_eval
        if document and all(isinstance(each, Request) for each in source.document(task).requests):
            text = "" if document.samples == (1,) else msgspec.json.encode([""] * sum(document.samples)).decode()
            blanks[trial] = to_grade(tasks.rows[task], document, Reply(text))
    try:
        results = _call(cell, "scoring:grade", list(blanks.values())) if blanks else []
    except NoScore:
        return {}
    return {trial: stored_values(each) for trial, each in zip(blanks, results, strict=True) if isinstance(each, Scored)}

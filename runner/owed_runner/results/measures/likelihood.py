"""Perplexity and bits per byte, as lm-eval defines them.

Each is a function of the loss: the negative log-likelihood for each trial, word or byte. That is a ratio of two sums
over tasks, so it is bootstrapped here, with no plug-in.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from owed_loaders.errors import count
from owed_runner.models.outcome import read_payload
from owed_runner.models.reply import Likelihood, likelihoods_of
from owed_runner.planning.scores import LikelihoodMetric
from owed_runner.records.keys import Positions
from owed_runner.results.compare.difference import bootstrap_difference
from owed_runner.results.compare.pairing import LikelihoodSums, TaskResult, task_results
from owed_runner.results.measures.base import CellData, Measure, NoScore, Paired
from owed_runner.results.statistics import Estimate, Values, bootstrap_estimate
from owed_runner.sweep.scale import ANY_NUMBER, Scale
from owed_runner.tasks.rendered import read_rendered

_RESAMPLES = 1000
_CHUNK, _MOST_DRAWS = 4096, 1_000_000
_LARGEST_LOSS = math.log(sys.float_info.max) / 2
"""Beyond this, a perplexity's variance is too large for a float."""
_LOGPROB, _TRIALS, _WORDS, _BYTES = range(4)
_UNITS = {"perplexity": _TRIALS, "word_perplexity": _WORDS, "byte_perplexity": _BYTES, "bits_per_byte": _BYTES}
_cached_sums = WeakKeyDictionary[CellData, Values]()


@dataclass(frozen=True)
class LikelihoodMeasure(Measure):
    """One of the built-in metrics. A trial that failed for good has no likelihood, and is left out."""

    name: str
    scale: Scale
    formula: str
    """The metric's built-in name."""
    kind = "metric"

    @classmethod
    def of(cls, metric: LikelihoodMetric) -> "LikelihoodMeasure":
        return cls(metric.name, metric.scale, metric.kind)

    def value(self, cell: CellData) -> float | None:
        if cell.processes is None or not cell.state.scored.any():
            return None
        if not len(terms := self._terms(_sums_of(cell))):
            raise NoScore(f"no scored trial has a likelihood for {self.name}")
        return self._checked_score(_loss(terms))

    def estimates(self, cell: CellData, groups: Sequence[Positions]) -> list[Estimate]:
        if self.value(cell) is None:
            return [Estimate()] * (1 + len(groups))
        sums = _sums_of(cell)
        return [self._estimate(self._terms(each)) for each in (sums, *(sums[tasks] for tasks in groups))]

    def warnings(self, cell: CellData) -> Iterator[str]:
        if cell.processes and (left_out := int(cell.state.scored.sum() - _sums_of(cell)[:, _TRIALS].sum())):
            yield (
                f"{count(left_out, 'trial')} failed or gave no likelihood, and the metrics of likelihoods leave "
                "them out. `owed show --status failed` says why."
            )

    def task_results(self, cell: CellData) -> list[TaskResult]:
        return [
            msgspec.structs.replace(task, likelihood=LikelihoodSums(logprob, *map(int, counts))) if counts[0] else task
            for task, (logprob, *counts) in zip(task_results(cell.state), _sums_of(cell).tolist(), strict=True)
        ]

    def has_value(self, task: TaskResult) -> bool:
        return task.likelihood is not None and msgspec.structs.astuple(task.likelihood)[_UNITS[self.formula]] > 0

    def overall(self, tasks: Sequence[TaskResult]) -> float:
        return self._checked_score(_loss(self._stored_terms(tasks)))

    def _compare(self, a: Sequence[TaskResult], b: Sequence[TaskResult]) -> Paired:
        of_a, of_b = self._stored_terms(a), self._stored_terms(b)
        before, after = self.overall(a), self.overall(b)
        losses = _resampled_losses(np.hstack([of_a, of_b]))
        error = float((losses[:, 1] - losses[:, 0]).std(ddof=1))
        # The losses are tested, since perplexities are too skewed. The slope between the two scores converts the error.
        change = _loss(of_b) - _loss(of_a)
        error *= (after - before) / change if abs(change) > 1e-9 else self._slope(before)
        of_tasks = np.stack([of_a[:, 0] / of_a[:, 1], of_b[:, 0] / of_b[:, 1]])
        differing = int((~np.isclose(of_tasks[0], of_tasks[1], rtol=1e-9, atol=0)).sum())
        scores = self._scores(losses)
        found = bootstrap_difference(len(a), before, after, scores[:, 1] - scores[:, 0], differing, self.scale, error)
        values = self._scores(of_tasks)
        return Paired(found.counting(values[0], values[1]), [task.id for task in b], values)

    def _estimate(self, terms: Values) -> Estimate:
        if not len(terms) or not (loss := _loss(terms)) <= _LARGEST_LOSS:
            return Estimate()
        found = bootstrap_estimate(loss, _resampled_losses(terms)[:, 0], len(terms), ANY_NUMBER)
        score = self._checked_score(loss)
        if found.ci95 is None or found.error is None:
            return Estimate(score)
        low, high = self._scores(np.array(found.ci95)).tolist()
        return Estimate(score, (min(score, max(low, self.scale.low)), high), found.error * self._slope(score))

    def _terms(self, sums: Values) -> Values:
        """The negative log-likelihood and the number of units, for each task that has any unit."""
        units = sums[:, _UNITS[self.formula]]
        return np.column_stack([-sums[:, _LOGPROB], units])[units > 0]

    def _stored_terms(self, tasks: Sequence[TaskResult]) -> Values:
        return self._terms(np.array([msgspec.structs.astuple(task.likelihood) for task in tasks if task.likelihood]))

    def _scores(self, losses: Values) -> Values:
        return losses / math.log(2) if self.formula == "bits_per_byte" else np.exp(np.minimum(losses, _LARGEST_LOSS))

    def _slope(self, score: float) -> float:
        """How fast the score grows with the loss."""
        return 1 / math.log(2) if self.formula == "bits_per_byte" else score

    def _checked_score(self, loss: float) -> float:
        if not math.isfinite(loss) or (loss > _LARGEST_LOSS and self.formula != "bits_per_byte"):
            advice = ". For text with few spaces, use bits_per_byte" * (self.formula == "word_perplexity")
            raise NoScore(f"{self.name} is exp({loss:,.0f}), which is too large to work with{advice}")
        return float(self._scores(np.array(loss)))


def _loss(terms: Values) -> float:
    return math.fsum(terms[:, 0].tolist()) / float(terms[:, 1].sum())


def _resampled_losses(terms: Values) -> Values:
    """A row for each bootstrap sample of the tasks, with the loss of each pair of columns in `terms`.

    The tasks are sorted first, so their order doesn't matter. NumPy keeps the sequence of `RandomState` unchanged.
    """
    terms, random = terms[np.lexsort(terms.T)], np.random.RandomState(0)
    at_once = max(1, _MOST_DRAWS // len(terms))
    sizes = (min(at_once, _RESAMPLES - done) for done in range(0, _RESAMPLES, at_once))
    draws = (random.randint(len(terms), size=(size, len(terms))) for size in sizes)
    columns = np.ascontiguousarray(terms.T)
    totals = np.vstack([np.column_stack([column[drawn].sum(axis=1) for column in columns]) for drawn in draws])
    losses: Values = totals[:, ::2] / totals[:, 1::2]
    return losses


def _sums_of(cell: CellData) -> Values:
    """For each task, the fields of `LikelihoodSums` over its scored trials. They are read once for all the metrics."""
    if cell not in _cached_sums:
        state, repeats = cell.state, cell.state.cell.repeats
        sums, graded = np.zeros((len(state) // repeats, 4)), np.flatnonzero(state.graded)
        for start in range(0, len(graded), _CHUNK):
            chunk = graded[start : start + _CHUNK]
            payloads = cell.checkpoint.payloads_at(state.answers[chunk])
            for task, payload in zip((chunk // repeats).tolist(), payloads, strict=True):
                reply = read_payload(payload).reply if payload else None
                if right := _right_one(likelihoods_of(reply) if reply else (), cell, task):
                    sums[task] += right.logprob, 1, right.words or 0, right.bytes or 0
        _cached_sums[cell] = sums
    return _cached_sums[cell]


def _right_one(likelihoods: Sequence[Likelihood], cell: CellData, task: int) -> Likelihood | None:
    """The only likelihood, or else that of the option which is the task's first target."""
    if len(likelihoods) == 1:
        return likelihoods[0]
    target = read_rendered(cell.state.cell.benchmark.tasks.rendered[task]).target
    return next((each for each in likelihoods if each.letter == target), None)

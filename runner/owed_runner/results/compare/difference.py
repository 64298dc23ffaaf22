"""Paired tests on two sides' values for the same tasks: the difference, its interval and its p-value.

P-values are passed around as natural logarithms, because they can be too small for a float.
"""

import dataclasses
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, TypeAlias

import numpy as np

from owed_runner.planning.stopping import sequential
from owed_runner.results import distributions
from owed_runner.results.statistics import Z95, Values
from owed_runner.sweep.scale import ROUNDING, SHARE, Scale

Test: TypeAlias = Literal["mcnemar", "paired_t", "bootstrap", "stratified_t", "sequential"]
FEW_DIFFERING = 10
"""With fewer differing tasks than this, their spread says too little for Student's interval."""
_POWER = 0.8
_MIXTURE_TASKS = 25
"""The normal mixture's prior is as narrow as the standard error of this many tasks."""
_LOG_HALF = math.log(0.5)


@dataclass(frozen=True)
class Difference:
    """Side b minus side a, over at least one task. `a` and `b` are the sides' scores."""

    tasks: int
    a: float
    b: float
    only_a: int
    """On how many tasks a did better. `only_b` is the same for b."""
    only_b: int
    error: float
    """The standard error."""
    ci95: tuple[float, float] | None
    test: Test | None
    """None if no test is valid."""
    scale: Scale
    differing: int
    """On how many tasks the sides differ, also where neither can be called better."""
    degrees: float
    """The standard error's degrees of freedom."""
    sequential_log_ps: tuple[float, float] = (0.0, 0.0)
    """If the test is sequential: its one-sided log p-values for b being worse, and for b being better."""

    @property
    def value(self) -> float:
        return self.b - self.a if abs(self.b - self.a) > self._rounding else 0.0

    @property
    def gain(self) -> float:
        """Positive if b is better."""
        return self.scale.sign * self.value

    @property
    def log_smallest_p(self) -> float:
        """The one-sided log p-value if every task that differs had gone the same way.

        No test may report a smaller one.
        """
        return self.differing * _LOG_HALF

    def gains(self, a: Values, b: Values) -> Values:
        """For each task, by how much b is better."""
        return self.scale.sign * _deltas(a, b, self.scale)

    def counting(self, a: Values, b: Values) -> "Difference":
        """A copy whose `only_a` and `only_b` are counted from these values, which have one entry for each task."""
        gains = self.gains(a, b)
        return dataclasses.replace(self, only_a=int((gains < 0).sum()), only_b=int((gains > 0).sum()))

    def log_p(self, direction: int = 0) -> float | None:
        """The log p-value: one-sided for b being worse (-1) or better (1), and two-sided by default."""
        if self.test is None:
            return None
        if not direction:
            return min(0.0, self._log_one_sided(1 if self.gain > 0 else -1) - _LOG_HALF)
        return self._log_one_sided(direction)

    def detectable(self, level: float) -> float:
        """The smallest true difference that a one-sided test at this level finds four times in five."""
        normal, fewest = NormalDist(), math.ceil(math.log2(1 / level))
        needed = _sequential_z(level, self.tasks) if self.test == "sequential" else normal.inv_cdf(1 - level)
        smallest = (needed + normal.inv_cdf(_POWER)) * self.error
        width = self.scale.high - self.scale.low
        # The test can't be significant unless at least `fewest` tasks differ.
        if self.scale.is_bounded and self.test != "bootstrap":
            smallest = max(smallest, width * fewest / self.tasks)
        return min(width, smallest)

    @property
    def _rounding(self) -> float:
        return ROUNDING * self.scale.unit(max(abs(self.a), abs(self.b)))

    def _log_one_sided(self, direction: int) -> float:
        if self.test == "sequential":
            return self.sequential_log_ps[direction > 0]
        if self.test == "mcnemar":
            return distributions.log_binomial_tail(self.only_a if direction > 0 else self.only_b, self.differing)
        # A t-test needs some spread in the differences. Without any, only their common sign is evidence.
        if self.error <= self._rounding / self.tasks:
            return self.log_smallest_p if direction * self.gain > 0 else 0.0
        return max(distributions.log_t_tail(direction * self.gain / self.error, self.degrees), self.log_smallest_p)


def difference(a: Values, b: Values, scale: Scale = SHARE) -> Difference:
    """Compare paired values, by McNemar's exact test if all are at the ends of the range, and else by a paired t-test.

    One task allows neither.
    """
    deltas, width = _deltas(a, b, scale), scale.high - scale.low
    tasks, only_a, only_b = len(deltas), int((scale.sign * deltas < 0).sum()), int((scale.sign * deltas > 0).sum())
    means, differing = (float(a.mean()), float(b.mean())), only_a + only_b
    if tasks < 2:
        return Difference(tasks, *means, only_a, only_b, 0.0, None, None, scale, differing, 0)
    binary = all(bool(((side == scale.low) | (side == scale.high)).all()) for side in (a, b))
    error, centre = float(deltas.std(ddof=1)) / math.sqrt(tasks), float(deltas.mean())
    if (min(only_a, only_b) if binary else differing) < FEW_DIFFERING:
        low, high = _agresti_min_interval(deltas, scale.unit(means[0]))
    else:
        low, high = centre - distributions.t95(tasks - 1) * error, centre + distributions.t95(tasks - 1) * error
    ci95 = max(-width, min(low, centre)), min(width, max(high, centre))
    test: Test = "mcnemar" if binary else "paired_t"
    return Difference(tasks, *means, only_a, only_b, error, ci95, test, scale, differing, tasks - 1)


def bootstrap_difference(
    tasks: int, a: float, b: float, resampled: Values, differing: int, scale: Scale, error: float | None = None
) -> Difference:
    """Compare two scores, given their difference on each bootstrap sample of the paired tasks.

    The p-value comes from the bootstrap's standard error, since counting samples could give none small enough to pass a
    correction for many tests. A caller that gives `error` has found it on a scale with less skew, and gets the
    percentile interval.
    """
    if tasks < 2:
        return Difference(tasks, a, b, 0, 0, 0.0, None, None, scale, differing, 0)
    few_tasks = math.sqrt(tasks / (tasks - 1))
    if error is None:
        error = float(resampled.std(ddof=1)) if differing else 0.0
        half = distributions.t95(tasks - 1) * error * few_tasks
        low, high = b - a - half, b - a + half
    else:
        tail = NormalDist().cdf(-distributions.t95(tasks - 1) * few_tasks)
        low, high = np.quantile(resampled, [tail, 1 - tail]).tolist()
    ci95 = min(low, b - a), max(high, b - a)
    return Difference(tasks, a, b, 0, 0, error * few_tasks, ci95, "bootstrap", scale, differing, tasks - 1)


def as_sequential(found: Difference, values: Values | None = None) -> Difference:
    """The same difference, with a test and an interval that hold for a sample which was stopped for how it looked.

    `values` has a row for each side, if the score is their mean. Where they are bounded, this is the confidence
    sequence of `stop_when`. Any other score gets Robbins's normal mixture, which holds for large samples.
    """
    scale = found.scale
    if found.test is None:
        return found
    if values is not None and values.size and scale.is_bounded:
        width = scale.high - scale.low
        shifted = (1 + _deltas(values[0], values[1], scale) / width) / 2
        low, high = (width * (2 * end - 1) for end in sequential.confidence_sequence(shifted))
        lower, higher = sequential.log_p_above(1 - shifted, 0.5), sequential.log_p_above(shifted, 0.5)
    else:
        # Widen the fixed-sample interval, since it already allows for skew and for few differing tasks.
        below, above = (abs(end - found.value) / Z95 for end in found.ci95 or (found.value, found.value))
        reach, spread = _sequential_z(0.025, found.tasks), found.tasks / _MIXTURE_TASKS
        low, high = found.value - reach * below, found.value + reach * above
        error = below if found.value > 0 else above
        z = found.value / error if error else 0.0
        log_p = _LOG_HALF + (math.log1p(spread) - z**2 * spread / (1 + spread)) / 2
        log_p = min(0.0, max(log_p, found.log_smallest_p))
        lower, higher = (log_p if sign * found.value > 0 else 0.0 for sign in (-1, 1))
    log_ps = (lower, higher) if scale.higher_is_better else (higher, lower)
    return dataclasses.replace(found, test="sequential", ci95=(low, high), sequential_log_ps=log_ps)


def _sequential_z(level: float, tasks: int) -> float:
    """How many standard errors the normal mixture needs for a one-sided p-value of `level`."""
    spread = tasks / _MIXTURE_TASKS
    return math.sqrt((1 + 1 / spread) * max(0.0, math.log1p(spread) - 2 * math.log(2 * level)))


def _deltas(a: Values, b: Values, scale: Scale) -> Values:
    """Each task's b minus a, or 0 where that is only a rounding error."""
    unit = scale.unit(0) if scale.is_bounded else np.maximum(np.abs(a), np.abs(b))
    return np.where(np.abs(b - a) > ROUNDING * unit, b - a, 0.0)


def _agresti_min_interval(deltas: Values, unit: float) -> tuple[float, float]:
    """Agresti and Min's interval.

    A few differing tasks understate the spread, so half a task is added for each outcome.
    """
    tasks, largest = len(deltas) + 2, float(np.abs(deltas).max()) or unit
    centre = float(deltas.sum()) / tasks
    half = Z95 * math.sqrt(((float((deltas**2).sum()) + largest**2) / tasks - centre**2) / tasks)
    return centre - half, centre + half


def holm(log_ps: Sequence[float]) -> list[float]:
    """Adjust log p-values by Holm's method, so that a level bounds the chance of any false finding among them all."""
    adjusted, highest = [0.0] * len(log_ps), -math.inf
    for rank, position in enumerate(sorted(range(len(log_ps)), key=log_ps.__getitem__)):
        adjusted[position] = highest = max(highest, min(0.0, log_ps[position] + math.log(len(log_ps) - rank)))
    return adjusted


def probability(log_p: float | None) -> float | None:
    """A p-value from its logarithm, and never 0.

    One below the smallest float is given as that float, an upper bound.
    """
    return None if log_p is None else max(math.exp(log_p), sys.float_info.min)


def log10(log_p: float | None) -> float | None:
    """Convert a natural logarithm to base 10, the form in which reports give p-values of any size."""
    return None if log_p is None else log_p / math.log(10)

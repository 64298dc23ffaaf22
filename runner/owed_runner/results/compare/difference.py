"""Paired tests on two sides' values for the same tasks: the difference, its interval and its p-value.

P-values are passed around as natural logarithms, because they can be too small for a float.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from owed_runner.results import distributions
from owed_runner.results.statistics import Z95

Values: TypeAlias = NDArray[np.float64]
Test: TypeAlias = Literal["mcnemar", "paired_t"]
ROUNDING = 1e-8
"""Values this close count as equal. It covers the error in a sum of floats, and the rounding of a stored baseline."""
_POWER = 0.8
_FEW_DIFFERING = 10
_LOG_HALF = math.log(0.5)


@dataclass(frozen=True)
class Difference:
    """Side b minus side a, over at least one task. `a` and `b` are the sides' means."""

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

    @property
    def value(self) -> float:
        return self.b - self.a if abs(self.b - self.a) > ROUNDING else 0.0

    @property
    def log_smallest_p(self) -> float:
        """The one-sided log p-value if every task that differs had gone the same way.

        No test may report a smaller one.
        """
        return (self.only_a + self.only_b) * _LOG_HALF

    def log_p(self, direction: int = 0) -> float | None:
        """The log p-value: one-sided for a drop (-1) or a gain (1), and two-sided by default."""
        if self.test is None:
            return None
        if not direction:
            return min(0.0, self._log_one_sided(1 if self.value > 0 else -1) - _LOG_HALF)
        return self._log_one_sided(direction)

    def detectable(self, level: float) -> float:
        """The smallest true difference that a one-sided test at this level finds four times in five."""
        normal, fewest = NormalDist(), math.ceil(math.log2(1 / level))
        return min(1.0, max((normal.inv_cdf(1 - level) + normal.inv_cdf(_POWER)) * self.error, fewest / self.tasks))

    def _log_one_sided(self, direction: int) -> float:
        # A t-test needs some spread in the differences. Without any, only their signs are evidence.
        if self.test == "mcnemar" or self.error <= ROUNDING / self.tasks:
            return distributions.log_binomial_tail(
                self.only_a if direction > 0 else self.only_b, self.only_a + self.only_b
            )
        return max(distributions.log_t_tail(direction * self.value / self.error, self.tasks - 1), self.log_smallest_p)


def difference(a: Values, b: Values) -> Difference:
    """Compare paired values, by McNemar's exact test if all are 0 or 1, and else by a paired t-test.

    One task allows neither.
    """
    deltas = np.where(np.abs(b - a) > ROUNDING, b - a, 0.0)
    tasks, only_a, only_b = len(deltas), int((deltas < 0).sum()), int((deltas > 0).sum())
    means = float(a.mean()), float(b.mean())
    if tasks < 2:
        return Difference(tasks, *means, only_a, only_b, 0.0, None, None)
    binary = bool(((a == 0) | (a == 1)).all() and ((b == 0) | (b == 1)).all())
    error, centre = float(deltas.std(ddof=1)) / math.sqrt(tasks), float(deltas.mean())
    if (min(only_a, only_b) if binary else only_a + only_b) < _FEW_DIFFERING:
        low, high = _agresti_min_interval(deltas)
    else:
        low, high = centre - distributions.t95(tasks - 1) * error, centre + distributions.t95(tasks - 1) * error
    ci95 = max(-1.0, min(low, centre)), min(1.0, max(high, centre))
    return Difference(tasks, *means, only_a, only_b, error, ci95, "mcnemar" if binary else "paired_t")


def _agresti_min_interval(deltas: Values) -> tuple[float, float]:
    """Agresti and Min's interval.

    A few differing tasks understate the spread, so half a task is added for each outcome.
    """
    tasks, largest = len(deltas) + 2, float(np.abs(deltas).max()) or 1.0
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

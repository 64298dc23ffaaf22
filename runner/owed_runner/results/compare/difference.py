"""The difference between two sides' values for the same tasks, and how sure it is."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from owed_runner.results.compare import tails
from owed_runner.results.statistics import Z95

Values: TypeAlias = NDArray[np.float64]
Test: TypeAlias = Literal["mcnemar", "paired_t"]
ROUNDING = 1e-8
"""Values this close are equal: sums of floats differ by less, and so does a baseline from what it was saved from."""
_POWER = 0.8
_FEW = 10
_LOG_HALF = math.log(0.5)


@dataclass(frozen=True)
class Difference:
    """Of b minus a, over at least one task."""

    tasks: int
    a: float
    b: float
    only_a: int
    only_b: int
    error: float
    """The standard error."""
    ci95: tuple[float, float] | None
    test: Test | None
    """None where there is no valid one."""

    @property
    def value(self) -> float:
        return self.b - self.a if abs(self.b - self.a) > ROUNDING else 0.0

    @property
    def log_least_p(self) -> float:
        """The one-sided p-value if every task that differs went the same way. No test can claim less."""
        return (self.only_a + self.only_b) * _LOG_HALF

    def log_p(self, direction: int = 0) -> float | None:
        """One-sided for a drop (-1) or a gain (1), and else two-sided."""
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
        if (
            self.test == "mcnemar" or self.error <= ROUNDING / self.tasks
        ):  # With no spread, only the signs are evidence.
            return tails.log_binomial_tail(self.only_a if direction > 0 else self.only_b, self.only_a + self.only_b)
        return max(tails.log_t_tail(direction * self.value / self.error, self.tasks - 1), self.log_least_p)


def difference(a: Values, b: Values) -> Difference:
    """Exact McNemar where every value is 0 or 1, and else a paired t-test. One task allows neither."""
    steps = np.where(np.abs(b - a) > ROUNDING, b - a, 0.0)
    tasks, only_a, only_b = len(steps), int((steps < 0).sum()), int((steps > 0).sum())
    means = float(a.mean()), float(b.mean())
    if tasks < 2:
        return Difference(tasks, *means, only_a, only_b, 0.0, None, None)
    binary = bool(((a == 0) | (a == 1)).all() and ((b == 0) | (b == 1)).all())
    error, centre = float(steps.std(ddof=1)) / math.sqrt(tasks), float(steps.mean())
    if (min(only_a, only_b) if binary else only_a + only_b) < _FEW:
        low, high = _padded_interval(steps)
    else:
        low, high = centre - tails.t95(tasks - 1) * error, centre + tails.t95(tasks - 1) * error
    ci95 = max(-1.0, min(low, centre)), min(1.0, max(high, centre))
    return Difference(tasks, *means, only_a, only_b, error, ci95, "mcnemar" if binary else "paired_t")


def _padded_interval(steps: Values) -> tuple[float, float]:
    """Agresti and Min's: few differing tasks understate the spread, so half a task is added for each outcome."""
    tasks, largest = len(steps) + 2, float(np.abs(steps).max()) or 1.0
    centre = float(steps.sum()) / tasks
    half = Z95 * math.sqrt(((float((steps**2).sum()) + largest**2) / tasks - centre**2) / tasks)
    return centre - half, centre + half


def holm(log_ps: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them all is at most the level that they are held to."""
    adjusted, highest = [0.0] * len(log_ps), -math.inf
    for rank, position in enumerate(sorted(range(len(log_ps)), key=log_ps.__getitem__)):
        adjusted[position] = highest = max(highest, min(0.0, log_ps[position] + math.log(len(log_ps) - rank)))
    return adjusted


def probability(log_p: float | None) -> float | None:
    """Never 0. Below the range of a float it is that range's end, an upper bound, and `log10` has the value."""
    return None if log_p is None else max(math.exp(log_p), sys.float_info.min)


def log10(log_p: float | None) -> float | None:
    return None if log_p is None else log_p / math.log(10)

"""Intervals and tests for the mean of values from 0 to 1, in a sample whose size depends on those values.

A confidence sequence holds however often it is looked at. This one bets against each possible mean, with a mixture of
fixed stakes (Waudby-Smith and Ramdas, 2024, "Estimating means of bounded random variables by betting"). If that mean is
the true one, the bettor's wealth ever reaches 1/p with a chance of at most p, so the wealth measures evidence.

A rule that stops at a given width hardly depends on the mean, and can do with a narrower, fixed-sample interval.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[np.float64]
Sizes: TypeAlias = NDArray[np.int64]

Z95 = 1.959963984540054
"""The half-width of the normal distribution's two-sided 95% interval, in standard deviations."""
LOG_ENOUGH = math.log(40)
"""The evidence that rules a mean out on one side, at a level of 2.5%."""
_STAKES = np.array([0.97, *(0.8 * 0.6**step for step in range(11))])
"""The shares of its wealth that each bettor stakes.

Large stakes find a clear gap quickly, and small stakes find a faint one.
"""
_BISECTIONS = 40
_ADDED = Z95**2
"""Agresti and Coull add this many values to a sample, half of them at each end of the range."""


def log_evidence_above(values: Values, mean: float, sizes: Sizes) -> Values:
    """For the first values, at each of these sample sizes: the log of the evidence that their mean is above `mean`."""
    wealth = [np.cumsum(_log_gains(values, mean, stake))[sizes - 1] for stake in _STAKES]
    mixed: Values = np.logaddexp.reduce(wealth) - math.log(len(_STAKES))
    return mixed


def log_p_above(values: Values, mean: float) -> float:
    """The log of a one-sided p-value that is valid wherever the sample was stopped."""
    return min(0.0, -_log_evidence(*np.unique(values, return_counts=True), mean))


def confidence_sequence(values: Values) -> tuple[float, float]:
    """The means that these values don't rule out: a 95% interval that is valid wherever the sample was stopped."""
    return _lowest_mean(values), 1 - _lowest_mean(1 - values)


def fixed_width_intervals(values: Values, sizes: Sizes) -> tuple[Values, Values]:
    """The low and the high ends of a 95% interval for the first values, at each of these sample sizes.

    It is Agresti and Coull's, with a continuity correction. The values that it adds keep it wide for a sample that has
    shown no spread yet.
    """
    centre, squares = _centre_and_squares(values, sizes)
    half = _half_width(squares, sizes)
    return np.maximum(centre - half, 0), np.minimum(centre + half, 1)


def narrowest_margins(values: Values, sizes: Sizes) -> Values:
    """A lower bound on the half-width of `fixed_width_intervals` at these larger sizes, for any further values."""
    _, squares = _centre_and_squares(values, np.array([len(values)]))
    return _half_width(squares, sizes)


def widest_margins(sizes: Sizes) -> Values:
    """An upper bound on how far `fixed_width_intervals` reaches from the sample's mean, at each of these sizes."""
    margins: Values = np.sqrt((_ADDED / sizes) ** 2 + _ADDED / (sizes + _ADDED)) / 2 + 0.5 / sizes
    return margins


def _centre_and_squares(values: Values, sizes: Sizes) -> tuple[Values, Values]:
    """The mean and the sum of squared deviations at each size, with the added values."""
    sums, squares = (np.append(0.0, np.cumsum(each))[sizes] + _ADDED / 2 for each in (values, values**2))
    centre = sums / (sizes + _ADDED)
    return centre, squares - sums * centre


def _half_width(squares: Values, sizes: Sizes) -> Values:
    half: Values = Z95 * np.sqrt(squares) / (sizes + _ADDED) + 0.5 / sizes
    return half


def _log_gains(values: Values, mean: float, stake: float) -> Values:
    return np.log1p(stake * (values / mean - 1))


def _log_evidence(distinct: Values, counts: Sizes, mean: float) -> float:
    wealth = [counts @ _log_gains(distinct, mean, stake) for stake in _STAKES]
    return float(np.logaddexp.reduce(wealth)) - math.log(len(_STAKES))


def _lowest_mean(values: Values) -> float:
    """The lowest mean that the values don't rule out, by bisection.

    The evidence against a mean falls as that mean rises, and there is none against the sample's own.
    """
    distinct, counts = np.unique(values, return_counts=True)
    low, high = 0.0, float(values.mean())
    for _ in range(_BISECTIONS if high else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if _log_evidence(distinct, counts, middle) >= LOG_ENOUGH else (low, middle)
    return low

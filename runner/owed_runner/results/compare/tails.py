"""Tails of the binomial and Student's t, as natural logarithms: a p-value can be too small for a float."""

import functools
import math

_TINY = 1e-300


def log_coin_tail(most: int, tosses: int) -> float:
    """The chance of at most this many heads."""
    return 0.0 if most >= tosses else _log_beta(tosses - most, most + 1, 0.5, 0.5)


def log_t_tail(t: float, freedom: int) -> float:
    """The chance of a value above `t`."""
    if t < 0:
        return math.log1p(-math.exp(log_t_tail(-t, freedom)))
    whole = freedom + t * t
    return (
        -math.inf if math.isinf(whole) else math.log(0.5) + _log_beta(freedom / 2, 0.5, freedom / whole, t * t / whole)
    )


@functools.cache
def t95(freedom: int) -> float:
    """The half-width of a two-sided 95% interval, in standard errors."""
    low, high = 1.9, 13.0
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if log_t_tail(middle, freedom) > math.log(0.025) else (low, middle)
    return high


def _log_beta(a: float, b: float, x: float, rest: float) -> float:
    """The regularised incomplete beta function. `rest` is `1 - x`, without the rounding of that subtraction."""
    if x <= 0 or rest <= 0:
        return -math.inf if x <= 0 else 0.0
    front = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log(rest)
    if x <= (a + 1) / (a + b + 2):
        return front - math.log(a * _fraction(a, b, x))
    return math.log1p(-math.exp(front) / (b * _fraction(b, a, rest)))


def _fraction(a: float, b: float, x: float) -> float:
    """Its continued fraction, 1 + d1 / (1 + d2 / (1 + …)), by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 100_000):
        m = step // 2
        term = (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) * x / ((a + step - 1) * (a + step))
        upper, lower = (1 + term / upper) or _TINY, 1 / ((1 + term * lower) or _TINY)
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return value

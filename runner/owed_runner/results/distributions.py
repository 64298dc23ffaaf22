"""Tails and quantiles of the binomial and Student's t distributions, from SciPy.

A tail is given as its natural logarithm, because a p-value over thousands of tasks can be too small for a float.
SciPy is slow to import, so each function imports it when it is called.
"""

import math

_SMALLEST_TAIL = 1e-200
"""Below this, a tail is integrated in log space. SciPy's own tails, and `logsf` too, underflow near 1e-308."""


def log_binomial_tail(heads: int, tosses: int) -> float:
    """The log probability that a fair coin gives at most this many heads."""
    from scipy import special  # type: ignore[import-untyped]

    if heads >= tosses:
        return 0.0
    if 2 * heads >= tosses:  # The probability is near 1, and its complement is the more precise.
        return math.log1p(-math.exp(log_binomial_tail(tosses - heads - 1, tosses)))
    a, b = tosses - heads, heads + 1
    tail = special.betainc(a, b, 0.5)
    return math.log(tail) if tail > _SMALLEST_TAIL else _log_betainc(a, b, 0.5)


def log_t_tail(t: float, degrees: float) -> float:
    """The log probability that Student's t, with these degrees of freedom, is above `t`."""
    from scipy import special

    if t < 0:
        return math.log1p(-math.exp(log_t_tail(-t, degrees)))
    if (tail := special.stdtr(degrees, -t)) > _SMALLEST_TAIL:
        return math.log(tail)
    return math.log(0.5) + _log_betainc(degrees / 2, 0.5, degrees / (degrees + t * t))


def t95(degrees: float) -> float:
    """The half-width of Student's two-sided 95% interval, in standard errors."""
    from scipy import special

    return float(special.stdtrit(degrees, 0.975))


def _log_betainc(a: float, b: float, x: float) -> float:
    """The logarithm of `scipy.special.betainc`, found by integrating the beta density in log space."""
    from scipy import integrate, special

    def log_density(u: float) -> object:
        return special.xlogy(a - 1, u) + special.xlog1py(b - 1, -u)

    return float(integrate.tanhsinh(log_density, 0, x, log=True).integral - special.betaln(a, b))

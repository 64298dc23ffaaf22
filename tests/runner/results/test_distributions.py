"""The tails against exact integer arithmetic and mpmath, also where they are far below the smallest float."""

import math

import mpmath
import pytest

from owed_runner.results.distributions import log_binomial_tail, log_t_tail, t95


def exact_log_binomial_tail(heads, tosses):
    return math.log(sum(math.comb(tosses, k) for k in range(heads + 1))) - tosses * math.log(2)


def exact_log_t_tail(t, degrees):
    with mpmath.workdps(60):
        x = degrees / (degrees + mpmath.mpf(t) ** 2)
        beyond = mpmath.betainc(degrees / 2, 0.5, 0, x, regularized=True) / 2
        return float(mpmath.log(beyond if t > 0 else 1 - beyond))


@pytest.mark.parametrize(
    ("heads", "tosses"),
    [(0, 0), (0, 1), (3, 7), (4, 7), (7, 7), (0, 664), (0, 665), (1, 1080), (0, 5000), (1200, 5000), (3, 10**6)],
)
def test_a_binomial_tail_is_exact(heads, tosses):
    assert log_binomial_tail(heads, tosses) == pytest.approx(exact_log_binomial_tail(heads, tosses), abs=1e-8)


@pytest.mark.parametrize(
    ("t", "degrees"),
    [(0, 5), (2, 1), (-2, 30), (30, 10_000), (32, 10_000), (39.5, 10_000), (200, 10_000), (1e9, 50), (1e6, 10**5)],
)
def test_a_t_tail_agrees_with_mpmath(t, degrees):
    assert log_t_tail(t, degrees) == pytest.approx(exact_log_t_tail(t, degrees), abs=1e-8)


def test_a_tail_that_is_nearly_1_keeps_its_distance_from_1():
    assert log_binomial_tail(99, 100) == pytest.approx(-(2.0**-100), abs=0, rel=1e-9)
    assert log_t_tail(-12, 200) == pytest.approx(exact_log_t_tail(-12, 200), abs=0, rel=1e-9)


@pytest.mark.parametrize("degrees", [1, 4, 30, 10_000])
def test_the_95_percent_interval_leaves_2_5_percent_on_each_side(degrees):
    assert math.exp(exact_log_t_tail(t95(degrees), degrees)) == pytest.approx(0.025)

import itertools

import numpy as np
import pytest

from owed_runner.results import statistics


@pytest.mark.parametrize(("passed", "bounds"), [(286, (0.1954, 0.2399)), (458, (0.3220, 0.3733)), (0, (0, 0.0029))])
def test_single_trials_get_wilsons_interval(passed, bounds):
    interval = statistics.interval(np.ones(1319, int), (np.arange(1319) < passed).astype(int))

    assert interval == pytest.approx(bounds, abs=5e-5)


def test_identical_repeats_do_not_narrow_the_interval():
    passed = (np.arange(100) < 30).astype(int)

    assert statistics.interval(np.full(100, 8), 8 * passed) == pytest.approx(statistics.wilson(0.3, 100))


@pytest.mark.parametrize("spread", [0.3, 2, 20])
def test_intervals_over_repeats_cover_the_truth(spread):
    random, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        low, high = statistics.interval(np.full(60, 4), random.binomial(4, random.beta(spread, 2 * spread, 60)))
        covered += low <= 1 / 3 <= high

    assert 0.93 <= covered / 2000 <= 0.98


def test_pass_at_and_pass_all_agree_with_enumeration():
    tasks = [[1, 0, 0, 0], [1, 1, 0, 1], [0, 0, 0, 0], [1, 1]]
    scored, passed = np.array([len(task) for task in tasks]), np.array([sum(task) for task in tasks])

    for function, rule in ((statistics.pass_at, any), (statistics.pass_all, all)):
        rates = function(scored, passed, 5)
        assert rates.pop("5") is None
        for k, rate in rates.items():
            shares = [np.mean(list(map(rule, itertools.combinations(t, int(k))))) for t in tasks if len(t) >= int(k)]
            assert rate == pytest.approx(np.mean(shares))

import itertools
from statistics import multimode

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from owed_runner.results import statistics
from support.endpoint import refused, said
from support.local import run_here


@pytest.mark.parametrize(("passed", "bounds"), [(286, (0.1954, 0.2399)), (458, (0.3220, 0.3733)), (0, (0, 0.0029))])
def test_single_trials_get_wilsons_interval(passed, bounds):
    interval = statistics.interval(np.ones(1319, int), (np.arange(1319) < passed).astype(int))

    assert interval == pytest.approx(bounds, abs=5e-5)


def test_identical_repeats_do_not_narrow_the_interval():
    passed = (np.arange(100) < 30).astype(int)

    assert statistics.interval(np.full(100, 8), 8 * passed) == pytest.approx(statistics.wilson(0.3, 100))


def test_few_tasks_with_repeats_widen_the_interval_by_students_t():
    # The variance is that of 0.25 / (0.02 / 3 / 2) = 75 independent trials, and t is 4.3027 at two degrees of freedom.
    interval = statistics.interval(np.full(3, 100), np.array([40, 50, 60]))

    assert interval == pytest.approx(statistics.wilson(0.5, 75 * (1.959964 / 4.302653) ** 2))


@pytest.mark.parametrize("spread", [0.1, 2, 200])
@pytest.mark.parametrize(("tasks", "repeats"), [(30, 16), (60, 4), (200, 1), (200, 8)])
def test_intervals_over_repeats_cover_the_truth(spread, tasks, repeats):
    random, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        passed = random.binomial(repeats, random.beta(spread, 2 * spread, tasks))
        low, high = statistics.interval(np.full(tasks, repeats), passed)
        covered += low <= 1 / 3 <= high

    assert 0.93 <= covered / 2000 <= 0.98


@given(st.lists(st.lists(st.booleans(), max_size=6), min_size=1, max_size=5))
def test_pass_at_and_pass_all_agree_with_enumeration(tasks):
    scored, passed = np.array([len(task) for task in tasks]), np.array([sum(task) for task in tasks])

    for function, rule in ((statistics.pass_at, any), (statistics.pass_all, all)):
        rates = function(scored, passed, 6)
        assert list(rates) == list("123456")
        for k, rate in rates.items():
            shares = [np.mean(list(map(rule, itertools.combinations(t, int(k))))) for t in tasks if len(t) >= int(k)]
            assert rate == (pytest.approx(np.mean(shares)) if shares else None)


@given(st.lists(st.lists(st.integers(-1, 3), min_size=5, max_size=5), min_size=1, max_size=5))
def test_majority_agrees_with_counting(tasks):
    winners = [multimode(answer for answer in task if answer >= 0) for task in tasks]
    expected = np.mean([1 / len(tied) if 2 in tied else 0 for tied in winners])

    assert statistics.majority(np.array(tasks), np.array(tasks) == 2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("replies", "majority"),
    [
        (["1,000", "1000.0", "$1000", "7", "7"], 1),
        (["1000", "1000", "7", "7.0", "It is 7."], 0),
        (["1000", "No idea.", "No idea.", "No idea.", "No idea."], 1),
        (["1000", "1000", "7", "7", "8"], 0.5),
        (["No idea."] * 5, 0),
        (["1000", "1000", "7", 400, 400], 1),
        (["1000", "1000", "1000", "1000", 500], None),
    ],
)
def test_a_majority_vote_counts_equal_answers_together(project, endpoint, replies, majority):
    def answer(request):
        reply = replies[request["seed"]]
        return said(reply) if isinstance(reply, str) else refused(reply, "maximum context length is exceeded")

    endpoint.answer = answer
    project.rows = [{"uid": 1, "question": "?", "answer": "1000"}]
    project.models["m"]["max_infra_retries"] = 0
    project.benchmark.update(repeats=5, sampling={"seed": 0})

    cell = run_here(project).cells[0]

    assert cell.majority == majority
    assert (cell.pass_at["5"] is None) == (majority is None)

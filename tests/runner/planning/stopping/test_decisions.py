"""The statistics of `stop_when`, in seeded simulations that draw from a whole benchmark without replacement."""

import json
from collections import Counter

import numpy as np
import pytest

from owed_runner.planning.stopping import sequential
from owed_runner.planning.stopping.decisions import DiffersFrom, WithinMargin, looks
from support.servers import shared_data


def passes(rate, tasks=6000):
    return (np.arange(tasks) < rate * tasks).astype(float)


POPULATIONS = {
    **{f"rate {rate}": passes(rate) for rate in (0.002, 0.02, 0.1, 0.5, 0.9, 0.995)},
    "ratings with a rare low one": np.where(passes(0.02), 0.0, 0.9),
    "means of four repeats": np.random.default_rng(0).binomial(4, np.random.default_rng(1).beta(0.3, 1, 6000)) / 4,
}


def shuffles(values, times, first=None):
    random = np.random.default_rng(0)
    return (values[random.choice(len(values), first or len(values), replace=False)] for _ in range(times))


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("margin", [0.02, 0.05])
def test_the_interval_at_a_margins_stop_covers_the_whole_score(name, margin):
    whole, covered = POPULATIONS[name], 0
    test = WithinMargin(len(whole), margin)
    for values in shuffles(whole, 500, test.decide(whole[:0]).most):
        decision = test.decide(values)
        (low,), (high,) = sequential.fixed_width_intervals(values, np.array([decision.most]))
        score = values[: decision.most].mean()
        assert (decision.outcome, score - margin <= low, high <= score + margin) == ("within_margin", True, True)
        covered += low <= whole.mean() <= high

    assert covered >= 0.94 * 500


@pytest.mark.parametrize("name", ["rate 0.02", "rate 0.5", "means of four repeats"])
def test_the_bounds_of_an_open_question_hold_its_stop(name):
    test = WithinMargin(6000, 0.03)
    for values in shuffles(POPULATIONS[name], 5):
        stop = test.decide(values).most
        for size in range(0, stop, 37):
            found = test.decide(values[:size])
            assert (found.outcome, size < found.least <= stop <= found.most) == (None, True)


def test_two_points_take_under_2500_of_14042_tasks():
    assert WithinMargin(14042, 0.02).decide(np.zeros(0)).most == 2475


@pytest.mark.parametrize(("rate", "disagreeing"), [(0.5, 0.4), (0.5, 0.05), (0.01, 0.02), (0.99, 0.02)])
def test_equal_models_are_seldom_called_different_and_each_score_is_covered(rate, disagreeing):
    a = passes(rate, 2000)
    b, outcomes, covered = np.roll(a, int(disagreeing * 1000)), Counter(), 0
    for pair in shuffles(np.stack([a, b], axis=1), 300):
        decision = DiffersFrom(2000, 0.04).decide((1 + pair[:, 1] - pair[:, 0]) / 2)
        low, high = sequential.confidence_sequence(pair[: decision.most, 0])
        outcomes[decision.outcome] += 1
        covered += low <= a.mean() <= high

    assert outcomes["better"] + outcomes["worse"] <= 0.05 * 300
    assert covered >= 0.94 * 300


def test_models_that_differ_by_more_than_the_margin_are_seldom_called_equal():
    differences = np.concatenate([np.ones(100), -np.ones(38), np.zeros(1862)])

    outcomes = Counter(DiffersFrom(2000, 0.03).decide((1 + each) / 2).outcome for each in shuffles(differences, 200))

    assert outcomes["equal"] <= 0.025 * 200


def test_the_published_gsm8k_models_are_told_apart_in_under_250_tasks():
    rows = map(json.loads, (shared_data("gsm8k") / "replay.jsonl").read_text().splitlines())
    right = {}
    for row in rows:
        right.setdefault(row["question"], {})[row["model"]] = row["is_correct"]
    values = np.array([(1 + each["175b_finetuning"] - each["6b_finetuning"]) / 2 for each in right.values()])

    decisions = [DiffersFrom(1319, 0.01).decide(each) for each in shuffles(values, 100)]

    assert {each.outcome for each in decisions} == {"better"}
    assert np.median([each.most for each in decisions]) <= 250


def test_a_decision_depends_on_no_value_after_it():
    values = np.append(np.tile([1.0, 0.5, 0.5], 40), np.zeros(880))

    assert DiffersFrom(1000, None).decide(values) == DiffersFrom(1000, None).decide(values[:50])


def test_the_last_task_is_no_look():
    assert (looks(50).tolist(), looks(100).tolist(), len(looks(10**6)) < 1000) == ([], [50, 75], True)

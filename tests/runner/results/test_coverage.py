"""How often the intervals of means, suites and bootstrapped metrics hold the truth, in seeded simulations of 200 tasks.

docs/scores.md has the figures, which `pytest -s` prints.
"""

import math

import numpy as np
import pytest

from owed_runner.planning.suites import MemberScore, load_suite
from owed_runner.plugins.api import Trial
from owed_runner.plugins.resampling import Resampling, resampled
from owed_runner.results.compare.difference import bootstrap_difference, difference
from owed_runner.results.measures.likelihood import LikelihoodMeasure
from owed_runner.results.statistics import bootstrap_estimate, interval, mean_estimate
from owed_runner.results.suites import suite_difference, suite_estimate
from owed_runner.sweep.scale import ANY_NUMBER, SHARE, Scale
from owed_runner.sweep.suite_section import SuiteSection

TASKS = 200
RATING, DISTANCE = Scale((1.0, 10.0)), Scale((0.0, None), higher_is_better=False)


def check_coverage(name, truth, simulate, runs=2000):
    random = np.random.default_rng(0)
    covered = np.mean([low <= truth <= high for low, high in (simulate(random).ci95 for _ in range(runs))])
    print(f"{name}: {covered:.1%} of {runs:,}")
    assert 0.93 <= covered <= 0.98


MEANS = {
    "ratings from 1 to 10": (RATING, 7.3, lambda r: 1.0 + r.binomial(9, 0.7, (TASKS, 1))),
    "F1, piled at both ends": (SHARE, 0.4, lambda r: r.beta(0.2, 0.3, (TASKS, 1))),
    "scores near 0": (SHARE, 0.3 / 5.3, lambda r: r.beta(0.3, 5, (TASKS, 1))),
    "95% zeros": (SHARE, 0.025, lambda r: (r.random((TASKS, 1)) < 0.05) * r.random((TASKS, 1))),
    "log-normal distances": (DISTANCE, math.exp(0.5), lambda r: r.lognormal(0, 1, (TASKS, 1))),
    "4 correlated repeats": (RATING, 7.0, lambda r: 1.0 + r.binomial(9, r.beta(2, 1, (TASKS, 1)), (TASKS, 4))),
}


@pytest.mark.parametrize("name", MEANS)
def test_a_means_interval_covers_the_truth(name):
    scale, truth, draw = MEANS[name]
    check_coverage(name, truth, lambda random: mean_estimate(draw(random), scale))


def test_scores_at_the_two_ends_get_the_pass_rates_interval_and_equal_scores_no_certainty():
    passed = np.random.default_rng(0).random((50, 3)) < 0.8
    wilson = interval(np.full(50, 3), passed.sum(axis=1))

    assert mean_estimate(passed * 1.0, SHARE).ci95 == wilson
    assert mean_estimate(1 + 9.0 * passed, RATING).ci95 == pytest.approx([1 + 9 * end for end in wilson])
    low, high = mean_estimate(np.full((10, 1), 7.0), RATING).ci95
    assert low < 6 < 7.5 < high


def suite_of(weights, scales, rescale=False):
    names = [str(number) for number in range(len(weights))]
    scores = {name: MemberScore("s", [scale], False) for name, scale in zip(names, scales, strict=True)}
    return load_suite("s", SuiteSection(benchmarks=names, weights=weights, rescale=rescale), scores)


SUITES = {
    "3 pass rates of 200 tasks, weighted": ([200] * 3, [0.3, 0.6, 0.95], [1, 2, 3]),
    "pass rates of 20, 60 and 120 tasks": ([20, 60, 120], [0.8, 0.5, 0.1], [1, 1, 1]),
    "10 pass rates of 20 tasks": ([20] * 10, np.linspace(0.2, 0.8, 10), [1] * 10),
}


@pytest.mark.parametrize("name", SUITES)
def test_a_suites_interval_covers_the_truth(name):
    sizes, rates, weights = SUITES[name]
    suite = suite_of(weights, [SHARE] * len(sizes))

    def simulate(random):
        own = [mean_estimate(1.0 * (random.random((n, 1)) < p), SHARE) for n, p in zip(sizes, rates, strict=True)]
        return suite_estimate(
            suite, dict(zip(suite.terms, own, strict=True)), dict(zip(suite.terms, sizes, strict=True))
        )

    check_coverage(name, np.average(rates, weights=weights), simulate, 1000)


def test_a_rescaled_suites_interval_covers_the_truth():
    errors = Scale((0.0, 100.0), higher_is_better=False)
    suite = suite_of([1, 1], [RATING, errors], rescale=True)

    def simulate(random):
        ratings, rates = 1.0 + random.binomial(9, 0.7, (100, 1)), 100 * random.beta(0.5, 4.5, (100, 1))
        members = {"0": mean_estimate(ratings, RATING), "1": mean_estimate(rates, errors)}
        return suite_estimate(suite, members, {"0": 100, "1": 100})

    check_coverage("a rating and an error rate, rescaled", (0.7 + 0.9) / 2, simulate, 1000)


@pytest.fixture(scope="module")
def draws():
    """How often each task is in each of the samples that a user's metric is given."""
    request = Resampling([[Trial("", task={"at": at}, id=at)] for at in range(TASKS)], 400)
    samples = resampled(request, lambda trials: [trial.task["at"] for trial in trials], lambda _: False)
    return np.array([np.bincount(sample, minlength=TASKS) for sample in samples], float)


def corpus_f1(random, draws):
    truth, said = random.random(TASKS) < 0.3, random.random(TASKS) < 0.8
    said = np.where(said, truth, ~truth)
    return 2 * (draws @ (truth & said)) / (draws @ truth + draws @ said)


def error_rate(random, draws, rate=0.1):
    words = np.ceil(random.lognormal(3, 0.8, TASKS))
    return draws @ (words * random.beta(0.5, 0.5 / rate - 0.5, TASKS)) / (draws @ words)


@pytest.mark.parametrize(("metric", "truth"), [(corpus_f1, 0.48 / 0.68), (error_rate, 0.1)])
def test_a_users_metrics_interval_covers_the_truth(draws, metric, truth):
    def simulate(random):
        value, *rest = metric(random, draws)
        return bootstrap_estimate(value, np.array(rest), TASKS, ANY_NUMBER)

    check_coverage(metric.__name__, truth, simulate, 1000)


def test_perplexitys_interval_covers_the_truth():
    measure = LikelihoodMeasure("ppl", Scale((1.0, None), False), "word_perplexity")

    def simulate(random):
        words = np.ceil(random.lognormal(5, 0.8, TASKS))
        return measure._estimate(np.column_stack([words * random.gamma(4, 0.75, TASKS), words]))

    check_coverage("word perplexity", math.exp(3), simulate, 1000)


def test_the_bootstrap_and_the_stratified_test_find_an_unchanged_model_different_about_5_percent_of_the_time(draws):
    random, suite = np.random.default_rng(0), suite_of([1, 2, 3], [SHARE] * 3)

    def of_metric():
        a, b = error_rate(random, draws), error_rate(random, draws)
        return bootstrap_difference(TASKS, a[0], b[0], (b - a)[1:], TASKS, ANY_NUMBER)

    def of_suite():
        sides = [1.0 * (random.random((2, size)) < random.random(size)) for size in (20, 60, 120)]
        return suite_difference(suite, {str(at): difference(*each) for at, each in enumerate(sides)})

    for simulate in (of_metric, of_suite):
        alarms = np.mean([simulate().log_p() <= math.log(0.05) for _ in range(1000)])
        print(f"false alarms {simulate.__name__}: {alarms:.1%}")
        assert 0.03 <= alarms <= 0.07

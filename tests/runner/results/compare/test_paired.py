"""The paired tests against SciPy's, and the gate's error rates in simulation."""

import math
import sys
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from owed_runner.checkpoint.attempts import CheckEntry
from owed_runner.display.document import p_text
from owed_runner.gate.baselines import Baseline, Baselines
from owed_runner.gate.cells import CellResults
from owed_runner.gate.decision import decide_gate
from owed_runner.gate.result import Rules
from owed_runner.gate.significance import Evidence, HolmFamily
from owed_runner.results.compare.difference import difference, holm, log10, probability
from owed_runner.results.compare.identity import Identity
from owed_runner.results.compare.pairing import TaskResult


def flips(only_a, only_b, same=10):
    return difference(np.repeat([1.0, 0, 1], [only_a, only_b, same]), np.repeat([0.0, 1, 1], [only_a, only_b, same]))


@pytest.mark.parametrize(
    ("only_a", "only_b"), [(0, 1), (5, 0), (3, 3), (3, 4), (88, 260), (499, 501), (70_000, 69_000)]
)
def test_mcnemar_is_the_exact_binomial_test(only_a, only_b):
    found = flips(only_a, only_b)

    for direction, alternative in ((0, "two-sided"), (-1, "less"), (1, "greater")):
        expected = stats.binomtest(only_b, only_a + only_b, alternative=alternative).pvalue
        assert probability(found.log_p(direction)) == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize("tasks", [12, 200, 20_000])
def test_partial_scores_get_the_paired_t_test_and_its_interval(tasks):
    random = np.random.default_rng(tasks)
    a, b = random.uniform(0, 0.9, tasks), random.uniform(0.05, 0.9, tasks)

    found, expected = difference(a, b), stats.ttest_rel(b, a)

    assert probability(found.log_p()) == pytest.approx(expected.pvalue, rel=1e-8, abs=0)
    assert probability(found.log_p(-1)) == pytest.approx(stats.ttest_rel(b, a, alternative="less").pvalue)
    assert found.ci95 == pytest.approx(tuple(expected.confidence_interval()))


def test_a_p_value_below_the_range_of_a_float_is_still_told():
    log_p = flips(5000, 2).log_p()

    exact = Fraction(2 * sum(math.comb(5002, k) for k in range(3)), 2**5002)
    assert log10(log_p) == pytest.approx(math.log10(exact.numerator) - math.log10(exact.denominator))
    assert 0 < probability(log_p) < 1e-300
    assert p_text(log10(log_p)) == "4.43e-1499"


def test_5000_pairs_that_all_go_one_way_print_their_p_value():
    log_p = flips(5000, 0).log_p()

    assert p_text(log10(log_p)) == "1.42e-1505"  # 2 / 2**5000
    assert probability(log_p) == sys.float_info.min


def test_differences_with_no_spread_claim_only_what_their_signs_show():
    assert probability(difference(np.ones(6), np.full(6, 0.5)).log_p()) == pytest.approx(2 / 64)
    assert probability(difference(np.ones(3), np.array([0.1, 0.1, 0.11])).log_p()) == pytest.approx(2 / 8)
    assert probability(difference(np.full(6, 0.3), np.full(6, 0.1 + 0.2)).log_p()) == 1
    assert difference(np.ones(1), np.zeros(1)).log_p() is None


def test_agreement_on_a_few_tasks_is_no_certainty():
    low, high = flips(0, 0, same=10).ci95
    assert low < -0.1 < 0.1 < high


def test_holm_steps_down_and_never_reorders():
    adjusted = holm([math.log(p) for p in (0.01, 0.04, 0.03, 0.005, 0.9)])
    assert np.exp(adjusted) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


def blocks(cells):
    every = [Evidence(float(a.mean()), float(b.mean()), difference(a, b)) for a, b in cells]
    family = HolmFamily(every, Rules())
    return any(family.check(None, evidence, False).blocking for evidence in every)


def tried(random, chances, repeats=1):
    return random.binomial(repeats, chances) / repeats


@pytest.mark.parametrize("repeats", [1, 4])
def test_an_unchanged_noisy_model_is_blocked_in_at_most_5_percent_of_runs(repeats):
    random = np.random.default_rng(0)
    suite = [random.beta(*random.uniform(0.5, 4, 2), 200) for _ in range(20)]

    runs = [blocks([(tried(random, p, repeats), tried(random, p, repeats)) for p in suite]) for _ in range(1000)]

    assert 0 < np.mean(runs) <= 0.05


@pytest.mark.parametrize(("score", "others"), [(0.55, 0), (0.9, 0), (0.75, 19)])
def test_a_true_10_point_drop_on_1000_tasks_is_blocked_at_least_95_percent_of_the_time(score, others):
    """Every task is a coin of its own, which is the hardest case: pairing then gains nothing."""
    random, before = np.random.default_rng(0), np.full(1000, score)

    def cell(drop):
        return tried(random, before), tried(random, before - drop)

    assert np.mean([blocks([cell(0.1), *(cell(0) for _ in range(others))]) for _ in range(400)]) >= 0.95


def test_the_whole_gate_keeps_its_false_alarms_down_across_cells_and_graders():
    random, check = np.random.default_rng(0), CheckEntry({}, {})
    identity = Identity({}, 1, {"answer": check, "style": check})

    def results():
        draws = enumerate((random.random((200, 2)) < 0.6).tolist())
        return [TaskResult(f"{n}", f"{n}", f"{n}", "", 1, a, {"answer": a, "style": s}) for n, (a, s) in draws]

    gates = []
    for _ in range(60):
        stored = Baselines(1, [Baseline("m", f"b{n}", "capability", 0, identity, {}, results()) for n in range(20)])
        gates.append(
            decide_gate(
                [CellResults("m", f"b{n}", results(), identity, {}) for n in range(20)], stored, Rules(), "", ""
            )
        )

    assert np.mean([not gate.passed for gate in gates]) <= 0.05
    uncorrected = [any(check.p_value <= 0.05 for cell in gate.cells for check in cell.checks) for gate in gates]
    assert np.mean(uncorrected) > 0.5

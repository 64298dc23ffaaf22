"""`stop_when`, through the driver."""

import json
import random
import re
import time
from collections import Counter

import pytest

import owed
from owed_runner.display.document import as_text
from owed_runner.results.compare.render import comparison_blocks
from owed_runner.results.render import summary_blocks
from support.endpoint import prompt_of, refused, said
from support.local import run_here
from support.project import Project, sums

RATES = {"m": 0.5, "base": 0.3, "twin": 0.3, "good": 0.9}


def number_in(request):
    return int(re.search(r"(\d+)\+", prompt_of(request))[1])


def answer(request):
    """Each model passes the tasks that are easy enough for it."""
    n = number_in(request)
    return said(str(2 * n + 1 if random.Random(n).random() < RATES[request["model"]] else 0))


@pytest.fixture
def sweep(project, endpoint):
    project.rows, endpoint.answer = sums(600), answer
    project.benchmark["stop_when"] = {"margin": 0.08}
    return project


@pytest.fixture
def pair(sweep, endpoint):
    sweep.hosted("base", endpoint.url).benchmark["stop_when"] = {"differs_from": "base", "margin": 0.05}
    return sweep


def bought(endpoint):
    return Counter(each["model"] for each in endpoint.take())


def by_model(summary):
    return {cell.model: cell for cell in summary.cells}


def test_a_margin_stops_the_cell_and_the_plan_bounds_what_is_bought(sweep, endpoint):
    plan = owed.plan(sweep.save())

    summary = run_here(sweep)

    (cell,), requests = summary.cells, bought(endpoint)["m"]
    assert plan.cells[0].start == "fresh"
    assert (summary.complete, cell.owed, cell.tasks, cell.scored) == (True, 0, 600, cell.stopping.tasks)
    assert cell.stopped_early == "its 95% interval is within ±8.0 points"
    assert cell.score - 0.08 <= cell.ci95[0] < cell.ci95[1] <= cell.score + 0.08
    assert plan.least_to_infer <= cell.scored <= requests <= plan.to_infer == 175
    assert "at most 175 to infer (at least 50, likely about 175)" in str(plan)
    assert f"a sample of {cell.scored} of 600 tasks" in as_text(summary_blocks(summary))
    assert (owed.plan(sweep.save()).to_infer, owed.status(summary.run).complete) == (0, True)
    assert Counter(row.status for row in owed.export(summary.run)) == {"ok": cell.scored}


def test_a_comparison_stops_both_models_at_the_same_task(pair, endpoint):
    cells = by_model(run_here(pair))

    own, base = cells["m"], cells["base"]
    assert (own.stopped_early, base.stopped_early) == (
        "it is better than base",
        "no comparison needs more of its tasks",
    )
    assert own.scored == base.scored == own.stopping.decided_at < 200
    assert own.stopping.difference == pytest.approx(own.score - base.score)
    assert 0 < own.stopping.ci95[0] < 0.2 < own.stopping.ci95[1]
    assert max(bought(endpoint).values()) <= own.scored + 150
    assert owed.plan(pair.save()).to_grade == 0


def test_the_named_model_goes_as_far_as_its_longest_comparison(pair, endpoint):
    cells = by_model(run_here(pair.hosted("twin", endpoint.url)))

    assert cells["twin"].stopped_early == "it is equal to base within 5.0 points"
    assert cells["m"].scored < cells["twin"].scored == cells["base"].scored
    assert all(requests <= cells[name].scored + 150 for name, requests in bought(endpoint).items())


def test_the_stop_depends_on_neither_timing_nor_the_order_of_the_rows(pair, endpoint, tmp_path):
    first = run_here(pair).cells
    other = Project(tmp_path / "other", 0)
    other.sweep, other.rows = pair.sweep, pair.rows[::-1]
    other.models["m"]["concurrency"], other.models["base"]["concurrency"] = 3, 40

    def right_ones_are_slow(request):
        status, body = answer(request)
        time.sleep(0.02 * (body["choices"][0]["message"]["content"] != "0"))
        return status, body

    endpoint.answer = right_ones_are_slow

    assert run_here(other).cells == first


def test_another_seed_takes_other_tasks(sweep):
    run_here(sweep)
    sweep.benchmark["stop_when"]["seed"] = 1

    assert owed.plan(sweep.save()).to_infer > 100


def test_a_sample_holds_the_groups_in_proportion(sweep):
    for n, row in enumerate(sweep.rows):
        row["subject"] = "abcccc"[n // 100]
    sweep.benchmark["group_by"] = "subject"

    (cell,) = run_here(sweep).cells

    shares = {"a": 1 / 6, "b": 1 / 6, "c": 4 / 6}
    assert all(abs(cell.groups[name].scored - share * cell.scored) <= 1 for name, share in shares.items())


def test_tightening_or_removing_it_buys_only_the_rest(sweep, endpoint):
    first = run_here(sweep).cells[0]
    sweep.benchmark["stop_when"]["margin"] = 0.06
    assert first.scored < run_here(sweep).cells[0].scored < 600
    del sweep.benchmark["stop_when"]
    plan = owed.plan(sweep.save()).cells[0]
    whole = run_here(sweep).cells[0]

    assert (plan.start, plan.reasons) == ("resume", ["stop_when was removed, so every task is owed"])
    assert (whole.scored, whole.stopped_early, whole.stopping) == (600, None, None)
    assert sorted(map(number_in, endpoint.take())) == list(range(600))
    sweep.benchmark["stop_when"] = {"margin": 0.08}
    assert owed.report(sweep.save()).cells[0] == first


def test_a_changed_grader_reopens_the_decision_and_buys_only_if_it_must(pair, endpoint):
    before = by_model(run_here(pair))["m"]
    endpoint.take()

    pair.benchmark["graders"] = ["exact"]
    assert owed.report(pair.save()).complete is False
    assert (by_model(run_here(pair))["m"].stopping, endpoint.take()) == (before.stopping, [])

    pair.benchmark.update(
        graders=[{"kind": "regex", "pattern": "."}], stop_when={"differs_from": "base", "margin": 0.02}
    )
    after = by_model(run_here(pair))["m"]
    assert (after.stopping.outcome, after.scored > before.scored + 150) == ("equal", True)


def test_an_error_in_the_sample_leaves_it_open_and_buys_no_more_than_the_allowance(pair, endpoint, tmp_path):
    clean = Project(tmp_path / "clean", 0)
    clean.sweep, clean.rows = pair.sweep, pair.rows
    expected = run_here(clean).cells
    broken = number_in(endpoint.take()[0])
    endpoint.answer = lambda request: refused(500, "down") if number_in(request) == broken else answer(request)

    summary = run_here(pair)

    assert (summary.complete, summary.cells[0].stopped_early) == (False, None)
    assert len({number_in(each) for each in endpoint.take()}) == 200
    endpoint.answer = answer
    assert (run_here(pair).cells, len(endpoint.take())) == (expected, 2)


def test_a_trial_that_fails_for_good_counts_against_the_model(sweep, endpoint):
    endpoint.answer = lambda each: refused(400, "content_filter") if number_in(each) % 9 == 0 else answer(each)

    (cell,) = run_here(sweep).cells

    assert (bool(cell.stopped_early), cell.counts.failed > 5, cell.scored) == (True, True, cell.stopping.tasks)


def test_repeats_count_as_one_task(sweep):
    once = run_here(sweep).cells[0]
    sweep.benchmark["repeats"] = 3

    (cell,) = run_here(sweep).cells

    assert (cell.scored, cell.ci95) == (3 * once.scored, once.ci95)


def test_a_margin_is_on_the_scores_own_scale(sweep):
    sweep.write("rate.py", "def cost(trial):\n    return 2 if trial.extracted == trial.target else 10\n")
    grader = {"kind": "python", "function": "rate.py:cost", "range": [2, 10], "higher_is_better": False}
    share = run_here(sweep).cells[0]
    sweep.benchmark.update(graders=[grader], score="cost", stop_when={"margin": 0.64})

    (cell,) = run_here(sweep).cells

    assert cell.scored == share.scored
    assert cell.ci95 == pytest.approx([10 - 8 * end for end in share.ci95[::-1]])


def test_a_cell_that_counted_on_a_stopped_cells_answers_buys_the_rest(sweep, endpoint):
    sweep.sweep["benchmarks"]["whole"] = {key: value for key, value in sweep.benchmark.items() if key != "stop_when"}
    sweep.models["m"]["model"], sweep.benchmark["stop_when"] = "good", {"margin": 0.05}

    summary = run_here(sweep)

    assert (summary.complete, summary.cells[0].scored < 275, summary.cells[1].scored) == (True, True, 600)
    assert sorted(map(number_in, endpoint.take())) == list(range(600))


def test_limit_takes_the_first_tasks_as_usual(sweep):
    assert "stop_when doesn't apply under --limit" in owed.plan(sweep.save(), limit=5).warnings[0]

    summary = run_here(sweep, limit=5)

    assert (summary.complete, summary.cells[0].scored, summary.cells[0].stopped_early) == (True, 5, None)


def test_a_model_whose_partner_is_left_out_goes_only_as_far_as_the_first_look_allows(pair, endpoint):
    assert "compared with base, which this run leaves out" in owed.plan(pair.save(), model=["m"]).warnings[0]

    assert (run_here(pair, models=["m"]).complete, bought(endpoint)) == (False, {"m": 200})


def test_a_pairwise_judges_opponent_is_bought_as_far_as_the_win_rate_needs(pair, endpoint):
    judge = {"kind": "judge", "model": "judge", "against": "base", "rubric": "Prefer the right sum."}
    pair.hosted("judge", endpoint.url).benchmark.update(graders=[judge], stop_when={"margin": 0.05})
    endpoint.answer = lambda request: said("[[C]]") if request["model"] == "judge" else answer(request)

    cells = by_model(run_here(pair))

    assert (cells["m"].score, cells["m"].stopping.outcome) == (0.5, "within_margin")
    assert (cells["base"].scored, cells["base"].owed) == (cells["m"].scored, 0)


def test_compare_and_gate_use_a_sequential_test(pair, tmp_path):
    run, baselines = run_here(pair).run, tmp_path / "baselines.json"

    comparison = owed.compare(run, models=["base", "m"])

    (found,), stopping = comparison.pairs, by_model(owed.report(run))["m"].stopping
    assert (found.test, found.passed.test, found.graders["numeric"].test) == ("sequential",) * 3
    assert (found.significant, found.ci95) == (True, pytest.approx(stopping.ci95))
    assert found.p_value > 2 * 0.5**found.only_b  # That is McNemar's.
    assert f"m × sums is a sample of {stopping.tasks} of 600 tasks" in as_text(comparison_blocks(comparison))
    owed.save_baseline(run, baselines=baselines)
    assert json.loads(baselines.read_text())["version"] == 3
    for cell in owed.gate(run, baselines=baselines).cells:
        assert (cell.status, cell.owed, cell.checks[0].test) == ("passed", 0, "sequential")


def test_the_gate_blocks_a_samples_drop_from_a_whole_baseline(sweep, endpoint, tmp_path):
    stop_when, baselines = sweep.benchmark.pop("stop_when"), tmp_path / "baselines.json"
    owed.save_baseline(run_here(sweep).run, baselines=baselines)
    sweep.models["m"]["model"], sweep.benchmark["stop_when"] = "base", stop_when

    (cell,) = owed.gate(run_here(sweep, reinfer=True).run, baselines=baselines).cells

    assert (cell.status, cell.checks[0].test, len(cell.reasons)) == ("blocked", "sequential", 1)
    assert cell.notes[0].startswith("it is a sample of")


def test_a_suite_of_samples_is_complete_and_says_so(pair):
    pair.sweep["benchmarks"]["again"] = pair.benchmark | {"prompt": "Say: {{ question }}"}
    pair.sweep["suites"] = {"both": {"benchmarks": ["sums", "again"]}}

    summary = run_here(pair)

    assert {(each.complete, *each.sampled) for each in summary.suites} == {(True, "sums", "again")}
    (suite,) = owed.compare(summary.run, models=["base", "m"]).suites
    assert (suite.complete, suite.test, suite.significant) == (True, "sequential", True)


def test_the_page_shows_the_sample_and_no_trial_as_owed(pair, tmp_path):
    summary = run_here(pair)

    owed.report(summary.run, html=tmp_path / "page.html")

    page = (tmp_path / "page.html").read_text()
    data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page, re.S)[1])
    assert f"a sample of {summary.cells[0].scored} of 600 tasks" in page
    assert (len(data["tasks"]), data["incomplete"]) == (summary.cells[0].scored, [])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"stop_when": {"margin": 2}}, r"margin is 2, and must be narrower than the score's range, 0 to 1. 2 points"),
        ({"stop_when": {"margin": 0}}, "stop_when.margin"),
        ({"stop_when": {"margin": float("nan")}}, "stop_when.margin"),
        ({"stop_when": {"seed": 1}}, "needs a margin or differs_from"),
        ({"stop_when": {"differs_from": "bsae"}}, 'differs_from is "bsae", which is no model'),
        ({"stop_when": {"differs_from": "previous"}}, "tests no family of checkpoints"),
        ({"metrics": ["m.py:size"], "score": "size"}, "the score size is a metric"),
        (
            {
                "graders": [{"kind": "python", "function": "m.py:size", "range": [0, float("inf")], "threshold": 1}],
                "score": "size",
            },
            "size has no bound",
        ),
    ],
)
def test_a_question_that_can_not_be_answered_is_refused(sweep, keys, words):
    sweep.write("m.py", "def size(given):\n    return 1\n")
    sweep.benchmark.update(keys)

    with pytest.raises(owed.InputError, match=words):
        owed.plan(sweep.save())

"""A grader's mean as a benchmark's score, on any scale, through every command."""

import json
import math

import pytest
from scipy import stats

import owed
from support.endpoint import refused
from support.grading import graded
from support.local import run_here, validate_here
from support.project import sums
from support.results import command, document, rerun
from support.scores import rated, replying

GATE = ("gate", "eval.toml", "--baselines", "b.json")
SAVE = ("baseline", "save", *GATE[1:])
TOO_LONG = refused(400, "This model's maximum context length is 2048 tokens")


def test_every_command_shows_the_graders_mean_on_its_own_scale(project, endpoint):
    project.rows = [row | {"half": n % 2} for n, row in enumerate(sums(40))]
    project.hosted("n", endpoint.url).benchmark.update(
        graders=[rated(project, range=[1, 10], threshold=7)], score="rate", group_by="half", min_score=6
    )
    endpoint.answer = replying(m=lambda n: 5 + n % 4, n=lambda n: 4 + n % 4 - n % 3 / 2)
    of_m, of_n = [5 + n % 4 for n in range(40)], [4 + n % 4 - n % 3 / 2 for n in range(40)]

    summary = document(project, "run", "eval.toml")

    cell = summary["cells"][0]
    assert (cell["score"], cell["micro"], cell["macro"], cell["passed"], summary["warnings"]) == (6.5, 6.5, 6.5, 20, [])
    assert (cell["score_name"], cell["scale"]) == ("rate", {"range": [1, 10], "higher_is_better": True})
    assert cell["ci95"] == pytest.approx(stats.ttest_1samp(of_m, 0).confidence_interval())
    assert [group["score"] for group in cell["groups"].values()] == [6, 7]
    assert "6.500  6.138 to 6.862  rate, 1 to 10" in command(project, "report", "eval.toml", "--html", "p.html").stdout
    assert ">6.500</a>" in (project.folder / "p.html").read_text()
    (pair,) = document(project, "compare", "eval.toml")["pairs"]
    assert (pair["measure"], pair["score_a"], pair["score_b"]) == ("grader", 6.5, summary["cells"][1]["score"])
    assert pair["ci95"] == pytest.approx(stats.ttest_rel(of_n, of_m).confidence_interval())
    assert "m is better than n by 1.487" in command(project, "compare", "eval.toml").stdout
    assert document(project, *SAVE)["cells"][0]["score"] == 6.5
    gated = document(project, *GATE, code=1)["cells"]
    assert (gated[0]["score"], gated[0]["checks"][0]["baseline"], gated[0]["status"]) == (6.5, 6.5, "passed")
    assert gated[1]["reasons"] == ["the score, 5.013, is below min_score, 6.000"]
    assert document(project, "run", "eval.toml", "--limit", 2)["cells"][0]["score"] == 5.5


def test_where_lower_is_better_a_rise_blocks_and_a_fall_is_promoted(project, endpoint):
    grader = rated(project, range=[0, 100], higher_is_better=False, threshold=20)
    project.benchmark.update(graders=[grader], score="rate", min_score=30)
    rerun(project, endpoint, replying(m=lambda n: 19 + n % 4))
    command(project, *SAVE)
    assert document(project, "report", "eval.toml")["cells"][0]["passed"] == 10
    assert json.loads((project.folder / "b.json").read_text())["version"] == 2

    rerun(project, endpoint, replying(m=lambda n: 30 + n % 5))
    (cell,) = document(project, *GATE, code=1)["cells"]
    assert cell["reasons"][0].startswith("the score rose from 20.50 to 32.00: a severe rise")
    assert cell["reasons"][1:] == ["the score, 32.00, is above min_score, 30.00, and lower is better"]
    assert len(cell["regressed"]) == 20
    assert document(project, "baseline", "promote", *GATE[1:])["cells"][0]["action"] == "kept"

    rerun(project, endpoint, replying(m=lambda n: 10 + n % 5))
    assert document(project, *GATE)["cells"][0]["checks"][0]["improved"] == 20
    assert document(project, "baseline", "promote", *GATE[1:])["cells"][0]["action"] == "replaced"

    grader["range"] = [0, 50]
    assert "was saved without rate as it is now" in command(project, "run", *GATE[1:], code=1).stdout


@pytest.mark.parametrize(
    ("keys", "mean", "unparsed", "passed"),
    [
        ({"range": [1, 10]}, (18 * 4 + 2 * 1) / 20, 1, 0),
        ({"range": [4, 10], "higher_is_better": False}, (18 * 4 + 2 * 10) / 20, 10, 18),
        ({"range": [0, math.inf], "higher_is_better": False}, 4, None, 0),
    ],
)
def test_a_trial_with_no_readable_answer_counts_as_the_worst_score(project, endpoint, keys, mean, unparsed, passed):
    project.benchmark.update(graders=[rated(project, **keys)], score="rate")
    endpoint.answer = replying(m=lambda n: {0: "no idea", 1: TOO_LONG}.get(n, 4))

    summary = run_here(project)

    assert (summary.cells[0].score, summary.cells[0].graders, summary.cells[0].passed) == (mean, {"rate": mean}, passed)
    assert next(owed.export(summary.run)).grades["rate"].score == unparsed
    assert ["leaves out 2 trials" in warning for warning in summary.warnings] == [True] * (unparsed is None)
    command(project, *SAVE)
    assert document(project, *GATE)["cells"][0]["checks"][0]["score"] == pytest.approx(mean)


def test_answers_that_stop_counting_towards_an_unbounded_score_block(project, endpoint):
    project.benchmark.update(graders=[rated(project, range=[0, math.inf], higher_is_better=False)], score="rate")
    rerun(project, endpoint, replying(m=lambda n: n))
    command(project, *SAVE)

    rerun(project, endpoint, replying(m=lambda n: n if n < 10 else "no idea"))

    assert "10 tasks that counted towards rate in the baseline now failed" in command(project, *GATE, code=1).stdout


def test_a_score_outside_the_range_is_a_grader_error_and_a_verdict_alone_is_an_end(project, endpoint):
    project.benchmark["graders"] = [rated(project, range=[1, 10])]
    project.write("rate.py", "import owed\nrate = lambda t: owed.Grade(passed=True) if t.extracted == '1' else 11\n")
    endpoint.answer = replying(m=lambda n: min(n, 1))

    summary = run_here(project)

    first, second, *_ = (row.grades["rate"] for row in owed.export(summary.run))
    assert (summary.complete, summary.cells[0].counts.grader_error, second.score) == (False, 1, 10)
    assert "within its range, 1 to 10, not 11" in first.error


def test_with_no_score_each_command_keeps_its_measure_and_says_to_set_one(project, endpoint):
    project.hosted("n", endpoint.url).benchmark.update(graders=["f1"], extract="whole", target="red fox")
    endpoint.answer = replying(m=lambda n: "a fox", n=lambda n: "The red fox.")
    summary = document(project, "run", "eval.toml")
    command(project, *SAVE)
    comparison, gate = document(project, "compare", "eval.toml"), document(project, *GATE)

    assert (summary["cells"][0]["score"], gate["cells"][0]["score"]) == (0, 0)
    assert comparison["pairs"][0]["score_a"] == pytest.approx(2 / 3)
    assert all('set score = "f1"' in each["warnings"][0] for each in (summary, comparison, gate))
    assert json.loads((project.folder / "b.json").read_text())["version"] == 1

    project.benchmark["score"] = "f1"
    plan = owed.plan(project.save())
    assert (plan.to_infer, plan.to_grade, plan.cells[0].rerun_from) == (0, 0, "report")
    assert plan.cells[0].reasons == ['score unset → "f1"']
    assert document(project, *GATE)["cells"][0]["checks"][0]["baseline"] == pytest.approx(2 / 3)


def test_stating_the_default_scale_regrades_nothing_and_changing_it_does(project):
    run_here(project)
    project.benchmark["graders"][0] |= {"range": [0, 1], "higher_is_better": True, "threshold": 1}
    assert owed.plan(project.save()).to_grade == 0

    project.benchmark["graders"] = [{"kind": "numeric", "higher_is_better": False}]
    summary = run_here(project)
    assert (summary.attempt.inferred, summary.attempt.graded, summary.cells[0].passed) == (0, 20, 2)


def test_f1_is_squads_overlap_with_the_best_target(project, endpoint):
    cases = {
        ("The Eiffel Tower!", "eiffel tower"): 1,
        ("in Paris, France", "Paris"): 0.5,
        ("very very very good", "very good good"): 4 / 7,
        ("New York", ("York City", "new york", "NYC")): 1,
        ("the", "A"): 0,
        ("a", "A"): 1,
        ("", "Paris"): 0,
    }

    trials, _ = graded(project, endpoint, cases, "f1")

    assert [trial.grades["f1"].score for trial in trials] == pytest.approx(list(cases.values()))


def test_a_validation_holds_the_reference_to_the_threshold(project):
    project.benchmark.update(graders=[rated(project, range=[0, 100], higher_is_better=False, threshold=35)])

    validation = validate_here(project)

    assert (validation.benchmarks[0].valid, validation.benchmarks[0].invalid) == (18, 2)
    assert validation.problems[0].reason == "rate fails the reference answer (score 37, threshold 35)"


@pytest.mark.parametrize(
    ("grader", "keys", "words"),
    [
        ({}, {"score": "rat"}, 'names no grader or metric. Did you mean "rate"?'),
        ({"range": [10, 1]}, {}, "set higher_is_better = false"),
        ({"range": [1]}, {}, "range must be two numbers"),
        ({"range": [0, math.nan]}, {}, "range must go from a lower number"),
        ({"range": [0, math.inf]}, {}, "no answer would pass. Give it a threshold"),
        ({"range": [1, 10], "threshold": 0.5}, {}, "threshold is 0.5, and must be on the score's own scale, 1 to 10"),
        ({"threshold": 0}, {}, "every answer would pass"),
        ({"range": [1, 10]}, {"score": "rate", "min_score": 0.7}, "min_score is 0.7, and must be on the score's"),
        ({"range": [1, 10]}, {"min_score": 7}, "The score is the pass rate, unless"),
        ({}, {"graders": [{"kind": "f1", "range": [0, 100]}]}, "f1 always scores from 0 to 1"),
        ({}, {"metrics": ["rate.py:rate"], "score": "rate"}, "both a grader and a metric"),
        ({}, {"metrics": [{"function": "rate.py:rate", "name": "m"}], "score": "x"}, "names no grader or metric"),
        ({}, {"metrics": ["perplexity"]}, "perplexity needs log-likelihoods"),
        ({}, {"metrics": ["bits_per_byte"]}, 'Set likelihood = "rolling"'),
        ({}, {"metrics": ["perplexty"]}, 'Did you mean "perplexity"?'),
    ],
)
def test_a_scale_or_a_score_that_means_nothing_is_refused_before_anything_is_bought(
    project, endpoint, grader, keys, words
):
    project.benchmark.update({"graders": [rated(project, **grader)], **keys})

    assert words in command(project, "run", "eval.toml", code=2).stderr
    assert not endpoint.requests

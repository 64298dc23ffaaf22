"""Suites: one average a model, reported, selected, compared and gated."""

import re
from xml.etree import ElementTree

import pytest

import owed
from support.local import run_here
from support.project import sums
from support.results import command, document, rerun, wrong_on
from support.scores import rated, replying

GATE = ("gate", "eval.toml", "--baselines", "b.json")


@pytest.fixture
def suite(project):
    """The table of a suite of two benchmarks with 20 tasks each, beside a third of 10."""
    project.rows = [row | {"part": "abc"[n // 20]} for n, row in enumerate(sums(50))]
    project.sweep["benchmarks"] = {part: project.benchmark | {"where": {"part": part}} for part in "abc"}
    project.sweep["suites"] = {"core": {"benchmarks": ["a", "b"]}}
    return project.sweep["suites"]["core"]


def test_a_suite_is_selected_and_averaged_and_changing_it_buys_nothing(project, endpoint, suite):
    endpoint.answer = wrong_on(m=[*range(10), 20, 21])

    (begun,) = document(project, "run", "eval.toml", "--benchmark", "a")["suites"]
    assert (begun["score"], begun["complete"], begun["missing"]) == (None, False, ["b"])
    command(project, "run", "eval.toml", "--benchmark", "core", "--limit", 10)
    assert "unfinished: trials of b are still owed" in command(project, "report", "eval.toml").stdout
    summary = document(project, "run", "eval.toml", "--benchmark", "core")

    (found,) = summary["suites"]
    assert [cell["benchmark"] for cell in summary["cells"]] == ["a", "b"]
    assert (found["model"], found["suite"], found["score"], found["complete"]) == ("m", "core", 0.7, True)
    assert found["standard_error"] == pytest.approx(((0.25 + 0.09) / 19) ** 0.5 / 2)
    assert found["ci95"] == pytest.approx((0.56, 0.84), abs=0.01)
    assert document(project, "run", "eval.toml", "--benchmark", "a")["suites"] == [found]
    assert document(project, "run", "--resume", "runs/eval", "--benchmark", "core")["suites"] == [found]
    assert len(list(owed.export(project.save(), benchmark="core"))) == 40
    for weights in ([3, 1], {"a": 3}):
        suite["weights"] = weights
        plan = owed.plan(project.save(), benchmark="core")
        assert (plan.to_infer, plan.to_grade, plan.cells[0].rerun_from) == (0, 0, "report")
        assert owed.report(project.save()).suites[0].score == pytest.approx(0.6)


def test_a_drop_that_no_member_shows_alone_is_found_in_the_suite(project, endpoint, suite):
    rerun(project, endpoint, wrong_on())
    command(project, "baseline", "save", *GATE[1:])
    project.hosted("n", endpoint.url)
    rerun(project, endpoint, wrong_on(n=[*range(4), *range(20, 24)]))

    comparison = document(project, "compare", "eval.toml", "--benchmark", "core")
    gate = document(project, *GATE, "--against", "m", "--junit", "j.xml", code=1)

    (pair,) = comparison["suites"]
    assert [each["significant"] for each in (*comparison["pairs"], pair)] == [False, False, True]
    assert (pair["difference"], pair["tasks"], pair["complete"]) == (pytest.approx(-0.2), 40, True)
    assert {cell["status"] for cell in gate["cells"]} == {"passed"}
    assert ([each["status"] for each in gate["suites"]], gate["blocking"]) == (["passed", "blocked"], 1)
    assert ElementTree.parse(project.folder / "j.xml").find(".//failure/..").attrib == {
        "classname": "n",
        "name": "core",
    }
    assert document(project, *GATE, "--against", "m", "--benchmark", "a")["suites"] == []
    suite["min_score"] = 0.9
    assert "the score, 80.0%, is below min_score, 90.0%" in command(project, *GATE, code=1).stdout


def test_a_model_that_lacks_a_member_is_marked_everywhere(project, endpoint, suite):
    project.hosted("n", endpoint.url).sweep["benchmarks"]["b"]["models"] = ["m"]
    summary = run_here(project)
    command(project, "baseline", "save", *GATE[1:])

    assert [(each.complete, each.score) for each in summary.suites] == [(True, 0.9), (False, None)]
    assert "- (incomplete)" in command(project, "report", "eval.toml", "--markdown", "--html", "p.html").stdout
    assert "incomplete: no score on b" in (project.folder / "p.html").read_text()
    assert "core (incomplete suite): m and n can't be compared" in command(project, "compare", "eval.toml").stdout
    assert "the sweep doesn't test this model on b" in command(project, *GATE).stdout


def test_unlike_scales_are_averaged_only_when_rescaled(project, endpoint, suite):
    a, b, _ = project.sweep["benchmarks"].values()
    a.update(graders=[rated(project, range=[1, 11])], score="rate")
    b.update(graders=[rated(project, range=[0, 20], higher_is_better=False)], score="rate")
    endpoint.answer = replying(m=lambda n: 6, n=lambda n: 7 + n % 2 if n < 20 else 4)

    refusal = command(project.hosted("n", endpoint.url), "run", "eval.toml", code=2).stderr
    assert "unlike scales: a (rate, 1 to 11), b (rate, 0 to 20, lower is better). Set rescale = true" in refusal
    assert not endpoint.requests

    suite["rescale"] = True
    assert [each.score for each in run_here(project).suites] == pytest.approx([(0.5 + 0.7) / 2, (0.65 + 0.8) / 2])
    assert "core (suite): n is better than m by 12.5 points" in command(project, "compare", "eval.toml").stdout


def test_a_suite_is_drawn_by_training_step(project, suite):
    project.models.clear()
    project.launched("ckpt", model="saves/step*")
    for step in (100, 200):
        project.write(f"saves/step{step}/model.safetensors", f"weights at {step}")
    command(project, "run", "eval.toml", "--benchmark", "core")

    command(project, "report", "eval.toml", "--html", "p.html")

    chart = (project.folder / "p.html").read_text().partition("Scores on core (suite) by training step")[2]
    assert re.findall(r"<title>(\S+): 90.0%", chart.partition("</figure>")[0]) == ["ckpt/step100", "ckpt/step200"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"benchmarks": []}, "suites.core.benchmarks is empty"),
        ({"benchmarks": ["a", "d"]}, 'has "d", which is no benchmark of the sweep. Choose from: a, b, c.'),
        ({"benchmarks": ["a", "a"]}, "more than once"),
        ({"weights": [1]}, "has 2 benchmarks and 1 weight"),
        ({"weights": [1, -1]}, "weights must be numbers above 0"),
        ({"weights": {"c": 1}}, 'has "c" in weights, and not in benchmarks'),
        ({"weight": [1, 2]}, 'Did you mean "weights"?'),
        ({"min_score": 70}, "suites.core.min_score is 70"),
    ],
)
def test_a_bad_suite_is_refused_before_anything_is_bought(project, endpoint, suite, keys, words):
    suite.update(keys)

    assert words in command(project, "run", "eval.toml", code=2).stderr
    assert not endpoint.requests

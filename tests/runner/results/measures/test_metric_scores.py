"""A metric as a benchmark's score: a user's function, or a built-in one of log-likelihoods."""

import json
import math
import re

import numpy as np
import pytest

import owed
from owed_runner.plugins.code import load_code
from owed_runner.plugins.returns import figure_names
from owed_runner.results.compare.pairing import LikelihoodSums, Pairing, TaskResult
from owed_runner.results.measures.base import NoScore
from owed_runner.results.measures.likelihood import LikelihoodMeasure
from owed_runner.sweep.scale import ANY_NUMBER
from support.endpoint import refused
from support.local import run_here
from support.project import sums
from support.results import command, document, rerun
from support.scores import replying

GATE = ("gate", "eval.toml", "--baselines", "b.json")
SAVE = ("baseline", "save", *GATE[1:])
CORPUS = """
def corpus(trials):
    by_task = {}
    for trial in trials:
        assert trial.target == trial.task["answer"]
        by_task.setdefault(trial.id, []).append(float(trial.output))
    means = [sum(own) / len(own) for own in by_task.values()]
    return dict(mean=sum(means) / len(means), most=max(means), signature="v1")
"""


def use_metric(project, source=CORPUS, score="mean", **keys):
    project.write("m.py", source)
    project.benchmark.update(metrics=[{"function": "m.py:corpus", **keys}], score=score)


def test_a_figure_of_a_dict_is_the_score_with_an_interval_over_tasks_in_any_order(project, endpoint):
    project.rows = [row | {"half": n // 50} for n, row in enumerate(sums(100))]
    use_metric(project, range=[0, 100])
    project.benchmark.update(repeats=3, group_by="half")
    endpoint.answer = replying(m=lambda n: n)

    cell = run_here(project).cells[0]

    assert (cell.score, cell.score_name, cell.metrics) == (49.5, "mean", {"mean": 49.5, "most": 99, "signature": None})
    assert cell.standard_error == pytest.approx(np.std(range(100), ddof=1) / 10, rel=0.1)
    assert cell.ci95 == pytest.approx((43.7, 55.3), abs=0.8)
    assert [group.score for group in cell.groups.values()] == [24.5, 74.5]
    assert cell.groups["0"].ci95 == pytest.approx((20.4, 28.6), abs=1)
    assert run_here(project, resume=project.run_folder).cells[0] == cell
    project.rows.reverse()
    assert owed.report(project.save()).cells[0].ci95 == cell.ci95


def test_a_metric_is_compared_and_gated_in_pairs_on_the_shared_tasks(project, endpoint):
    project.rows = sums(40)
    use_metric(project, higher_is_better=False)
    endpoint.answer = replying(m=lambda n: n, n=lambda n: n + 1 + n % 3)
    command(project.hosted("n", endpoint.url), "run", "eval.toml")

    (pair,) = document(project, "compare", "eval.toml")["pairs"]
    assert (pair["measure"], pair["test"], pair["score_a"], pair["score_b"]) == ("metric", "bootstrap", 19.5, 21.475)
    assert pair["ci95"] == pytest.approx((1.71, 2.24), abs=0.04)
    assert "m is better than n by 1.975" in command(project, "compare", "eval.toml").stdout

    command(project, *SAVE, "--model", "m")
    assert "What is" not in (project.folder / "b.json").read_text()
    assert document(project, *SAVE, "--model", "m")["cells"][0]["action"] == "unchanged"
    project.rows = project.rows[2:]
    same, worse = document(project, *GATE, "--against", "m", code=1)["cells"]
    assert (same["status"], same["p_value"], same["checks"][0]["baseline"]) == ("passed", 1, 20.5)
    assert worse["reasons"][0].startswith("the score rose from 20.50 to 22.50: a moderate rise")


def test_a_score_that_the_gate_cannot_check_blocks(project, endpoint):
    rerun(project, endpoint, replying(m=lambda n: n))
    command(project, *SAVE)
    use_metric(project)
    assert "its baseline was saved without mean" in command(project, *GATE, code=1).stdout

    use_metric(project, "def corpus(trials):\n    raise KeyError('x')\n", score="corpus")
    assert "metric corpus has no value: KeyError" in command(project, *GATE, code=1).stdout
    assert "can't be a baseline" in command(project, *SAVE, "--force", code=2).stderr


def test_a_score_that_names_no_figure_says_so_afterwards_and_loses_nothing(project, endpoint):
    use_metric(project, score="corpus.meen")
    endpoint.answer = replying(m=lambda n: n)

    done, summary = command(project, "run", "eval.toml", code=1), run_here(project)

    assert 'error: m × sums has no score: score is "corpus.meen", which no metric gives.' in done.stderr
    assert "complete, but there is no score for m × sums." in done.stdout
    assert (summary.complete, summary.cells[0].score, summary.cells[0].metrics["mean"]) == (True, None, 9.5)
    (warning,) = summary.warnings
    assert "Choose from: numeric, mean, most, signature." in warning
    again = run_here(project, settings=["benchmarks.sums.score=corpus.most"])
    assert (again.attempt.inferred, again.attempt.graded, again.cells[0].score) == (0, 0, 19)


@pytest.mark.parametrize(
    ("body", "score", "refusal"),
    [
        ("return library(trials)", "corpsu", 'Did you mean "corpus"? If it is a key of a dict that corpus returns'),
        ("return library(trials)", "rougeL", 'write "corpus.rougeL".'),
        ("return total / n", "corpus.mean", "names no grader or metric"),
        ("return {'bleu': 1, 'chrf': 2}", "corpus", "returns several figures. Choose one: bleu, chrf."),
        ("return {f'{key}': 1 for key in trials}", "nothing", "Choose from: numeric, corpus."),
        ("return library(trials)", "corpus", None),
        ("return library(trials)", "corpus.rougeL", None),
        ("return {'corpus': 1, 'chrf': 2}", "corpus", None),
        ("found = {'bleu': 1}; return found", "bleu", None),
        ("return {f'rouge{n}': 1 for n in (1, 2)}", "rouge2", None),
    ],
)
def test_a_score_is_refused_beforehand_unless_a_metric_may_give_it(project, endpoint, body, score, refusal):
    use_metric(project, f"def corpus(trials):\n    {body}\n", score)

    if refusal:
        assert refusal in command(project, "run", "eval.toml", code=2).stderr
    else:
        command(project, "plan", "eval.toml")
    assert not endpoint.requests


@pytest.mark.parametrize(
    ("body", "keys", "score", "warning"),
    [
        ("return 120", {"range": [0, 100]}, None, "is 120, which is outside its range, 0 to 100"),
        ("assert len({t.prompt for t in trials}) == 20; return 5", {}, 5, "fails on many bootstrap samples"),
        ("time.sleep(60 * (len({t.prompt for t in trials}) < 20)); return 5", {"timeout": 1}, 5, "no result in 1 s"),
        ("return sum({f't{n}': 1 for n in range(20)}[t.id] for t in trials)", {}, 20, None),
        ("time.sleep(0.1); return 5", {"timeout": 2}, 5, "50 samples take over 2 s. Lower its resamples"),
    ],
)
def test_a_metric_that_cannot_be_bootstrapped_keeps_its_value_and_says_why(project, body, keys, score, warning):
    use_metric(project, f"import time\ndef corpus(trials):\n    {body}\n", "corpus", **keys)

    summary = run_here(project)

    assert (summary.cells[0].score, summary.cells[0].ci95 is None) == (score, bool(warning))
    assert [warning in each for each in summary.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("def f(t):\n  return sum(t) / len(t) if t else 0", set()),
        ("def f(t) -> float:\n  return other(t)", set()),
        ("def f(t):\n  def g():\n    return other()\n  if t:\n    return {'a': 1}\n  return {'b': g()}", {"a", "b"}),
        ("def f(t):\n  return other(t)", None),
        ("def f(t):\n  return {'a': 1, **other(t)}", None),
        ("def f(t):\n  return one(t) | other(t)", None),
        ("@wrapped\ndef f(t):\n  return 1", None),
        ("def f(t):\n  return 1\nf = wrapped(f)", None),
    ],
)
def test_a_metrics_figures_are_known_beforehand_only_where_its_source_leaves_no_doubt(project, source, names):
    project.write("m.py", source)
    assert figure_names(load_code("m.py:f", [], project.folder, [])) == names


def echoing(**loss_by_model):
    """Each word is a token. Option "x" has its model's loss for the task, and the other has 9."""

    def answer(request):
        prompts = request["prompt"]
        if (loss := loss_by_model[request["model"]](int(re.search(r"\d+", prompts[0])[0]))) is None:
            return refused(400, "This model's maximum context length is 2048 tokens")
        choices = []
        for index, prompt in enumerate(prompts):
            tokens = [*prompt.split(), "."]
            logprobs = [None, *(-loss if token == "x" else -9.0 for token in tokens[1:])]
            choices.append({"index": index, "logprobs": {"tokens": tokens, "token_logprobs": logprobs}})
        return 200, {"choices": choices}

    return answer


def test_perplexity_is_that_of_the_right_option_over_the_trials_that_have_one(project, endpoint):
    project.rows = [{"uid": n, "question": f"Task {n}", "options": ["y", "x"], "answer": "B"} for n in range(21)]
    benchmark = project.hosted("n", endpoint.url).benchmark
    del benchmark["extract"], benchmark["graders"]
    benchmark.update(choices="{{ options }}", likelihood=True, metrics=["perplexity"], score="perplexity")
    endpoint.answer = echoing(m=lambda n: n / 10, n=lambda n: None if n == 20 else n / 10 + 0.2 + n % 2 / 10)

    summary = run_here(project)

    m, n = summary.cells
    assert (m.score, n.score, n.metrics["perplexity"]) == pytest.approx((math.e, math.exp(1.2), math.exp(1.2)))
    assert np.log(m.ci95) == pytest.approx((0.72, 1.28), abs=0.03)
    assert summary.warnings[0].startswith("n × sums: 1 trial failed or gave no likelihood")
    (pair,) = document(project, "compare", "eval.toml")["pairs"]
    assert (pair["tasks"], pair["left_out"], pair["only_a"], pair["significant"]) == (20, 1, 20, True)
    assert (pair["score_a"], pair["score_b"]) == pytest.approx((math.exp(0.95), math.exp(1.2)))
    command(project, *SAVE, "--model", "m")
    assert json.loads((project.folder / "b.json").read_text())["baselines"][0]["score_name"] == "perplexity"
    assert [cell["status"] for cell in document(project, *GATE, "--against", "m", code=1)["cells"]] == [
        "passed",
        "blocked",
    ]
    assert run_here(project, resume=project.run_folder).cells[0].score == m.score


def test_rolling_metrics_are_ratios_of_sums_and_one_too_large_for_a_float_has_no_value():
    def tasks(*sums):
        return [TaskResult(str(at), "", "", "", 1, 1, {}, LikelihoodSums(*each)) for at, each in enumerate(sums)]

    def measure(name):
        return LikelihoodMeasure(name, ANY_NUMBER, name)

    texts, unspaced = tasks((-30, 1, 10, 50), (-270, 1, 50, 250)), tasks((-9000, 1, 1, 9000), (-800, 1, 1, 800))
    expected = {"word_perplexity": math.exp(5), "byte_perplexity": math.e, "bits_per_byte": 1 / math.log(2)}

    assert {name: measure(name).overall(texts) for name in expected} == pytest.approx(expected)
    assert measure("bits_per_byte").compare(Pairing(texts, texts, [], 0, 0, 0)).difference.log_p() == 0
    with pytest.raises(NoScore, match=r"exp\(4,900\).*use bits_per_byte"):
        measure("word_perplexity").overall(unspaced)

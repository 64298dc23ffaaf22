"""Sweeps that are given as dicts, with tasks in memory and functions as plug-ins."""

import contextlib
import copy
import threading
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

import owed
from support.local import LocalExecutor


@pytest.fixture
def sweep(project, monkeypatch):
    """The project's sweep with its rows in it, run from the project's folder with the actors in this process."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr("owed_cluster.executor.ray_executor", lambda _: contextlib.closing(LocalExecutor()))
    given = copy.deepcopy(project.sweep) | {"name": "eval"}
    given["benchmarks"]["sums"]["source"] = project.rows
    return given


def owes(sweep):
    plan = owed.plan(sweep)
    return plan.to_infer, plan.to_grade


def at_most(limit):
    return lambda trial: int(trial.extracted) <= limit


def test_a_dict_shares_its_answers_with_every_other_form_of_the_sweep(sweep, project, endpoint):
    before = copy.deepcopy(sweep)
    assert owed.run(sweep).cells[0].passed == 18
    assert sweep == before

    for source in (pd.DataFrame(project.rows), datasets.Dataset.from_list(project.rows), Path("tasks.jsonl")):
        project.save()
        sweep["benchmarks"]["sums"]["source"] = source
        assert owes(sweep) == (0, 0)
    assert owes(project.save()) == (0, 0)
    assert owed.report(sweep).cells[0].passed == 18
    assert len(endpoint.requests) == 20


def test_a_plan_of_a_dict_writes_nothing(sweep, project):
    sweep["benchmarks"]["sums"]["graders"] = [at_most(9)]
    before = project.files()

    assert owes(sweep) == (20, 20)
    assert project.files() == before


def test_an_edited_closure_regrades_and_an_undone_edit_costs_nothing(sweep, endpoint):
    passed = []
    for limit in (9, 5, 9):
        sweep["benchmarks"]["sums"]["graders"] = [at_most(limit)]
        summary = owed.run(sweep)
        passed.append((summary.cells[0].passed, summary.attempt.graded))

    assert passed == [(5, 20), (3, 20), (5, 0)]
    assert len(endpoint.requests) == 20


def test_every_kind_of_plug_in_may_be_a_function_and_the_run_needs_none_of_them_again(sweep, project):
    bonus = 0.5

    def setup(workspace):
        (workspace.workdir / "answer").write_text(workspace.task["answer"])

    async def agent(job):
        return f"<{(job.workdir / 'answer').read_text()}>"

    def half(trials):
        return bonus * len(trials)

    sweep["models"] = {"reader": {"agent": agent}}
    sweep["benchmarks"]["sums"] |= {
        "setup": setup,
        "extract": lambda text: text.strip("<>"),
        "graders": ["exact", {"function": at_most(9), "name": "small", "required": False}],
        "metrics": [half],
    }
    first = owed.run(sweep, limit=6)
    project.owed("checkout", first.run, "../copy", save=False)
    resumed = owed.run(resume=first.run)

    assert (first.cells[0].graders, first.cells[0].metrics) == ({"exact": 1, "small": 5 / 6}, {"half": 3})
    assert (resumed.attempt.inferred, resumed.cells[0].passed, resumed.cells[0].metrics) == (14, 20, {"half": 10})
    assert owed.plan(next(Path("../copy").glob("*.toml")), output_dir=first.run).to_grade == 0


def test_a_file_that_a_function_imports_or_reads_is_in_its_identity(sweep, project, caplog):
    def grade(trial):
        import rules

        return int(trial.extracted) <= rules.LIMIT + (
            int(Path("more.txt").read_text()) if Path("more.txt").exists() else 0
        )

    project.write("rules.py", "LIMIT = 3")
    project.write("more.txt", "2")
    sweep["benchmarks"]["sums"]["graders"] = [grade]
    assert owed.run(sweep, limit=1).cells[0].counts.grader_error == 1
    assert "it looked for more.txt" in caplog.text

    sweep["benchmarks"]["sums"]["graders"] = [{"function": grade, "depends_on": ["more.txt"]}]
    assert owed.run(sweep).cells[0].passed == 3
    project.write("rules.py", "LIMIT = 5")
    assert owes(sweep) == (0, 20)


def test_values_are_taken_as_a_program_has_them(sweep, endpoint):
    sweep["store"] = Path("elsewhere")
    sweep["models"]["m"]["sampling"] = {"temperature": np.float32(0), "max_tokens": np.int64(9), "stop": ("\r\n",)}
    sweep["models"]["m"]["sampling"] |= {"logit_bias": {5: -1}, "top_p": None}
    rows = sweep["benchmarks"]["sums"]["source"] = [
        row | {"source": row["uid"]} for row in sweep["benchmarks"]["sums"]["source"]
    ]
    sweep["benchmarks"]["sums"] |= {"where": {"source": ["t1"]}, "fewshot": {"n": 1, "source": rows[5:]}}

    assert owed.run(sweep).run == "elsewhere/eval"
    (request,) = endpoint.requests
    assert [each["content"] for each in request.pop("messages")] == ["What is 5+6?", "11", "What is 1+2?"]
    assert request == {"model": "m", "temperature": 0, "max_tokens": 9, "stop": ["\r\n"], "logit_bias": {"5": -1}}


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"graders": [lambda trial: LOCK]}, 'the sweep: benchmarks.sums.graders.0: <lambda> reads "LOCK"'),
        ({"graders": [lambda a, b: 1]}, "must take exactly one argument"),
        ({"prompt": lambda row: ""}, "benchmarks.sums.prompt is a function"),
        ({"graders": at_most(1)}, "benchmarks.sums.graders is a function"),
        ({"source": iter([{}])}, "can be read only once"),
        ({"source": [{"text": "a"}]}, "<list of benchmarks.sums>"),
        ({"target": {1, 2}}, "benchmarks.sums.target is a set"),
        ({"target": [None]}, "benchmarks.sums.target.0 is None"),
        ({"prompt": "\ud800"}, "surrogate"),
        ({"promt": "x"}, 'Did you mean "prompt"'),
    ],
)
def test_a_mistake_is_named_before_anything_is_bought(sweep, project, endpoint, keys, message):
    sweep["benchmarks"]["sums"] |= keys

    with pytest.raises(owed.InputError, match=message):
        owed.run(sweep)
    assert not endpoint.requests
    assert not project.run_folder.exists()


@pytest.mark.parametrize("given", [{}, ["eval.toml"], 5])
def test_what_is_no_sweep_is_an_input_error(given):
    with pytest.raises(owed.InputError):
        owed.plan(given)


def test_results_become_data_frames_and_tables(sweep, endpoint):
    sweep["models"]["<b>$hot"] = sweep["models"]["m"] | {"sampling": {"temperature": 1}}
    plan, summary = owed.plan(sweep), owed.run(sweep)
    trials, comparison = owed.export(summary.run).to_pandas(), owed.compare(summary.run, models=["m", "<b>$hot"])

    assert plan.to_pandas().to_infer.tolist() == [20, 20]
    assert summary.to_pandas().set_index("model").score.to_dict() == {"m": 0.9, "<b>$hot": 0}
    assert trials.groupby("model").passed.sum().to_dict() == {"m": 18, "<b>$hot": 0}
    assert comparison.to_pandas().difference.tolist() == [pytest.approx(-0.9)]
    assert owed.show(summary.run, wrong=True, model="m").to_pandas().id.tolist() == ["t9", "t19"]
    assert "score_numeric" in owed.export(summary.run, search="nowhere").to_pandas().columns
    for result in (plan, summary, comparison, owed.show(summary.run)):
        assert "<table>" in result._repr_html_()
        assert "&lt;b&gt;$hot" in result._repr_html_()
        assert "<b>" not in result._repr_html_()


def test_a_dict_can_be_validated_and_its_tasks_listed(sweep):
    validation = owed.validate(sweep)

    assert validation.to_pandas().valid.tolist() == [20]
    assert "<table>" in validation._repr_html_()
    assert [task.prompt for task in owed.tasks(sweep, limit=1)] == ["What is 0+1?"]

"""`stop_when` with each kind of solver, and with a store on S3."""

import pytest

import owed
from support.lm_eval_tasks import ROWS, Engine, project_with_tasks, write_rows
from support.local import run_here
from support.project import sums


def stopped_cell(project):
    """Its one cell after a run, which must have stopped early and left nothing owed."""
    most = owed.plan(project.save()).to_infer
    summary = run_here(project)
    (cell,), plan = summary.cells, owed.plan(project.save())

    assert (summary.complete, plan.to_infer, plan.to_grade, bool(cell.stopped_early)) == (True, 0, 0, True)
    assert cell.scored <= summary.attempt.inferred <= most < cell.tasks
    assert owed.report(summary.run).cells == [cell]
    assert sum(row.passed for row in owed.export(summary.run)) / cell.scored == pytest.approx(cell.score)
    return cell


def many_questions():
    return [ROWS[n % len(ROWS)] | {"question": f"Is {n} odd?"} for n in range(300)]


def test_an_agent_stops_early(lab, endpoint):
    lab.rows, lab.benchmark["stop_when"] = sums(300), {"margin": 0.15}
    lab.agent("def solve(job): return job.model.chat(job.messages)", endpoint.url)

    assert stopped_cell(lab).scored == len(endpoint.take()) == 50


def test_log_likelihoods_stop_early(tmp_path):
    with Engine() as engine:
        project = project_with_tasks(tmp_path / "sweep", engine)
        project.rows = many_questions()
        keys = {"source": "tasks.jsonl", "prompt": "{{ question }}", "choices": "{{ options }}", "likelihood": True}
        project.sweep["benchmarks"] = {"pick": keys | {"target": "{{ label }}", "stop_when": {"margin": 0.12}}}

        assert 50 < stopped_cell(project).scored <= 100


@pytest.mark.slow
def test_an_lm_eval_task_stops_early_with_the_figures_of_its_sample(tmp_path):
    with Engine() as engine:
        project = project_with_tasks(tmp_path / "sweep", engine, lm_eval="tasks/choose.yaml")
        write_rows(project, many_questions())
        project.benchmark["stop_when"] = {"margin": 0.12}

        cell = stopped_cell(project)

    assert cell.metrics["acc,none"] == pytest.approx(cell.score)


def test_a_run_on_s3_stops_where_one_in_a_folder_does(project, s3_bucket):
    project.rows, project.benchmark["stop_when"] = sums(400), {"margin": 0.08}
    in_folder = stopped_cell(project)
    project.sweep["store"] = f"s3://{s3_bucket}/runs"

    assert stopped_cell(project) == in_folder

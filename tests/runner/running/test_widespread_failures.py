"""Failures count against a model unless they hit nearly every trial."""

import pytest

import owed
from owed_runner.running import widespread_failures
from support.endpoint import add_up, prompt_of, refused, said
from support.local import run_here
from support.project import sums

TOO_LONG = refused(400, "This model's maximum context length is 2048 tokens")


def too_long(endpoint, rows):
    for row in rows:
        row["question"] += " (long)"
    endpoint.answer = lambda request: TOO_LONG if "long" in prompt_of(request) else add_up(request)


@pytest.mark.parametrize(("tasks", "failing", "final"), [(20, 17, 17), (20, 18, 0), (4, 4, 4), (5, 5, 0)])
def test_failures_are_final_unless_there_are_several_and_hardly_any_replies(project, endpoint, tasks, failing, final):
    project.rows, project.models["m"]["concurrency"] = sums(tasks), 1
    too_long(endpoint, project.rows[:failing])

    cell = run_here(project).cells[0]

    assert (cell.counts.failed, cell.owed) == (final, failing - final)


def test_the_repeats_of_one_bad_prompt_are_final(project, endpoint):
    project.rows, project.benchmark["repeats"] = sums(1), 8
    too_long(endpoint, project.rows)

    assert run_here(project).cells[0].counts.failed == 8


def test_final_errors_makes_widespread_failures_count(project, endpoint):
    too_long(endpoint, project.rows)
    project.models["m"]["final_errors"] = ["maximum context length"]

    assert run_here(project).cells[0].counts.failed == 20


@pytest.mark.parametrize(("added", "final"), [(10, 10), (30, 0)])
def test_a_resume_in_which_many_trials_fail_and_none_works_leaves_them_owed(project, endpoint, added, final):
    run_here(project)
    project.rows += sums(added, start=20)
    too_long(endpoint, project.rows[20:])

    assert run_here(project).cells[0].counts.failed == final


def test_a_cell_that_only_fails_is_given_up_and_the_models_other_cells_finish(project, endpoint, monkeypatch):
    monkeypatch.setattr(widespread_failures, "_MOST_HELD", 10)
    project.rows, project.models["m"]["concurrency"] = sums(200), 2
    project.sweep["benchmarks"]["short"] = dict(project.benchmark)
    project.benchmark["prompt"] = "{{ question }} (long)"
    too_long(endpoint, [])
    monkeypatch.setattr("owed_runner.running.cell_run._LONGEST", 16)

    summary = run_here(project)

    assert [cell.scored for cell in summary.cells] == [0, 200]
    assert sum("long" in prompt_of(each) for each in endpoint.requests) < 200


def test_an_agent_that_swallows_the_failure_of_every_call_scores_nothing(lab, endpoint):
    lab.rows, endpoint.answer = sums(6), lambda _: TOO_LONG
    code = """
        def solve(job):
            try:
                return job.model.chat(job.prompt)
            except owed.CallFailed:
                return "I give up"
    """

    assert run_here(lab.agent(code, endpoint.url)).cells[0].scored == 0


def test_an_agents_call_that_the_context_cut_short_is_bought_again_when_it_changes(lab, endpoint):
    lab.agent("def solve(job):\n    return job.model.chat(job.prompt)", endpoint.url, context_length=2048)
    endpoint.answer = lambda request: (
        said("So", finish_reason="length") if "0+1" in prompt_of(request) else add_up(request)
    )
    assert (run_here(lab).cells[0].passed, owed.plan(lab.save()).to_infer) == (2, 0)

    endpoint.answer, lab.models["a"]["context_length"] = add_up, 4096

    assert (run_here(lab).cells[0].passed, len(endpoint.requests)) == (3, 4)


def test_a_short_try_in_which_every_task_fails_leaves_nothing_final(project, endpoint):
    too_long(endpoint, project.rows)

    assert run_here(project, limit=3).cells[0].scored == 0

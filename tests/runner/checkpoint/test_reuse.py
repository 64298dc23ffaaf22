"""`reuse_from`."""

import shutil

import pytest

import owed
from support.endpoint import add_up, prompt_of, refused
from support.local import run_here
from support.project import sums


def test_another_runs_answers_are_taken_and_this_one_then_stands_alone(project, endpoint):
    run_here(project)
    before = {name: state for name, state in project.files().items() if "runs/eval/" in name}
    project.sweep |= {"name": "wider", "reuse_from": ["eval"]}
    project.rows = sums(25)

    assert (owed.plan(project.save()).to_infer, run_here(project).attempt.inferred) == (5, 5)

    assert len(endpoint.requests) == 25
    assert before.items() <= project.files().items()
    shutil.rmtree(project.run_folder)
    rows = list(owed.export(project.folder / "runs/wider"))
    assert [(row.extracted, row.status) for row in rows] == [(str(2 * n + 1 + (n % 10 == 9)), "ok") for n in range(25)]


def test_only_good_answers_to_the_same_request_are_taken(project, endpoint):
    too_long = refused(400, "maximum context length")
    endpoint.answer = lambda request: too_long if "3+4" in prompt_of(request) else add_up(request)
    run_here(project)
    project.sweep |= {"name": "next", "reuse_from": ["runs/eval"]}
    assert owed.plan(project.save()).to_infer == 1

    project.models["m"]["sampling"]["temperature"] = 0.5

    assert owed.plan(project.save()).to_infer == 20


def test_a_run_that_is_not_there_is_named(project):
    project.sweep["reuse_from"] = ["last-week"]

    with pytest.raises(owed.InputError, match=r"reuse_from: .*last-week is not a run"):
        owed.plan(project.save())

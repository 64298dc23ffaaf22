"""Keys, and a run that was stored with them. A failure here means that users would owe their answers again."""

import shutil
from pathlib import Path

import pytest

import owed
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.planning.plan import look_up
from owed_runner.records import keys
from support.local import run_here

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("format-*")))
def stored(request, tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("FIXTURE_URL", endpoint.url)
    return shutil.copytree(FIXTURES / request.param, tmp_path / "stored")


def test_digests_are_pinned():
    assert keys.digest({"b": [1, 2.0, None, True], "a": "é\u2028"}).hex() == "eb7bf17e1634074ce7113ef0bd8dd510"
    assert keys.call_key({"model": "m"}, {"messages": []}, ["vote", 0]).hex() == "45105664f805a903ef567696f781326a"


@pytest.mark.usefixtures("released_graders")
def test_the_keys_of_answers_and_grades_are_pinned():
    with opened(Target(str(FIXTURES / "format-1/eval.toml"))) as (resolved, run):
        (state,) = look_up(resolved.cells, run.checkpoint.index)

    answers = [key.hex() for key in state.answer_keys[:2].tolist()]
    grades = [state.index.key[found[0]].tobytes().hex() for found in state.grades]
    assert answers == ["ee217932d12014001cfb4760a54a941d", "98e27868a4fc15838d10ac69993588ed"]
    assert grades == ["57ed870e95ab710e3fc49af54612a2ba", "3a49c787dbe57c858f9b6ce68f7db059"]


@pytest.mark.usefixtures("released_graders")
def test_a_stored_run_opens_whole_and_owes_nothing(stored):
    run = stored / "runs/eval"

    for plan in (owed.plan(stored / "eval.toml", strict=True), owed.plan(resume=run, strict=True)):
        assert (plan.to_infer, plan.to_grade, plan.refused, plan.cells[0].outcomes.kept) == (0, 0, None, 10)
    cell = owed.report(run).cells[0]
    assert (cell.scored, cell.passed, cell.counts.failed) == (10, 6, 2)
    assert [row.extracted for row in owed.export(run)][::2] == ["13", "15", None, "20", "21"]


@pytest.mark.usefixtures("released_graders")
def test_a_stored_run_keeps_its_answers_through_a_rename(stored):
    sweep = stored / "eval.toml"
    renamed = sweep.read_text().replace("[models.m]", "[models.n]").replace("[benchmarks.sums]", "[benchmarks.adding]")

    sweep.write_text(renamed)
    assert 'set renamed_from = "m" in [models.n]' in owed.plan(sweep).refused

    sweep.write_text(renamed.replace("[models.n]", '[models.n]\nrenamed_from = "m"'))
    assert owed.plan(sweep).cells[0].outcomes.kept == 10


def test_a_stored_run_can_be_carried_on(stored, endpoint, project):
    summary = run_here(project, resume=stored / "runs/eval", retry_failed=True)

    assert (summary.attempt.number, summary.cells[0].passed, len(endpoint.requests)) == (3, 8, 2)


@pytest.mark.usefixtures("released_graders")
def test_stored_runs_of_agents_choices_a_validation_and_a_tuning_open_whole(tmp_path):
    runs = shutil.copytree(FIXTURES / "kinds-1", tmp_path / "sweep") / "runs"

    for plan in (owed.plan(runs.parent / "eval.toml", strict=True), owed.plan(resume=runs / "eval", strict=True)):
        assert (plan.to_grade, plan.refused, [cell.outcomes.kept for cell in plan.cells]) == (0, None, [2, 2, 2])
    first = next(owed.export(runs / "eval"))
    assert (first.files, len(first.transcript)) == ({"notes.txt": "The answer is 3."}, 2)
    validation = owed.validate(resume=runs / "eval-validate")
    assert (validation.checked, [each.valid for each in validation.benchmarks]) == (0, [2, 2, 2])
    segments = sorted((runs / "eval-tune/segments").iterdir())
    assert owed.tune(resume=runs / "eval-tune").winner == "r02-1"
    assert sorted((runs / "eval-tune/segments").iterdir()) == segments

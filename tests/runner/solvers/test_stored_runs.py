"""A run of each kind of solver, stored by the first release, opens whole and owes nothing. Never edit the fixtures."""

import shutil

import pyarrow.parquet as pq
import pytest

import owed
from owed_runner.checkpoint import segments
from owed_runner.commands.run import run_sweep
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.tuning.command import tune
from owed_runner.validation.command import validate
from support.local import run_here, tune_here
from support.servers import ROOT


@pytest.fixture
def stored(tmp_path):
    return lambda kind: shutil.copytree(ROOT / "tests/fixtures/solvers-1" / kind, tmp_path / kind)


def no_executor():
    raise AssertionError("work is owed")


@pytest.mark.parametrize(("kind", "passed"), [("plain", 6), ("judged", 2), ("agent", 3), ("likelihood", 1)])
@pytest.mark.usefixtures("released_graders")
def test_a_stored_run_owes_nothing(stored, kind, passed):
    folder = stored(kind)

    for target in (Target(str(folder / "eval.toml")), Target(str(folder / "runs/eval"), resume=True)):
        summary = run_sweep(target, Options(strict=True), no_executor)
        assert (summary.complete, summary.cells[0].passed) == (True, passed)


@pytest.mark.parametrize(("kind", "passed"), [("plain", 6), ("judged", 2), ("agent", 3)])
def test_a_stored_run_keeps_its_scores_until_it_is_regraded_with_no_call(stored, project, kind, passed):
    run = stored(kind) / "runs/eval"
    before = owed.report(run)
    assert (before.complete, before.cells[0].passed) == (True, passed)
    assert "an upgrade has since corrected" in before.warnings[-1]

    summary = run_here(project, resume=run)

    assert (summary.complete, summary.cells[0].passed, summary.attempt.usage.calls) == (True, passed, 0)
    assert summary.attempt.graded == before.cells[0].scored


@pytest.mark.parametrize("kind", ["script", "guidance"])
def test_a_stored_tuning_is_regraded_with_no_call(stored, project, kind):
    run = stored(kind) / "runs/eval-tune"
    before = owed.report(run)
    for name in ("summary.json", "choice.json"):
        (run / name).unlink()

    tuning = tune_here(project, resume=run)

    assert (tuning.complete, tuning.winner, tuning.calls) == (True, "r02-1", before.calls)


def test_likelihoods_that_are_stored_only_as_text_can_be_regraded(stored, project):
    run = stored("likelihood") / "runs/eval"
    before = [row.extracted for row in owed.export(run)]
    settings = ['benchmarks.quiz.graders=[{kind="normalized", extract="likeliest"}]']

    summary = run_here(project, resume=run, settings=settings)

    assert (summary.attempt.inferred, summary.attempt.graded) == (0, 3)
    assert [row.extracted for row in owed.export(run)] == before == ["B", "B", "B"]


@pytest.mark.parametrize(("kind", "lost", "redone"), [("judged", "grade", (0, 3)), ("agent", "answer", (3, 3))])
def test_the_stored_calls_of_judges_and_agents_are_found_again(stored, project, endpoint, kind, lost, redone):
    run = stored(kind) / "runs/eval"
    for number, segment in enumerate(sorted((run / "segments").iterdir()), 1):
        table = pq.read_table(segment)
        segment.unlink()
        if kept := table.filter([each not in (lost, "grade") for each in table["kind"].to_pylist()]):
            name, data = segments.encode(kept, 1, number)
            (run / name).write_bytes(data)
    settings = [f'models.{name}.base_url="{endpoint.url}"' for name in ["m", "judge"][: 1 + (kind == "judged")]]

    summary = run_here(project, resume=run, settings=settings)

    assert (summary.complete, summary.attempt.inferred, summary.attempt.graded) == (True, *redone)
    assert endpoint.requests == []


@pytest.mark.usefixtures("released_graders")
def test_a_stored_validation_with_a_judge_and_hooks_owes_nothing(stored):
    validation = validate(Target(str(stored("validation") / "eval.toml")), None, Options(), 1, no_executor, None)

    assert [(each.valid, each.invalid) for each in validation.benchmarks] == [(3, 0), (2, 1)]


@pytest.mark.parametrize("kind", ["script", "guidance"])
@pytest.mark.usefixtures("released_graders")
def test_a_stored_tuning_is_replayed_to_its_winner_with_nothing_owed(stored, kind):
    folder = stored(kind)
    before = owed.report(folder / "runs/eval-tune")
    for name in ("summary.json", "choice.json"):  # With these it would be final, and its loop would not run.
        (folder / "runs/eval-tune" / name).unlink()

    tuning = tune(Target(str(folder / "eval.toml")), no_executor)

    assert (tuning.complete, tuning.winner, tuning.calls) == (True, "r02-1", before.calls)
    assert tuning.scores["test"].passed == before.scores["test"].passed

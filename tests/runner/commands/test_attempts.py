"""`owed attempts`, and `RUN@N`."""

import json
import shutil

import pytest

import owed
from owed_loaders.store import open_store
from owed_runner.checkpoint import compaction
from owed_runner.grading.graders.comparisons import Numeric
from support.history import passed
from support.local import run_here
from support.project import Project
from support.servers import ROOT


def test_each_attempt_gives_the_tasks_and_scores_of_its_time_also_after_compaction(nightly):
    assert compaction.compact(open_store(nightly), 4, set())

    assert [passed(f"{nightly}@{number}") for number in (1, 2, 3)] == [(9, 10), (18, 20), (18, 30)]
    summary = owed.report(f"{nightly}@2/")
    assert (summary.run, summary.as_of, summary.attempt.number, summary.usage.calls) == (f"{nightly}@2", 2, 2, 20)


def test_answers_bought_later_are_still_owed_at_an_earlier_attempt(project):
    run = run_here(project, limit=5).run
    run_here(project)

    assert [row.status for row in owed.export(f"{run}@1")] == ["ok"] * 5 + ["owed"] * 15
    assert passed(f"{project.save()}@1") == (5, 5)


def test_every_reading_command_takes_an_attempt(project, tmp_path):
    run = run_here(project).run
    project.rows[0]["answer"] = "wrong"
    project.benchmark["graders"] = [{"kind": "exact"}]
    run_here(project)
    then, baselines = f"{run}@1", tmp_path / "baselines.json"

    (pair,) = owed.compare(then, run).pairs
    assert (pair.score_a, pair.score_b, pair.targets_changed) == (0.9, 0.85, 1)
    assert (len(owed.show(then, wrong=True).trials), len(owed.show(run, wrong=True).trials)) == (2, 3)
    owed.save_baseline(then, baselines=baselines)
    assert owed.gate(then, baselines=baselines).exit_code == 0
    assert '"numeric"' in baselines.read_text()
    assert owed.checkout(then, tmp_path / "out").attempt == 1


def test_an_attempt_keeps_its_scores_when_an_upgrade_corrects_a_grader(project, monkeypatch):
    project.sweep["benchmarks"]["other"] = project.benchmark | {"prompt": "Say: {{ question }}"}
    run = run_here(project).run
    run_here(project, benchmarks=["sums"])
    identity = Numeric.identity.fget
    monkeypatch.setattr(Numeric, "identity", property(lambda self: identity(self) | {"version": 99}))

    assert (passed(run), passed(project.save()), owed.plan(project.save()).to_grade) == ((18, 20), (18, 20), 40)
    assert "the grades of sums, other come from" in owed.report(run).warnings[0]
    assert owed.report(f"{run}@2").warnings == []
    assert [cell.passed for number in (1, 2) for cell in owed.report(f"{run}@{number}").cells] == [18] * 4
    run_here(project)
    assert "version" in owed.compare(f"{run}@1", run).pairs[0].recipe_differences[0]
    assert owed.report(run).warnings == []


def test_a_grader_that_was_edited_and_not_yet_run_has_no_scores_at_that_attempt(project):
    project.sweep["benchmarks"]["other"] = project.benchmark | {"prompt": "Say: {{ question }}"}
    run = run_here(project).run
    project.sweep["benchmarks"]["other"]["extract"] = "whole"
    run_here(project, benchmarks=["sums"])

    assert [cell.scored for cell in owed.report(f"{run}@2").cells] == [20, 0]


def test_copies_from_another_run_appear_from_the_attempt_that_made_them(project, endpoint, tmp_path):
    other = run_here(Project(tmp_path / "other", tasks=20).hosted("m", endpoint.url)).run
    run = run_here(project, limit=5).run
    project.sweep["reuse_from"] = [other]
    run_here(project)

    assert (passed(f"{run}@1"), passed(f"{run}@2")) == ((5, 5), (18, 20))


def test_an_attempt_of_the_first_release_gives_the_scores_that_it_reported(tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/faults-1", tmp_path / "old") / "runs/eval"
    reported = json.loads((run / "summary.json").read_text())

    then = owed.report(f"{run}@{reported['attempt']['number']}")

    assert [(each.passed, each.scored) for each in then.cells] == [
        (each["passed"], each["scored"]) for each in reported["cells"]
    ]
    assert sum(each.scored for each in owed.report(run).cells) < sum(each.scored for each in then.cells)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [("@4", "no attempt 4. Its attempts are 1 to 3"), ("@0", "no attempt 0"), ("@last", "number of an attempt")],
)
def test_an_attempt_that_does_not_exist_is_refused(nightly, suffix, message):
    with pytest.raises(owed.InputError, match=message):
        owed.report(nightly + suffix)


def test_the_past_is_only_for_reading(nightly):
    for call in (owed.status, lambda name: owed.plan(resume=name)):
        with pytest.raises(owed.InputError, match="as it once stood"):
            call(f"{nightly}@2")


def test_a_run_whose_own_name_has_an_at_sign_is_taken_as_it_is(nightly):
    shutil.copytree(nightly, f"{nightly}@1")

    assert (passed(f"{nightly}@1"), passed(f"{nightly}@1@2")) == ((18, 30), (18, 20))


def test_attempts_are_listed_with_their_flags_and_what_each_bought(project):
    project.sweep["currency"] = "chf"
    project.models["m"]["prices"] = {"prompt": 1000, "completion": 1000}
    run = run_here(project, limit=5, models=["m"]).run
    summary = run_here(project, settings=["benchmarks.sums.system=Be brief."], reinfer=True)

    history = owed.attempts(run)

    assert [(each.number, each.inferred, each.flags) for each in history.attempts] == [
        (1, 5, ["--model m", "--limit 5"]),
        (2, 20, ["--reinfer", "--set 'benchmarks.sums.system=Be brief.'"]),
    ]
    assert "0.05 CHF  --model m --limit 5" in str(history)
    assert summary.currency == "CHF"


def test_a_killed_attempt_is_counted_from_its_records(nightly, project):
    path = project.run_folder / "attempts/000003.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"ended": None, "inferred": 0}))

    last = owed.attempts(nightly).attempts[-1]

    assert (last.inferred, last.stopped) == (10, "it was killed")


def test_flags_of_the_first_release_are_worked_out_from_what_it_selected(project):
    project.hosted("n", project.models["m"]["base_url"])
    run_here(project, models=["n"], limit=3)
    path = project.run_folder / "attempts/000001.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"flags": None}))

    assert owed.attempts(project.run_folder).attempts[0].flags == ["--model n", "--limit 3"]

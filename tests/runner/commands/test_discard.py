"""`owed discard`."""

import json
import shutil
from datetime import UTC, datetime

import pytest

import owed
from owed_runner.display.document import as_text
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.results.render import summary_blocks
from support.endpoint import add_up, prompt_of, refused
from support.generating_engine import GeneratingEngine
from support.history import broken, passed
from support.local import run_here
from support.project import Project
from support.servers import ROOT
from support.token_limits import outcomes, plan_at, project_on, run_at, store_partial_replies


def test_without_yes_it_says_what_it_would_do_and_writes_nothing(nightly, project):
    before = project.files()

    result = owed.discard(nightly, attempt=3)

    assert (result.applied, result.answers, result.to_infer, project.files()) == (False, 10, 10, before)
    assert "would discard 10 answers" in str(result)


def test_discarded_answers_are_owed_again_and_count_nowhere(nightly, project, endpoint):
    segments = set((project.run_folder / "segments").iterdir())

    owed.discard(nightly, attempt=3, reason="bad night", yes=True)

    assert owed.plan(project.save()).cells[0].reasons == ["the answers of 10 trials were discarded"]
    assert passed(nightly) == (18, 20)
    assert json.loads((project.run_folder / "summary.json").read_text())["cells"][0]["owed"] == 10
    assert json.loads((project.run_folder / "run.json").read_text()) == {"format": 4}
    assert set((project.run_folder / "segments").iterdir()) == segments
    (cell,) = run_here(project).cells
    assert (len(endpoint.requests), cell.passed, cell.discarded, cell.biased) == (10, 27, 10, False)
    assert (passed(f"{nightly}@3"), passed(f"{nightly}@4")) == ((18, 30), (27, 30))
    history = owed.attempts(nightly)
    assert [each.discarded for each in history.attempts] == [0, 0, 10, 0]
    assert "10 answers discarded (--attempt 3): bad night" in str(history)


def test_undo_brings_back_what_matches_and_leaves_the_past_as_it_was(nightly, project):
    owed.discard(nightly, attempt=[2, 3], yes=True)
    run_here(project)
    assert not owed.discard(nightly, undo=True).applied

    assert owed.discard(nightly, undo=True, attempt=3, id=["t20", "t21"], yes=True).answers == 2
    assert (passed(nightly), owed.report(nightly).cells[0].discarded) == ((25, 30), 18)
    assert owed.discard(nightly, undo=True, yes=True).answers == 18

    assert (passed(nightly), owed.report(nightly).cells[0].discarded) == ((18, 30), 0)
    assert passed(f"{nightly}@4") == (27, 30)
    assert not owed.discard(nightly, undo=True, yes=True).applied


def test_a_trial_can_be_discarded_twice_and_either_answer_brought_back(nightly, project):
    owed.discard(nightly, attempt=3, yes=True)
    run_here(project)
    owed.discard(nightly, attempt=4, yes=True)
    assert passed(nightly) == (18, 20)

    owed.discard(nightly, undo=True, attempt=4, model="m", yes=True)

    assert (passed(nightly), owed.report(nightly).cells[0].discarded) == ((27, 30), 10)


def test_it_selects_by_time_served_model_and_the_filters_of_show(nightly, project):
    with opened(Target(nightly, resume=True)) as (_, run):
        index = run.checkpoint.index
        start = datetime.fromtimestamp(index.time[index.attempt == 3].min() - 0.001, UTC)

    def count(**filters):
        return owed.discard(nightly, **filters).answers

    assert (count(since=start), count(until=start.isoformat()), count(since="2999-01-01")) == (10, 20, 0)
    assert (count(served_model="garbled"), count(served_model="garbled", id=["t1", "t25"])) == (10, 1)
    assert (count(wrong=True), count(wrong=True, attempt=[1, 2]), count(search="is 0.")) == (12, 2, 10)


def test_one_repeat_can_be_discarded(project):
    project.benchmark["repeats"] = 3
    run = run_here(project).run

    owed.discard(run, repeat=1, yes=True)

    assert {row.repeat for row in owed.export(run, status="owed")} == {1}
    assert owed.plan(project.save()).to_infer == 20


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({}, "say which answers"),
        ({"attempt": 9}, "no such attempt"),
        ({"repeat": 1}, "the last is 0"),
        ({"since": "yesterday"}, "is no time"),
        ({"since": "2027-01-02", "until": "2027-01-01"}, "not before"),
        ({"served_model": "garble"}, "garbled"),
        ({"model": "n"}, "no such model"),
        ({"attempt": 3, "reason": "caf\udce9"}, "not UTF-8"),
    ],
)
def test_a_bad_selection_is_refused_and_changes_nothing(nightly, project, filters, message):
    with pytest.raises(owed.InputError, match=message):
        owed.discard(nightly, yes=True, **filters)

    assert sorted(path.name for path in project.run_folder.glob("[dl][ie]*")) == []


def test_discarding_by_outcome_warns_and_marks_the_cell_in_every_report(nightly, project, tmp_path):
    project.sweep["suites"] = {"all": {"benchmarks": ["sums"]}}
    owed.save_baseline(nightly, baselines=tmp_path / "baselines.json")

    assert "biases the score" in owed.discard(nightly, wrong=True, yes=True).warnings[0]
    summary = run_here(project)

    assert (summary.cells[0].biased, summary.suites[0].biased) == (True, ["sums"])
    assert "biased by discards" in as_text(summary_blocks(summary))
    for result in (
        summary,
        owed.compare(f"{nightly}@3", nightly),
        owed.gate(nightly, baselines=tmp_path / "baselines.json"),
    ):
        assert any("12 trials were discarded for how they came out" in each for each in result.warnings)
    owed.discard(nightly, wrong=True, undo=True, yes=True)
    assert not owed.report(nightly).cells[0].biased


def test_answers_cannot_be_brought_back_for_how_they_came_out(nightly):
    owed.discard(nightly, attempt=1, yes=True)

    with pytest.raises(owed.InputError, match="would bias the score"):
        owed.discard(nightly, undo=True, passed=True, yes=True)


def test_the_mark_of_bias_follows_the_answers_into_another_run(nightly, project, endpoint, tmp_path):
    owed.discard(nightly, wrong=True, yes=True)
    run_here(project)
    user = Project(tmp_path / "user", tasks=30).hosted("m", endpoint.url)
    user.sweep["reuse_from"] = [nightly]

    assert owed.report(user.save()).cells[0].biased
    assert run_here(user).cells[0].biased
    assert owed.report(user.run_folder).cells[0].biased
    assert owed.plan(user.save()).warnings == []  # Two replacements are word for word the answers that were discarded.


@pytest.mark.parametrize("are_calls_instant", [False, True])
def test_calls_that_an_interrupted_agent_would_replay_are_counted(lab, endpoint, monkeypatch, are_calls_instant):
    if are_calls_instant:
        monkeypatch.setattr("owed_runner.models.client.client.round", lambda *_: 0.0, raising=False)
    code = """
        def solve(job):
            reply = job.model.chat(job.messages)
            job.model.chat([{"role": "user", "content": "1+1"}])
            return reply
    """
    lab.agent(code, endpoint.url, max_infra_retries=0)
    endpoint.answer = lambda request: refused(500, "down") if prompt_of(request) == "1+1" else broken(request)
    run = run_here(lab).run
    endpoint.answer = add_up
    assert run_here(lab).cells[0].passed == 0

    result = owed.discard(run, attempt=1)

    assert "would discard 0 answers, 3 stored calls" in str(result)
    assert "with --attempt 2" in result.warnings[0]


def test_an_attempts_answers_to_an_earlier_prompt_are_discarded_too(project, endpoint):
    run = run_here(project).run
    run_here(project, settings=["benchmarks.sums.system=Be brief."], reinfer=True)

    result = owed.discard(run, attempt=1, yes=True)

    assert (result.answers, result.cells, result.to_infer) == (20, [], 0)
    assert owed.plan(project.save()).to_infer == 20


def test_a_failure_that_a_discarded_retry_had_replaced_does_not_come_back(project, endpoint):
    endpoint.answer = lambda request: refused(400, "content_filter") if "3+4" in str(request) else add_up(request)
    run = run_here(project).run
    endpoint.answer = broken
    assert run_here(project, retry_failed=True).attempt.inferred == 1

    assert owed.discard(run, attempt=2, yes=True).to_infer == 1
    assert owed.discard(run, attempt=2, undo=True, yes=True).to_infer == 0


def test_reuse_from_offers_no_discarded_answer_whichever_run_discarded_it(nightly, endpoint, tmp_path):
    user = Project(tmp_path / "user", tasks=30).hosted("m", endpoint.url)
    user.sweep["reuse_from"] = [nightly]
    owed.discard(nightly, attempt=3, yes=True)
    assert run_here(user).attempt.inferred == 10

    assert owed.discard(user.run_folder, id=["t1", "t2"], yes=True).answers == 2

    assert run_here(user).attempt.inferred == 2
    assert passed(user.run_folder) == (27, 30)


def test_a_plan_warns_of_copies_that_their_source_has_since_discarded(nightly, endpoint, tmp_path):
    user = Project(tmp_path / "user", tasks=30).hosted("m", endpoint.url)
    user.sweep["reuse_from"] = [nightly]
    run_here(user)

    owed.discard(nightly, attempt=3, yes=True)

    assert "10 answers" in owed.plan(user.save()).warnings[0]
    owed.discard(user.run_folder, attempt=0, served_model="garbled", yes=True)
    assert (owed.plan(user.save()).warnings, run_here(user).attempt.inferred) == ([], 10)
    assert passed(user.run_folder) == (27, 30)


@pytest.mark.parametrize("filters", [{"attempt": 1}, {"model": "a"}, {"served_model": "garbled"}])
def test_an_agents_discarded_trial_does_not_replay_its_calls(lab, endpoint, tmp_path, filters):
    lab.agent("def solve(job): return job.model.chat(job.messages)", endpoint.url)
    endpoint.answer = broken
    run = run_here(lab).run
    endpoint.answer = add_up

    owed.discard(run, yes=True, **filters)

    lab.sweep |= {"name": "second", "reuse_from": [run]}
    assert run_here(lab).cells[0].passed == 3
    del lab.sweep["name"], lab.sweep["reuse_from"]
    assert (run_here(lab).cells[0].passed, len(endpoint.requests)) == (3, 9)


@pytest.fixture
def generating(tmp_path):
    with GeneratingEngine() as engine:
        yield engine, project_on(engine, tmp_path / "sweep")


def test_replies_that_were_continued_from_discarded_ones_go_with_them(generating):
    _, project = generating
    run_at(project, 16)
    run = run_at(project, 48).run

    owed.discard(run, attempt=2, yes=True)
    assert outcomes(plan_at(project, 48).cells[0]) == {"kept": 3, "continued": 7}
    owed.discard(run, undo=True, yes=True)
    owed.discard(run, attempt=1, yes=True)

    assert (plan_at(project, 48).to_infer, plan_at(project, 48).kept_tokens) == (10, 0)


def test_a_discarded_reply_is_not_cut_again_from_the_longer_one(generating):
    _, project = generating
    run_at(project, 48)
    run = run_at(project, 16).run

    assert owed.discard(run, attempt=2).answers == 0
    assert owed.discard(run, truncated=True, yes=True).to_infer == 7


@pytest.mark.parametrize("filters", [{"attempt": 1}, {"attempt": 1, "model": "m"}])
def test_tokens_that_a_discarded_attempt_left_in_flight_are_not_continued(generating, filters):
    engine, project = generating
    run = run_at(project, 48, limit=2).run
    store_partial_replies(project, engine, {8: 20})
    assert plan_at(project, 48).kept_tokens == 20

    assert owed.discard(run, yes=True, **filters).unfinished == 1

    assert plan_at(project, 48).kept_tokens == 0
    owed.discard(run, undo=True, yes=True, **filters)
    assert plan_at(project, 48).kept_tokens == 20


def test_answers_of_the_first_release_are_chosen_by_their_attempts_time(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("FIXTURE_URL", endpoint.url)
    run = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "old") / "runs/eval"
    first = owed.attempts(run).attempts[0]
    within = datetime.fromisoformat(first.started).replace(microsecond=1000)

    assert owed.discard(run, until=first.started).answers == 0
    result = owed.discard(run, until=within, yes=True)

    assert result.answers == owed.plan(resume=run).to_infer == 10  # Both attempts began in that second.
    assert "only partly in that period: 1, 2." in result.warnings[0]


def test_a_damaged_list_of_discards_is_refused_and_never_ignored(nightly, project):
    owed.discard(nightly, attempt=3, yes=True)
    (project.run_folder / "discards/000001.json").write_text("{")

    with pytest.raises(owed.InputError, match=r"000001\.json is damaged"):
        owed.report(nightly)


def test_a_driver_that_planned_before_a_discard_notices_it(nightly):
    with opened(Target(nightly, resume=True)) as (_, run):
        owed.discard(nightly, attempt=3, yes=True)

        assert run.refresh()
        assert not run.checkpoint.index.is_answer[run.checkpoint.index.attempt == 3].any()


@pytest.mark.usefixtures("released_graders")
def test_a_stored_run_with_discards_opens_whole(tmp_path):
    """In fixtures/discards-4, attempt 1 was broken and was discarded, and its answer to t0 was then brought back."""
    run = shutil.copytree(ROOT / "tests/fixtures/discards-4", tmp_path / "stored") / "runs/eval"

    assert [passed(f"{run}{suffix}") for suffix in ("@1", "@2", "")] == [(0, 4), (4, 4), (3, 4)]
    assert owed.plan(resume=run, strict=True).to_grade == 0

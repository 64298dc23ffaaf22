"""A run in which the first release made faults final. Never edit the fixtures.

In fixtures/faults-1, each task of `mixed` met another fault, which `MIXED` names. Every prompt was too long for
`small`, `silent` never answered, one call of `agent` was broken off, and `crasher` is an agent that always raises.
Of the votes of the judge of `sound`, one was broken off and one was inside reasoning marks. `catcher` is an
agent that caught a 413.
fixtures/faults-2 is that run in format 2, after one more attempt.
"""

import json
import shutil
import tomllib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import owed
from owed_runner.checkpoint import segments
from support.endpoint import add_up, said
from support.local import run_here
from support.project import Project, sums
from support.servers import ROOT

MIXED = {
    "network_error": "owed",
    "an unknown finish reason": "owed",
    "no text and no finish reason": "owed",
    "filtered, in other words": "failed",
    "reasoning marks": "owed",
    "model_length": "owed",
    "413": "owed",
    "no room for max_tokens": "owed",
    "too long": "failed",
    "cut short by the context": "ok",
    "cut off at max_tokens": "ok",
    "filtered": "failed",
    "sound": "ok",
}


def copy_of(fixture, tmp_path, endpoint):
    project = Project(shutil.copytree(ROOT / "tests/fixtures" / fixture, tmp_path / fixture), tasks=len(MIXED))
    project.sweep = tomllib.loads((project.folder / "eval.toml").read_text())
    endpoint.answer = lambda request: said("VERDICT: PASS") if request["model"] == "judge" else add_up(request)
    for model in project.models.values():
        model["base_url"] = endpoint.url
    return project


@pytest.fixture
def old(tmp_path, endpoint):
    return copy_of("faults-1", tmp_path, endpoint)


def owed_of(project):
    return {cell.model: (cell.to_infer, cell.to_grade) for cell in owed.plan(project.save()).cells}


@pytest.mark.usefixtures("released_graders")
def test_only_what_a_fault_made_final_is_owed_again_and_the_plan_says_why(old):
    old.save()
    before = old.files()

    cells = owed.plan(old.folder / "eval.toml").cells

    assert [(cell.to_infer, cell.to_grade) for cell in cells] == [
        (5, 7),
        (13, 13),
        (13, 13),
        (1, 1),
        (0, 0),
        (1, 1),
        (0, 0),
        (0, 2),
    ]
    assert any("network_error" in reason for reason in cells[0].reasons)
    assert "nearly every other" in cells[1].reasons[0]
    assert old.files() == before
    assert [row.status for row in owed.export(old.save()) if row.model == "mixed"] == list(MIXED.values())


@pytest.mark.parametrize("run", [run_here, pytest.param(lambda project: project.json("run"), marks=pytest.mark.slow)])
def test_one_attempt_mends_the_run_and_older_releases_then_refuse_it(old, endpoint, run):
    run(old)

    assert (owed.report(old.save()).complete, len(endpoint.requests)) == (True, 35)
    rows = [row for row in owed.export(old.save()) if row.model == "mixed"]
    assert (rows[4].output, rows[4].reasoning, rows[4].passed) == ("I can't say.", "Is it 9?", False)
    assert (rows[0].passed, rows[5].truncated) == (True, True)
    assert json.loads((old.run_folder / "run.json").read_text())["format"] == 2
    assert set(owed_of(old).values()) == {(0, 0)}
    (old.run_folder / "amendments.json").write_text("damaged")
    assert set(owed_of(old).values()) == {(0, 0)}


@pytest.mark.usefixtures("released_graders")
def test_a_stored_reply_with_an_accepted_finish_reason_is_kept(old):
    old.models["mixed"]["accept_finish_reasons"] = ["halted"]

    assert owed_of(old)["mixed"] == (4, 6)


@pytest.mark.usefixtures("released_graders")
def test_old_results_that_met_the_context_are_owed_once_it_is_raised(old):
    old.models["mixed"]["context_length"] = 4096

    assert owed_of(old)["mixed"] == (7, 9)


def test_another_run_reuses_only_the_sound_answers_as_they_read_today(old, tmp_path):
    new = Project(tmp_path / "new", tasks=0)
    new.rows, new.sweep = sums(len(MIXED)), old.sweep | {"reuse_from": [str(old.run_folder)]}
    new.sweep |= {"models": {"mixed": old.models["mixed"]}, "benchmarks": {"sums": old.benchmark}}

    assert run_here(new).attempt.inferred == 8
    del new.sweep["reuse_from"]
    assert owed_of(new) == {"mixed": (0, 0)}
    assert list(owed.export(new.save()))[4].output == "I can't say."


def test_a_sound_run_of_the_first_release_keeps_its_format(tmp_path, endpoint):
    project = copy_of("solvers-1/plain", tmp_path, endpoint)
    project.rows = sums(4)

    assert run_here(project).saved.answers == 4
    assert json.loads((project.run_folder / "run.json").read_text())["format"] == 1


@pytest.mark.usefixtures("released_graders")
def test_a_stored_run_of_format_2_owes_nothing(tmp_path, endpoint):
    project = copy_of("faults-2", tmp_path, endpoint)

    assert set(owed_of(project).values()) == {(0, 0)}
    assert [cell.passed for cell in owed.report(project.save()).cells] == [7, 12, 12, 12, 0, 12, 12, 13]


@pytest.mark.parametrize("kind", ["script", "guidance"])
def test_an_old_tuning_stays_final_and_warns_only_if_a_result_was_misjudged(tmp_path, kind):
    project = Project(shutil.copytree(ROOT / "tests/fixtures/solvers-1" / kind, tmp_path / kind), tasks=0)
    run = project.folder / "runs/eval-tune"
    before = project.owed("tune", "eval.toml", save=False)
    stored = pq.read_table(run / "segments")
    rows = stored.to_pylist()
    first = next(row for row in rows if '"finish_reason":"stop"' in row["payload"])
    first["payload"] = first["payload"].replace('"stop"', '"network_error"')
    name, data = segments.encode(pa.Table.from_pylist(rows, stored.schema), 1, 1)
    for segment in (run / "segments").iterdir():
        segment.unlink()
    (run / name).write_bytes(data)

    after = project.owed("tune", "eval.toml", save=False)

    assert "misjudged" not in before.stderr
    assert "an earlier release misjudged 1 result," in after.stderr
    assert after.stdout == before.stdout

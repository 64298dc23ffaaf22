import json
import os
import shutil

import pytest

import owed
from support.project import sums
from support.results import command, document, rerun, wrong_on
from support.servers import ROOT

SAVE, PROMOTE = (("baseline", verb, "eval.toml", "--baselines", "b.json") for verb in ("save", "promote"))
STORED = ROOT / "tests/fixtures/baselines-1.json"


def stored(project):
    return json.loads((project.folder / "b.json").read_text())


def action(project, *arguments):
    return document(project, *arguments)["cells"][0]["action"]


def test_the_same_results_give_the_same_bytes_with_one_line_a_task(project):
    command(project, "run", "eval.toml")
    command(project, *SAVE)
    first = (project.folder / "b.json").read_text()
    project.rows.reverse()
    command(project, "run", "eval.toml")

    assert action(project, *SAVE) == "unchanged"
    owed.save_baseline(project.run_folder, project.folder / "again.json")

    assert (project.folder / "b.json").read_text() == (project.folder / "again.json").read_text() == first
    assert sum('"id": "t' in line and '"passed"' in line for line in first.splitlines()) == 20
    assert str(project.folder) not in first


def test_promoting_takes_a_gain_of_5_percent_and_archives_the_old_one(project, endpoint):
    project.rows, project.sweep["infrastructure"] = sums(50), {"gpu": "A100"}
    rerun(project, endpoint, wrong_on(m=range(10)))
    command(project, *SAVE)
    project.sweep["infrastructure"] = {"gpu": "H100"}
    rerun(project, endpoint, wrong_on(m=range(9)))
    assert "80.0% → 82.0% is not a gain of 5%" in command(project, *PROMOTE).stdout
    assert "it is a capability baseline" in command(project, *SAVE, code=2).stderr

    rerun(project, endpoint, wrong_on(m=range(8)))
    assert action(project, *PROMOTE) == "replaced"

    (new,), (old,) = stored(project)["baselines"], stored(project)["archive"]
    assert [(each["score"], each["infrastructure"]["infrastructure.gpu"]) for each in (old, new)] == [
        (0.8, "A100"),
        (0.84, "H100"),
    ]


@pytest.mark.parametrize(
    ("kind", "promoted", "forced"),
    [("capability", "kept", "replaced"), ("canary", "kept", "kept"), ("experimental", "replaced", "unchanged")],
)
def test_nine_samples_promote_only_an_experiment_and_force_never_a_canary(project, endpoint, kind, promoted, forced):
    project.rows = sums(9)
    rerun(project, endpoint, wrong_on(m=range(5)))
    command(project, *SAVE, "--kind", kind)
    rerun(project, endpoint, wrong_on())

    assert [action(project, *PROMOTE), action(project, *PROMOTE, "--force")] == [promoted, forced]

    command(project, *SAVE, "--force")
    assert [(each["kind"], each["score"]) for each in stored(project)["baselines"]] == [(kind, 1)]


def test_an_unfinished_cell_is_no_baseline(project):
    command(project, "run", "eval.toml", "--limit", 5)
    assert "15 of its 20 trials are still owed" in command(project, *SAVE, code=3).stderr
    assert not (project.folder / "b.json").exists()


def test_a_failed_write_leaves_the_old_file(project, endpoint, monkeypatch):
    command(project, "run", "eval.toml")
    command(project, *SAVE)
    before = stored(project), sorted(os.listdir(project.folder))

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in command(project, *SAVE, "--force", "--kind", "canary", code=2).stderr
    assert (stored(project), sorted(os.listdir(project.folder))) == before


def test_a_stored_file_of_version_1_still_gates(project, endpoint):
    shutil.copy(STORED, project.folder / "b.json")
    project.rows = sums(6)
    rerun(project, endpoint, wrong_on(m={2}))

    (cell,) = document(project, "gate", *SAVE[2:], code=1)["cells"]

    assert (cell["kind"], cell["tasks"], cell["regressed"]) == ("canary", 6, ["t2"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"version": 1,\n  "baselines"',
            '"version": 4,\n  "cells"',
            "has version 4, and this owed reads up to version 3",
        ),
        ('"kind": "canary"', '"kind": "other"', "is corrupt"),
        ('"passed": 1', '"passed": 2', "impossible results"),
        ('{"numeric": 1.0}', "{}", "impossible results"),
        ('  "baselines"', '<<<<<<< HEAD\n  "baselines"', "merge conflict"),
    ],
)
def test_a_bad_file_is_refused_and_never_overwritten(project, old, new, message):
    text = STORED.read_text().replace(old, new, 1)
    project.write("b.json", text)

    for arguments in (("gate", *SAVE[2:]), (*SAVE, "--force"), PROMOTE):
        assert message in command(project, *arguments, code=2).stderr
    assert (project.folder / "b.json").read_text() == text

"""A task's files are in its answer's key."""

import os
import shutil

import pytest

import owed
from support.local import run_here


def rename(folder):
    (folder / "notes.md").rename(folder / "readme.md")


EDITS = {
    "edited": (lambda folder: (folder / "ledger.txt").write_text("1\n9\n"), "ledger.txt changed"),
    "added": (lambda folder: (folder / "more.txt").touch(), "more.txt added"),
    "renamed": (rename, "notes.md removed, readme.md added"),
    "deleted": (lambda folder: (folder / "notes.md").unlink(), "notes.md removed"),
    "line ends": (lambda folder: (folder / "ledger.txt").write_bytes(b"1\r\n2\r\n"), "ledger.txt changed"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_changed_file_restarts_its_task_alone(lab, totals, edit):
    lab.write("tasks/t1/notes.md", "notes")
    run_here(lab.with_ledgers().agent(totals))
    assert sorted(lab.take_notes()) == [["ledger.txt"], ["ledger.txt"], ["ledger.txt", "notes.md"]]
    change, words = EDITS[edit]

    change(lab.folder / "tasks/t1")

    cell = owed.plan(lab.save()).cells[0]
    assert (cell.outcomes.restarted, cell.outcomes.kept) == (1, 2)
    assert cell.reasons == [f"the files of 1 task changed: {words}"]
    run_here(lab)
    assert len(lab.take_notes()) == 1
    assert words in (lab.run_folder / "run.log").read_text()


def test_ignored_files_and_times_change_nothing_and_a_hidden_file_only_regrades(lab, totals):
    lab.with_ledgers().agent(totals).benchmark["target"] = "{{ read('tasks/' ~ uid ~ '/key/total.txt') }}"
    assert run_here(lab).cells[0].passed == 3
    os.utime(lab.folder / "tasks/t0/ledger.txt", (0, 0))
    lab.write("tasks/t0/.DS_Store", "x")
    lab.write("tasks/t0/__pycache__/a.pyc", "x")
    assert owed.plan(lab.save()).to_grade == 0

    lab.write("tasks/t0/key/total.txt", "99")

    plan = owed.plan(lab.save())
    assert (plan.to_infer, plan.to_grade) == (0, 1)
    assert plan.cells[0].reasons == ["the hidden files of 1 task changed: key/total.txt changed"]
    assert run_here(lab).cells[0].passed == 2


def test_each_of_two_agents_sees_the_edited_ledger(lab, totals):
    lab.with_ledgers().agent(totals).agent(totals.replace("path", "file"), name="b")
    run_here(lab)
    lab.write("tasks/t0/ledger.txt", "40\n2\n")

    run_here(lab, models=["a"])
    assert [trial.output for trial in lab.trials() if trial.id == "t0"] == ["42", None]

    assert run_here(lab, models=["b"]).attempt.inferred == 1
    assert [trial.output for trial in lab.trials() if trial.id == "t0"] == ["42", "42"]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("tasks", ["t0", "t0/ledger.txt", "t1", "t1/ledger.txt", "t2", "t2/ledger.txt"]),
        ("tasks/{{ uid }}/*.txt", ["ledger.txt"]),
        (["tasks/{{ uid }}/ledger.txt", "empty", ""], ["ledger.txt"]),
        ("empty", []),
    ],
)
def test_files_folders_and_globs_come_the_same_from_a_bundle(lab, files, names):
    lab.with_ledgers().agent(
        "def solve(job):\n    note(sorted(str(p.relative_to(job.workdir)) for p in job.workdir.rglob('*')))"
    )
    (lab.folder / "empty").mkdir()
    lab.benchmark["files"] = files
    run_here(lab, limit=1)
    for name in ("tasks", "empty"):
        shutil.rmtree(lab.folder / name)

    assert run_here(lab, resume=lab.run_folder).attempt.inferred == 2
    assert lab.take_notes() == [names] * 3


def test_a_plain_models_prompt_reads_a_file_and_its_files_are_in_the_key(lab, endpoint):
    lab.with_ledgers().hosted("m", endpoint.url).write("sum.txt", "\ufeff0+1 {{ 2 }}\r\n")
    lab.benchmark["prompt"] = "{{ read('sum.txt') }}"
    run_here(lab)
    assert endpoint.requests[0]["messages"][0]["content"] == "0+1 {{ 2 }}\n"
    assert owed.plan(resume=lab.run_folder).to_grade == 0

    lab.write("tasks/t0/ledger.txt", "0")
    assert owed.plan(lab.save()).to_infer == 1
    lab.write("sum.txt", "1+1")
    assert owed.plan(lab.save()).to_infer == 3


@pytest.mark.parametrize("key", ["files", "prompt"])
@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("../outside.txt", "outside the sweep's folder"),
        ("tasks/../../outside.txt", "outside the sweep's folder"),
        ("{absolute}", "outside the sweep's folder"),
        ("link.txt", "leads out of the sweep's folder"),
        ("linked/outside.txt", "leads out of the sweep's folder"),
        ("absent.txt", "absent.txt. (does not exist|is not a file)"),
    ],
)
def test_a_path_from_a_row_cannot_leave_the_sweeps_folder(lab, key, path, words):
    outside = lab.folder.parent / "outside.txt"
    outside.write_text("private")
    (lab.folder / "link.txt").symlink_to(outside)
    (lab.folder / "linked").symlink_to(outside.parent)
    lab.rows = [lab.rows[0] | {"path": path.format(absolute=outside)}]
    lab.benchmark[key] = "{{ path }}" if key == "files" else "{{ read(path) }}"

    with pytest.raises(owed.InputError, match=f"tasks.jsonl:1: .*{words}"):
        list(owed.tasks(lab.save()))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"files": "."}, "the sweep's own folder"),
        ({"files": "*.jsonl"}, "holds the targets"),
        ({"files": "bad"}, "leads out"),
        ({"files": ["tasks/t0", "tasks/t1"]}, "would both be"),
        ({"prompt": "{{ read('tasks/t0/key/total.txt') }}"}, "matches hidden"),
    ],
)
def test_files_that_would_leak_or_collide_are_refused(lab, keys, words):
    lab.write("bad/fine.txt", "")
    (lab.folder / "bad/link").symlink_to(lab.folder.parent / "notes")
    lab.with_ledgers().benchmark.update(keys)

    with pytest.raises(owed.InputError, match=words):
        list(owed.tasks(lab.save()))


def test_a_hidden_pattern_that_matches_nothing_draws_a_warning(lab, totals):
    lab.with_ledgers().agent(totals).benchmark["hidden"] = ["kye/*"]

    assert "hidden matches no file" in owed.plan(lab.save()).warnings[0]

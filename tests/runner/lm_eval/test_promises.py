"""Nothing is bought twice and nothing stale is reused, whatever is edited."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import owed
from owed_runner.lm_eval.snapshot import package_folder
from support import hub
from support.lm_eval_tasks import ROWS, edit, write_rows
from support.local import run_here


def builds(caplog):
    """How often lm-eval has built requests since this was last called."""
    found = sum("is building" in message for message in caplog.messages)
    caplog.clear()
    return found


def test_edited_metric_or_filter_regrades_and_only_an_edited_row_is_bought(project, engine):
    (before,) = run_here(project).cells

    edit(project, "tasks/write.yaml", "group_select: -1", "group_select: 0")
    edit(project, "tasks/utils.py", "max(values)", "min(values)")
    write_rows(project, [*ROWS[:-1], ROWS[-1] | {"question": "New?"}])
    plan = owed.plan(project.save())
    (after,) = run_here(project).cells

    assert (plan.to_infer, plan.to_grade, len(engine.generated)) == (1, 8, 9)
    assert after.metrics["exact_match,last"] != before.metrics["exact_match,last"]
    assert (before.metrics["spaces,whole"], after.metrics["spaces,last"]) == (6, 0)
    row = next(owed.export(project.run_folder))
    assert (row.id, row.task, row.target, row.output[:8]) == (0, ROWS[0], "0", " <think>")
    grade = row.grades["exact_match"]
    assert (grade.task_version, grade.lm_eval_version) == ("2.5", after.lm_eval.version)
    assert grade.metrics["exact_match,last"] == row.passed == (row.extracted == "0")


@pytest.mark.slow
def test_two_tasks_that_ask_the_same_buy_it_once(project, engine):
    project.write("tasks/again.yaml", "include: write.yaml\ntask: again\ndoc_to_target: '{{label + 3}}'\n")
    project.sweep["benchmarks"] = {
        "both": {"lm_eval": ["tasks/write.yaml", "tasks/again.yaml"]},
        "alone": {"lm_eval": "tasks/again.yaml", "score": "characters,whole"},
    }

    summary = run_here(project, limit=3)
    assert (len(engine.generated), [cell.scored for cell in summary.cells]) == (3, [6, 3])
    both, alone = run_here(project).cells

    assert (len(engine.generated), both.scored, alone.scored) == (8, 16, 8)
    assert both.groups["again"].score == alone.metrics["exact_match,last"] != both.groups["write"].score
    assert "lm-eval gives no figure" in both.warnings[0]
    assert (alone.scale.higher_is_better, alone.score) == (False, alone.metrics["characters,whole"])


@pytest.mark.slow
def test_raising_a_tasks_repeats_buys_only_the_new_samples_and_a_discard_buys_them_all(project, engine):
    project.benchmark["lm_eval"] = "tasks/vote.yaml"
    run_here(project)
    edit(project, "tasks/vote.yaml", "repeats: 3", "repeats: 5")

    assert owed.plan(project.save()).cost.requests == 16
    assert run_here(project).complete
    assert sorted(each["seed"] for each in engine.generated) == sorted([*range(5)] * 8)

    owed.discard(project.run_folder, id=0, yes=True)
    assert owed.plan(project.save()).cost.requests == 5
    run_here(project)
    assert len(engine.generated) == 45


@pytest.mark.slow
def test_upgrade_of_lm_eval_regrades_and_buys_nothing(project, engine, tmp_path):
    run_here(project)
    newer, ignored = tmp_path / "newer" / "lm_eval", shutil.ignore_patterns("__pycache__")
    shutil.copytree(package_folder(), newer, ignore=lambda at, names: _all_but_core(at, names) | ignored(at, names))
    with (newer / "filters" / "selection.py").open("a") as file:
        file.write("# A later release.\n")
    project.environment["PYTHONPATH"] = str(newer.parent)

    plan = project.json("plan")

    assert (plan["to_infer"], plan["to_grade"], plan["needs_inference"]) == (0, 8, False)


def _all_but_core(folder, names):
    return {name for name in names if Path(folder).name == "tasks" and not name.endswith(".py")}


@pytest.mark.slow
def test_cached_plan_notices_an_edit_that_keeps_the_size_and_date(project, tmp_path, caplog):
    caplog.set_level("INFO", "owed")
    hub.write_files(tmp_path / "mirror" / "org" / "set", {"test.jsonl": b'{"question": "OLD"}\n'})
    project.sweep["hub_mirror"] = str(tmp_path / "mirror")
    project.write(
        "tasks/write.yaml",
        "include: ../../_shared\ntask: own\ndataset_path: org/set\ntest_split: test\n"
        "doc_to_text: question\ndoc_to_target: question\n",
    )
    project.write("../_shared", "description: OLD\n")

    def prompt():
        return next(owed.tasks(project.save())).prompt

    assert (prompt(), prompt(), builds(caplog)) == ("OLDOLD", "OLDOLD", 1)
    for path, expected in ((tmp_path / "mirror/org/set/test.jsonl", "OLDNEW"), (tmp_path / "_shared", "NEWNEW")):
        replace_unnoticeably(path)
        assert prompt() == expected


def replace_unnoticeably(path):
    was = path.stat()
    path.write_text(path.read_text().replace("OLD", "NEW"))
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))


@pytest.mark.slow
def test_grading_has_all_that_a_tasks_own_code_relies_on(project, engine, tmp_path):
    """That is a variable filled while reading, a late import, and a file elsewhere. Stale bytecode must not count."""
    project.write("late.py", "WORD = 'OLD'\n")
    project.write("../elsewhere.txt", "OLD")
    project.write(
        "tasks/own.py",
        f"""
import pathlib
SEEN = set()
def note(dataset):
    SEEN.update(dataset["question"])
    return dataset
def grade(doc, results):
    word = pathlib.Path({str(tmp_path / "elsewhere.txt")!r}).read_text()
    if "even" in doc["question"]:
        from late import WORD as word
    return {{"acc": doc["question"] in SEEN and word == "OLD"}}
""",
    )
    project.write(
        "tasks/write.yaml",
        "include: _data\ntask: own\ndoc_to_text: question\ndoc_to_target: number\nmetric_list: [{metric: acc}]\n"
        "process_docs: !function own.note\nprocess_results: !function own.grade\n",
    )
    subprocess.run([sys.executable, "-m", "compileall", "-q", project.folder], check=True)
    assert run_here(project).cells[0].score == 1

    replace_unnoticeably(tmp_path / "elsewhere.txt")
    assert (run_here(project).cells[0].score, len(engine.generated)) == (1 / 8, 8)
    replace_unnoticeably(project.folder / "late.py")
    assert owed.plan(project.save()).to_grade == 8


@pytest.mark.slow
def test_task_that_shuffles_anew_on_each_read_is_graded_as_it_was_asked(project):
    edit(project, "tasks/utils.py", "import random", "from random import Random\nrandom = Random(42)")
    edit(project, "tasks/utils.py", "random.randrange(3)", "random.randrange(300)")
    project.benchmark["lm_eval"] = "tasks/choose.yaml"

    summary = run_here(project)

    assert summary.complete
    assert all(f"Q: {row.task['question']}\n" in row.prompt for row in owed.export(project.run_folder))
    assert "gives other documents each time" in owed.plan(resume=project.run_folder).warnings[0]


@pytest.mark.slow
def test_cached_plan_notices_a_new_commit_on_the_hub(project, tmp_path):
    project.write(
        "tasks/write.yaml", "task: own\ndataset_path: org/set\ntest_split: test\ndoc_to_text: q\ndoc_to_target: q"
    )
    with hub.Hub() as server:
        project.environment = hub.environment(server, tmp_path / "home")
        for word in ("old", "new"):
            server.publish("org/set", {"default": {"test": [{"q": word}]}})
            first, again = (project.owed("tasks", "eval.toml") for _ in range(2))
            assert (word in again.stdout, "is building" in first.stderr, "is building" in again.stderr) == (1, 1, 0)


@pytest.mark.slow
def test_bundle_runs_with_the_data_and_the_task_deleted(project, engine):
    project.benchmark.update(lm_eval="tasks/everything.yaml", fewshot=1)
    run_here(project, limit=2)
    kept = shutil.move(project.run_folder, project.folder.parent / "kept")
    (whole,) = run_here(project).cells
    shutil.rmtree(project.folder)
    project.folder.mkdir()

    done = project.owed("run", "--resume", kept, "--json", save=False)

    (resumed,) = owed.report(kept).cells
    assert ('"complete": true' in done.stdout, resumed.metrics) == (True, pytest.approx(whole.metrics))
    with pytest.raises(owed.InputError, match="num_fewshot can't be changed in it"):
        owed.plan(resume=kept, set="benchmarks.b.num_fewshot=2")

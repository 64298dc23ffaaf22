import gzip
import json

import pytest

import owed
from support.local import run_here, validate_here
from support.project import sums
from support.servers import shared_data

HOOKS = """
    def up(space):
        note(["up", space.task["uid"]])
        if space.task.get("trouble") == "error" and not seen("mended"):
            raise ValueError("no such repository")
        if space.task.get("trouble") == "timeout" and not seen("mended"):
            time.sleep(600)
        (space.workdir / "made").write_text(space.task["uid"])
    def down(space):
        note(["down", space.task["uid"]])
    def check(trial):
        assert (trial.workdir / "made").read_text() == trial.task["uid"]
        return (trial.workdir / "key/total.txt").read_text() == trial.target
"""


def results(lab):
    return [json.loads(line) for line in (lab.folder / "runs/eval-validate/results.jsonl").read_text().splitlines()]


def test_each_kind_of_task_gets_its_status_and_only_the_unsettled_run_again(lab):
    lab.rows = sums(7)
    lab.with_ledgers().code("hooks.py", HOOKS)
    lab.benchmark.update(setup="hooks.py:up", teardown="hooks.py:down", timeout=3)
    lab.rows[1]["answer"] = "seven"
    del lab.rows[2]["answer"]
    lab.rows[3]["uid"] = "absent"
    lab.rows[4] |= {"trouble": "error", "answer": "seven"}
    lab.rows[5]["trouble"] = "timeout"

    first = validate_here(lab)

    assert [row["status"] for row in results(lab)] == [
        "valid",
        "invalid",
        "invalid",
        "invalid",
        "error",
        "timeout",
        "valid",
    ]
    for row, words in zip(
        results(lab)[1:],
        ["extractor finds nothing", 'uses "answer"', "does not exist", "no such repo", "in 3 s"],
        strict=False,
    ):
        assert words in row["reason"]
    notes = lab.take_notes()
    assert (first.checked, first.complete, notes.count(["up", "t0"])) == (7, False, 2)
    assert sorted(uid for what, uid in notes if what == "up") == sorted(uid for what, uid in notes if what == "down")
    assert {"config.toml", "summary.json", "run.log"} <= {
        path.name for path in (lab.folder / "runs/eval-validate").iterdir()
    }

    (lab.folder.parent / "notes").write_text('"mended"\n')
    second = validate_here(lab, resume=first.run)

    assert {note[1] for note in lab.take_notes()[1:]} == {"t4", "t5"}
    assert (second.checked, second.complete, second.benchmarks[0].valid, second.benchmarks[0].invalid) == (
        2,
        True,
        3,
        4,
    )
    assert validate_here(lab).checked == 0


def test_a_validate_function_sees_the_prepared_folder_and_the_hidden_files(lab):
    lab.with_ledgers().code("hooks.py", HOOKS)
    lab.benchmark.update(setup="hooks.py:up", validate="hooks.py:check")
    assert validate_here(lab).benchmarks[0].valid == 3

    lab.write("tasks/t1/key/total.txt", "0")
    again = validate_here(lab)

    assert (again.checked, [(row.id, row.reason) for row in again.problems]) == (1, [("t1", "hooks.py:check says no")])


def test_resuming_keeps_the_only_mode(lab):
    lab.rows[0]["answer"] = "seven"
    first = validate_here(lab, only="setup", limit=1)

    resumed = validate_here(lab, resume=first.run)

    assert (resumed.checked, resumed.benchmarks[0].valid, list(results(lab)[0]["checks"])) == (2, 3, ["setup"])
    assert validate_here(lab, only="gold").benchmarks[0].invalid == 1


def test_duplicates_conflicts_and_lenient_graders_are_warned_of_and_counted(lab):
    del lab.benchmark["id"], lab.benchmark["extract"]
    lab.rows += [lab.rows[0], lab.rows[1] | {"answer": "4"}]
    lab.code("grader.py", "def grade(trial):\n    return trial.output in trial.target")
    lab.benchmark["graders"] = [
        {"kind": "python", "function": "grader.py:grade"},
        {"kind": "judge", "model": "j", "rubric": "?"},
    ]

    result = validate_here(lab)

    assert (result.checked, result.benchmarks[0].valid) == (5, 5)
    assert result.warnings == [
        "sums: duplicate tasks, with the prompt and target of an earlier one: 1 task (task 4).",
        "sums: the same prompt has different targets in 2 tasks (task 2, task 5).",
        "sums: grader grade passes an empty reply on 5 tasks (task 1, task 2, task 3, task 4, task 5).",
    ]


def test_a_grader_that_breaks_or_hangs_leaves_its_task_unsettled(lab):
    lab.code(
        "grader.py",
        "def grade(trial):\n    time.sleep(600 * (trial.output == '3'))\n    return 1 / (trial.output != '5')",
    )
    lab.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade", "timeout": 1}]

    validate_here(lab)

    assert [row["status"] for row in results(lab)] == ["valid", "timeout", "error"]
    assert validate_here(lab).checked == 2


def test_a_damaged_segment_is_checked_again(lab):
    validate_here(lab)
    for segment in (lab.folder / "runs/eval-validate/segments").iterdir():
        segment.write_bytes(b"garbage")

    assert (validate_here(lab).checked, validate_here(lab).checked) == (3, 0)


def test_a_validation_and_a_run_are_not_taken_for_each_other(lab, endpoint):
    run_here(lab.hosted("m", endpoint.url))
    validation = validate_here(lab).run

    for flags in (
        ["--resume", lab.run_folder],
        ["--resume", "."],
        ["eval.toml", "-o", lab.run_folder],
        ["eval.toml", "--only-setup", "--only-gold"],
    ):
        lab.owed("validate", *flags, code=2)
    with pytest.raises(owed.InputError, match="is a validation"):
        run_here(lab, resume=validation)
    assert len(endpoint.requests) == 3


@pytest.mark.slow
def test_humaneval_validates_and_only_broken_solutions_are_checked_again(lab):
    with gzip.open(shared_data("humaneval") / "HumanEval.jsonl.gz") as file:
        lab.rows = list(map(json.loads, file))
    lab.sweep["benchmarks"] = {"humaneval": {"preset": "humaneval", "source": "tasks.jsonl"}}
    counts = {"benchmark": "humaneval", "tasks": 164, "valid": 164, "invalid": 0, "error": 0, "timeout": 0, "owed": 0}
    first = lab.json("validate")
    assert (first["run"], first["checked"], first["benchmarks"]) == ("runs/eval-validate", 164, [counts])

    for number in (3, 50, 163):
        lab.rows[number]["canonical_solution"] = "    return None\n"
    second = lab.json("validate", code=1)

    assert (second["checked"], second["benchmarks"][0]["invalid"]) == (3, 3)
    assert [row["id"] for row in second["problems"]] == ["HumanEval/3", "HumanEval/50", "HumanEval/163"]
    assert lab.json("validate", code=1)["checked"] == 0

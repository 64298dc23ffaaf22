"""After a finished run of 100 tasks, one change and the same command: plan, endpoint, engines and record agree."""

import copy
import json
import random
import shutil
from dataclasses import dataclass, field

import pytest

from support.endpoint import Endpoint
from support.project import Project, sums

pytestmark = pytest.mark.slow
GRADER = """
import pathlib
import helper

def grade(trial):
    return helper.same(trial.extracted, trial.target) and pathlib.Path("rules/on.txt").read_text().startswith("yes")
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory, ray_cluster):
    """Runs with and without an id column, finished once and copied for each test."""
    made = {}

    def make(with_id):
        if with_id not in made:
            project = made[with_id] = Project(tmp_path_factory.mktemp("finished") / "sweep", tasks=100).launched("m")
            project.cluster = ray_cluster
            project.write("grader.py", GRADER)
            project.write("helper.py", "def same(a, b):\n    return a == b\n")
            project.write("rules/on.txt", "yes")
            project.write("metrics.py", "def length(trials):\n    return len(trials)\n")
            project.benchmark["graders"] = [
                {"kind": "python", "function": "grader.py:grade", "depends_on": ["rules/*"]}
            ]
            project.benchmark["metrics"] = ["metrics.py:length"]
            if not with_id:
                del project.benchmark["id"]
                project.rows = [{key: row[key] for key in ("question", "answer")} for row in project.rows]
            assert project.json("run")["cells"][0]["passed"] == 90
        return made[with_id]

    return make


@pytest.fixture
def copy_of(finished, tmp_path):
    def make(with_id=True):
        project = copy.deepcopy(finished(with_id))
        project.folder = shutil.copytree(project.folder, tmp_path / "sweep")
        return project

    return make


def plan_and_run(project, *flags):
    """Check that all four accounts agree, and give the plan, the summary and the engines that started."""
    project.save()
    files, requests, starts = project.files(), len(project.events("request")), len(project.events("start"))
    plan = json.loads(project.owed("plan", "eval.toml", "--json", *flags, save=False).stdout)
    assert project.files() == files
    assert len(project.events("start")) == starts

    summary = project.json("run", *flags)
    started = [event["engine"] for event in project.events("start")[starts:]]
    record = json.loads(max((project.run_folder / "attempts").iterdir()).read_text())
    assert summary["complete"]
    assert (
        len(project.events("request")) - requests
        == plan["to_infer"]
        == summary["attempt"]["inferred"]
        == record["inferred"]
    )
    assert plan["to_grade"] == summary["attempt"]["graded"] == record["graded"]
    assert plan["launch"] == summary["attempt"]["launched"] == record["launched"]
    assert started == [launch["model"] for launch in plan["launch"]]
    assert plan["needs_inference"] == bool(started)
    for cell in plan["cells"]:
        assert sum(cell["outcomes"].values()) - cell["outcomes"]["dropped"] == cell["trials"]
    return plan, summary, started


def outcomes(cell):
    return {name: count for name, count in cell["outcomes"].items() if count}


def append(name, text):
    return lambda project: project.write(name, (project.folder / name).read_text() + text)


def set_model(**keys):
    return lambda project: project.models["m"].update(keys)


def set_benchmark(**keys):
    return lambda project: project.benchmark.update(keys)


def rename_benchmark(project):
    project.sweep["benchmarks"] = {"arithmetic": project.benchmark}


def move_folder(project):
    project.folder = project.folder.rename(project.folder.with_name("moved elsewhere"))


def correct_targets(project):
    for row in project.rows[9:30:10]:
        row["answer"] = str(int(row["answer"]) + 1)


def edit_questions(project):
    for row in project.rows[:3]:
        row["question"] = f"Please: {row['question']}"


@dataclass
class Edit:
    change: object
    outcomes: dict
    rerun_from: str | None = None
    requests: int = 0
    with_id: bool = True
    passed: int = 90
    reason: str = ""
    changed: set = field(default_factory=set)


KEPT, REGRADED = {"kept": 100}, {"regraded": 100}
EDITS = {
    "none": Edit(lambda project: None, KEPT),
    "rows reordered": Edit(lambda project: random.Random(1).shuffle(project.rows), KEPT),
    "rows reordered, no id": Edit(lambda project: project.rows.reverse(), KEPT, with_id=False),
    "benchmark renamed": Edit(rename_benchmark, KEPT),
    "folder moved": Edit(move_folder, KEPT),
    "concurrency, replicas and gpus": Edit(set_model(concurrency=3, replicas=2, gpus=8), KEPT),
    "metric": Edit(append("metrics.py", "# new"), {"rereported": 100}, "report", reason="length", changed={"report"}),
    "grader": Edit(append("grader.py", "# new"), REGRADED, "grade", reason="grader grade", changed={"grade"}),
    "imported module": Edit(
        append("helper.py", "same = lambda a, b: True"),
        REGRADED,
        "grade",
        passed=100,
        reason="helper.py",
        changed={"grade"},
    ),
    "depends_on file": Edit(
        lambda project: project.write("rules/on.txt", "no"),
        REGRADED,
        "grade",
        passed=0,
        reason="on.txt",
        changed={"grade"},
    ),
    "grader added": Edit(
        lambda project: project.benchmark["graders"].append({"kind": "exact"}),
        REGRADED,
        "grade",
        reason="grader exact added",
        changed={"grade"},
    ),
    **{
        f"targets corrected{'' if with_id else ', no id'}": Edit(
            correct_targets,
            {"kept": 97, "regraded": 3},
            "grade",
            0,
            with_id,
            93,
            "the targets of 3 tasks changed",
            {"data"},
        )
        for with_id in (True, False)
    },
    "extractor": Edit(
        set_benchmark(extract={"regex": r"is (\d+)"}),
        {"reextracted": 100},
        "extract",
        reason="extractor",
        changed={"extract"},
    ),
    "questions edited": Edit(
        edit_questions, {"kept": 97, "restarted": 3}, "infer", 3, reason="prompts of 3 tasks", changed={"data"}
    ),
    "questions edited, no id": Edit(
        edit_questions, {"kept": 97, "new": 3, "dropped": 3}, "infer", 3, with_id=False, changed={"data"}
    ),
    "row inserted": Edit(
        lambda project: project.rows.insert(0, *sums(1, 500)),
        {"kept": 100, "new": 1},
        "infer",
        1,
        passed=91,
        changed={"data"},
    ),
    "row duplicated": Edit(
        lambda project: project.rows.insert(0, project.rows[50]),
        {"kept": 100, "new": 1},
        "infer",
        1,
        False,
        91,
        "",
        {"data"},
    ),
    "rows removed": Edit(
        lambda project: project.rows.__delitem__(slice(5)), {"kept": 95, "dropped": 5}, passed=85, changed={"data"}
    ),
    "repeats": Edit(
        set_benchmark(repeats=3), {"kept": 100, "new": 200}, "infer", 200, passed=270, reason="1 → 3", changed={"data"}
    ),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_costs_only_what_it_changed(copy_of, edit):
    project = copy_of(edit.with_id)
    edit.change(project)

    plan, summary, started = plan_and_run(project)

    (cell,), (scores,) = plan["cells"], summary["cells"]
    assert outcomes(cell) == edit.outcomes
    assert cell["rerun_from"] == edit.rerun_from
    assert cell["start"] == ("reuse" if edit.rerun_from in (None, "report") else "resume")
    assert {stage: mark for stage, mark in cell["stages"].items() if mark != "same"} == dict.fromkeys(
        edit.changed, "changed"
    )
    assert edit.reason in " ".join(cell["reasons"])
    assert plan["to_infer"] == edit.requests
    assert started == (["m"] if edit.requests else [])
    assert scores["passed"] == edit.passed
    assert scores["metrics"] == {"length": scores["scored"]}
    assert scores["scored"] == cell["trials"]


def test_an_undone_edit_finds_its_answers_again(copy_of):
    project = copy_of()
    edit_questions(project)
    plan_and_run(project)
    project.rows = sums(100)

    plan, _, started = plan_and_run(project)

    assert (plan["cells"][0]["start"], outcomes(plan["cells"][0]), started) == ("reuse", KEPT, [])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (set_model(sampling={"temperature": 0.7, "max_tokens": 16}), "sampling.temperature 0 → 0.7"),
        (set_benchmark(prompt="Q: {{ question }}"), "prompt changed"),
        (set_model(model="other"), 'model "m" → "other"'),
        (set_model(revision="2"), "revision"),
        (append("serve.sh", "# new"), "serve.sh (a file of command) changed"),
    ],
    ids=["temperature", "prompt", "model", "revision", "script"],
)
def test_a_changed_recipe_is_refused_until_it_is_meant(copy_of, change, named):
    project = copy_of()
    change(project)
    project.save()
    files, starts = project.files(), project.events("start")

    for command in ("plan", "run"):
        result = project.owed(command, "eval.toml", "--json", code=2, save=False)
        refusal = json.loads(result.stdout)["cells"][0]["refused"]
        assert named in refusal
        assert "100 answers" in refusal
        assert refusal in result.stderr
    assert (project.files(), project.events("start")) == (files, starts)

    plan, _, started = plan_and_run(project, "--reinfer")
    assert (plan["to_infer"], outcomes(plan["cells"][0]), started) == (100, {"restarted": 100}, ["m"])


def test_a_second_model_is_fresh_and_starts_alone(copy_of):
    plan, _, started = plan_and_run(copy_of().launched("second"))

    assert [(cell["start"], cell["to_infer"]) for cell in plan["cells"]] == [("reuse", 0), ("fresh", 100)]
    assert set(plan["cells"][1]["stages"].values()) == {"new"}
    assert started == ["second"]


def test_a_changed_base_url_costs_nothing_and_is_mentioned(project, endpoint, ray_cluster):
    project.cluster, project.rows = ray_cluster, sums(100)
    project.json("run")
    with Endpoint() as other:
        project.models["m"]["base_url"] = other.url

        plan, _, _ = plan_and_run(project)

    assert (len(endpoint.requests), other.requests, plan["cells"][0]["start"]) == (100, [], "reuse")
    assert other.url in plan["cells"][0]["reasons"][0]


def test_a_sweep_that_asks_for_8_gpus_is_regraded_with_none(copy_of):
    project = copy_of()
    project.cluster, project.environment = None, {"CUDA_VISIBLE_DEVICES": ""}
    project.models["m"]["gpus"] = 8
    project.benchmark["graders"] = [{"kind": "exact"}]

    plan, _, started = plan_and_run(project)
    assert (plan["to_grade"], started) == (100, [])

    project.rows += sums(1, 500)
    assert "models.m.gpus: a replica needs 8" in project.owed("run", "eval.toml", code=2).stderr

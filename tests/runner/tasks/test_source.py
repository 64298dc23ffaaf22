"""Which rows are a benchmark's tasks, and what choosing them differently costs."""

import json
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import owed
from owed_runner.sweep.file import read_sweep
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import read_tasks
from support.local import run_here
from support.project import Project, sums


def ids(project):
    return [task.id for task in owed.tasks(project.save())]


def questions(project):
    return [task.task["question"] for task in owed.tasks(project.save())]


def patch(project, *patches):
    project.write("fixes.jsonl", "".join(json.dumps(each) + "\n" for each in patches))
    project.benchmark["patches"] = "fixes.jsonl"


@pytest.fixture
def project(project):
    for number, row in enumerate(project.rows):
        row.update(subject="large" if number >= 5 else "small", level=number % 4, even=number % 2 == 0)
    return project


@pytest.mark.parametrize(
    ("where", "numbers"),
    [
        ({"subject": "small"}, [0, 1, 2, 3, 4]),
        ({"subject": "small", "level": [0, "1"]}, [0, 1, 4]),
        ({"Subject": "small", "even": False}, [1, 3]),
        ("level | int > 2 and subject == 'large'", [7, 11, 15, 19]),
    ],
)
def test_where_keeps_the_same_rows_in_json_and_in_a_csv(project, where, numbers):
    project.benchmark["where"] = where
    assert ids(project) == [f"t{n}" for n in numbers]

    lines = [project.rows[0], *(row.values() for row in project.rows)]
    project.write("tasks.csv", "".join(",".join(map(str, line)) + "\n" for line in lines))
    project.benchmark["source"] = "tasks.csv"
    assert ids(project) == [f"t{n}" for n in numbers]


def test_a_listed_value_that_no_row_has_draws_a_warning(project):
    project.benchmark["where"] = {"subject": ["small", "smal"]}

    assert 'no row has the subject "smal"' in owed.plan(project.save()).warnings[0]


@pytest.mark.parametrize("with_id", [True, False])
def test_a_sample_keeps_its_members_through_edits(project, with_id):
    project.rows, project.benchmark["sample"] = sums(200), {"n": 20, "seed": 3}
    if not with_id:
        del project.benchmark["id"]
    members = questions(project)
    assert len(members) == 20
    assert (
        members
        == [row["question"] for row in project.rows if row["question"] in members]
        != [r["question"] for r in sums(20)]
    )

    random.Random(0).shuffle(project.rows)
    project.benchmark["prompt"] = "Please: {{ question }}"
    for row in project.rows:
        row["answer"] = "corrected"
    assert set(questions(project)) == set(members)

    added = sums(100, 1000)
    project.rows += added
    assert set(questions(project)) - set(members) <= {row["question"] for row in added}

    project.benchmark["sample"] = {"n": 20, "seed": 4}
    assert len(set(questions(project)) & set(members)) < 8


def test_a_fraction_loses_no_member_and_a_larger_sample_holds_the_smaller(project):
    project.rows, project.benchmark["sample"] = sums(400), 0.25
    members = set(ids(project))
    assert 70 < len(members) < 130
    project.rows += sums(400, 400)
    assert members < set(ids(project))

    project.benchmark["sample"] = 10
    ten = set(ids(project))
    project.benchmark["sample"] = 30
    assert ten < set(ids(project))


def test_groups_have_their_own_scores_and_both_averages(project):
    run_here(project)
    project.benchmark["group_by"] = "subject"
    assert owed.plan(project.save()).cells[0].outcomes.rereported == 20

    cell = run_here(project).cells[0]

    assert {name: (group.passed, group.scored) for name, group in cell.groups.items()} == {
        "large": (13, 15),
        "small": (5, 5),
    }
    assert (cell.micro, cell.macro) == (0.9, pytest.approx((13 / 15 + 1) / 2))
    assert list(run_here(project, limit=3).cells[0].groups) == ["small"]
    assert "macro 93.3%" in project.owed("report", "runs/eval").stdout


def test_a_patch_only_regrades_and_an_exclusion_buys_no_replacement(project, endpoint):
    project.benchmark["sample"] = 15
    run_here(project)
    first, second = ids(project)[:2]
    patch(project, {"id": first, "answer": "-1", "reason": "a wrong label"}, {"uid": second, "exclude": True})

    outcomes = owed.plan(project.save()).cells[0].outcomes
    assert (outcomes.kept, outcomes.regraded, outcomes.dropped, outcomes.new) == (13, 1, 1, 0)
    run_here(project)

    assert len(endpoint.requests) == 15
    row = next(owed.export(project.run_folder))
    assert (row.target, row.passed, "reason" in row.task) == ("-1", False, False)
    assert owed.plan(resume=project.run_folder).to_grade == 0


def test_a_csv_of_patches_keeps_a_columns_type(project):
    project.write("fixes.csv", "UID,level,answer,exclude\nt0,3,,\nt1,,007,\nt2,,,yes\n")
    project.benchmark["patches"] = "fixes.csv"

    rows = [task.task for task in owed.tasks(project.save(), limit=3)]

    assert [(row["uid"], row["level"], row["answer"]) for row in rows] == [
        ("t0", 3, "1"),
        ("t1", 1, "007"),
        ("t3", 3, "7"),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: patch(p, {"id": "t99", "answer": "1"}), 'fixes.jsonl:1 patches "t99", and no task has that uid'),
        (lambda p: patch(p, {"id": "t1", "answr": "1"}), 'sets "answr", which no task has. Did you mean "answer"?'),
        (lambda p: patch(p, *[{"id": "t1", "exclude": True}] * 2), 'both patch "t1"'),
        (lambda p: patch(p, {"answer": "1"}), 'must name its task in "uid" or "id"'),
        (lambda p: patch(p, {"id": "t1"}), "changes nothing"),
        (lambda p: patch(p, {"id": "t1", "exclude": "maybe"}), "Write true or false"),
        (lambda p: (patch(p, {"id": "t1", "exclude": True}), p.benchmark.pop("id")), "finds tasks by their id"),
        (lambda p: p.benchmark.update(where={"topic": "x"}), 'where names "topic", but the source has the columns uid'),
        (lambda p: p.benchmark.update(where={"subject": "x"}), 'Its values include "small", "large"'),
        (lambda p: p.benchmark.update(where={"level": {"above": 1}}), "where must be like"),
        (lambda p: p.benchmark.update(where="topic"), 'where uses "topic"'),
        (lambda p: p.benchmark.update(sample=0), "sample.n must be greater than or equal to 1"),
        (lambda p: p.benchmark.update(sample=1e-9), "has no task left"),
        (lambda p: p.benchmark.update(group_by="topic"), 'group_by is "topic", but tasks.jsonl:1 has no value'),
        (lambda p: p.benchmark.update(split="test"), "`split` doesn't apply"),
    ],
)
def test_a_bad_choice_of_tasks_is_named(project, change, message):
    change(project)

    with pytest.raises(owed.InputError) as caught:
        owed.plan(project.save())

    assert message in str(caught.value)
    assert "benchmarks.sums" in str(caught.value)


def test_a_spreadsheets_spelling_of_the_columns_owes_nothing(project):
    project.rows = sums(3)
    run_here(project)
    text = "My tasks;;\r\n UID ;Question;ANSWER\r\n" + "".join(";".join(row.values()) + "\r\n" for row in project.rows)
    (project.folder / "tasks.csv").write_bytes(text.encode("utf-16"))
    project.benchmark["source"] = "tasks.csv"

    plan = owed.plan(project.save())

    assert (plan.to_infer, plan.to_grade) == (0, 0)
    assert 'benchmarks.sums: the column "Question" is read as "question".' in plan.warnings


def test_a_sweep_file_may_have_a_byte_order_mark_and_crlf(project):
    project.benchmark["prompt"] = "PROMPT"
    path = project.save()
    text = path.read_text().replace('"PROMPT"', '"""Two lines:\n{{ question }}"""')
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    assert next(owed.tasks(path)).prompt == "Two lines:\nWhat is 0+1?"


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner | st.none(), max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.fixed_dictionaries({"question": VALUES, "answer": VALUES}, optional={"x": st.none() | VALUES}),
        min_size=1,
        max_size=4,
    )
)
def test_the_same_rows_give_the_same_keys_in_every_format(rows):
    with tempfile.TemporaryDirectory() as folder:
        project, digests = Project(Path(folder), tasks=0), set()
        del project.benchmark["id"]
        for name in ("a.jsonl", "a.json.gz", "a.csv", "a.tsv", "a.parquet", "dataset"):
            owed.save_tasks(rows, project.folder / name)
            project.benchmark["source"] = name
            tasks = read_tasks(TaskSource(read_sweep(project.save()), "sums"), checks=())
            digests.add((tasks.digests.key.tobytes(), tasks.grading_digests.tobytes()))

    assert len(digests) == 1

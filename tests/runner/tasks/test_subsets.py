"""A benchmark of several subsets: its groups, ids, examples and keys, from its source and from its bundle."""

import json

import pytest

import owed
from owed_loaders.errors import InputError
from owed_runner.sweep.file import read_sweep
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import read_tasks
from support.hub import write_dataset
from support.local import run_here
from support.project import sums


def numbered(rows, **more):
    """Rows whose ids start again in each subset."""
    return [row | {"uid": at, "kind": at % 2, **more} for at, row in enumerate(rows)]


def write(project, **more):
    subsets = {
        name: {"test": numbered(sums(size, start), **more), "dev": numbered(sums(6, start + 50), **more)}
        for name, size, start in (("a", 6, 0), ("b", 8, 100))
    }
    subsets["all"] = {split: subsets["a"][split] + subsets["b"][split] for split in ("test", "dev")}
    write_dataset(project.folder / "set", subsets | {"extra": {"train": sums(1)}})


def tasks(project, **keys):
    project.benchmark.update(keys)
    return list(owed.tasks(project.save()))


def refusal(project, **keys):
    with pytest.raises(InputError) as caught:
        tasks(project, **keys)
    return str(caught.value)


def patch(project, *patches):
    project.write("fixes.jsonl", "".join(json.dumps(each) + "\n" for each in patches))
    project.benchmark["patches"] = "fixes.jsonl"


@pytest.fixture
def project(project):
    write(project)
    project.benchmark.update(source="set", subset="*", split="test")
    return project


@pytest.mark.parametrize("own_columns", [{}, {"subset": "mine"}])
def test_a_list_buys_only_the_new_subsets_and_its_bundle_gives_the_same(project, own_columns):
    write(project, **own_columns)
    project.benchmark.update(subset="b", fewshot={"n": 2, "split": "dev", "seed": 1, "same": "kind"})
    assert not run_here(project).cells[0].groups

    project.benchmark["subset"] = "*"
    assert owed.plan(project.save()).to_infer == 6
    (cell,) = run_here(project).cells
    assert (cell.scored, {name: group.tasks for name, group in cell.groups.items()}) == (14, {"a": 6, "b": 8})

    before = [(task.id, task.messages) for task in tasks(project)]
    project.benchmark["subset"] = ["b", "a"]
    for plan in owed.plan(project.save()), owed.plan(resume=project.run_folder):
        assert (plan.to_infer, plan.to_grade) == (0, 0)
    assert run_here(project, resume=project.run_folder).cells[0].groups == cell.groups
    owed.checkout(project.run_folder, copy := project.folder.parent / "copy")
    assert [(task.id, task.messages) for task in owed.tasks(copy / "sweep.toml")] == before


@pytest.mark.parametrize(
    "fewshot",
    [
        {"split": "dev"},
        {"split": "test"},
        {"split": "dev", "seed": 3},
        {"split": "dev", "same": "kind"},
        {"split": "dev", "subset": "a"},
        {"split": "dev", "source": "set"},
        {"source": "tasks.jsonl"},
    ],
)
def test_examples_are_those_of_the_subset_alone(project, fewshot):
    together = tasks(project, fewshot={"n": 2, **fewshot})

    alone = tasks(project, subset="a") + tasks(project, subset="b")

    assert [task.messages for task in together] == [task.messages for task in alone]


def test_a_subset_with_no_examples_is_refused_until_it_is_left_out(project):
    write_dataset(project.folder / "set", {"a": {"test": sums(2), "dev": sums(2, 5)}, "b": {"test": sums(2, 9)}})

    assert 'only 0 examples in the subset "b"' in refusal(project, fewshot={"n": 1, "split": "dev"})
    assert len(tasks(project, where="subset != 'b'")) == 2


def test_a_repeated_example_is_shown_again_only_where_there_are_too_few_others(project):
    dev = {"a": [50, 51, 50], "b": [60, 60, 61, 62]}
    subsets = {
        name: {"test": sums(1, rows[0] - 10), "dev": [sums(1, n)[0] for n in rows]} for name, rows in dev.items()
    }
    write_dataset(project.folder / "set", subsets)

    found = tasks(project, fewshot={"n": 3, "split": "dev"})

    shown = [[each["content"] for each in task.messages[1::2]] for task in found]
    assert shown == [["101", "103", "101"], ["121", "123", "125"]]
    assert "the rows of a repeat a question" in owed.plan(project.save()).warnings[0]
    assert "only 2 examples" in refusal(project, fewshot={"n": 4, "split": "dev"})


def test_the_subset_is_a_column_for_filters_templates_and_examples(project):
    project.write("shots.jsonl", "".join(json.dumps(sums(1, 70)[0] | {"subset": name}) + "\n" for name in "ab"))
    fewshot = {"n": 1, "source": "shots.jsonl", "same": "subset"}

    found = tasks(project, where={"subset": "b"}, prompt="{{ subset }}: {{ question }}", fewshot=fewshot)

    assert len(found) == 8
    assert [each["content"] for each in found[0].messages] == ["b: What is 70+71?", "141", "b: What is 100+101?"]


def test_ids_name_their_subset_only_where_they_repeat(project):
    assert [task.id for task in tasks(project)][5:7] == ["a/5", "b/0"]
    assert [task.id for task in tasks(project, id="answer")][5:7] == ["11", "201"]
    assert 'has the kind "0", and so has set/a/test.parquet, row 1' in refusal(project, id="kind")
    assert "takes the name of a column, and no template" in refusal(project, id="{{ answer }}")


def test_a_patch_names_its_subset_where_its_id_is_not_enough(project):
    patch(project, {"id": "a/0", "answer": "x"}, {"id": 1, "subset": "b", "answer": "y"}, {"id": 7, "exclude": True})
    found = {task.id: task.target for task in tasks(project)}
    assert [found.get(each) for each in ("a/0", "b/0", "a/1", "b/1", "b/7")] == ["x", "201", "3", "y", None]

    patch(project, {"id": 1, "exclude": True})
    assert 'fits both "a/1" and "b/1"' in refusal(project)
    patch(project, {"id": 7, "subset": "a", "exclude": True})
    assert 'no task in the subset "a" has that uid' in refusal(project)
    patch(project, {"id": 7, "exclude": True}, {"id": "b/7", "answer": "x"})
    assert 'both patch "b/7"' in refusal(project)


@pytest.mark.parametrize("sample", [5, 0.8])
def test_a_sample_draws_from_a_subset_only_what_it_would_draw_from_it_alone(project, sample):
    together = {task.prompt for task in tasks(project, sample=sample)}

    alone = {task.prompt for name in "ab" for task in tasks(project, subset=name)}

    assert together == alone if sample < 1 else len(together) == 5 and together < alone


def test_setup_is_given_the_subset_only_if_it_asks(project):
    def keys(**changes):
        project.benchmark.update(changes)
        return set(read_tasks(TaskSource(read_sweep(project.save()), "sums"), ()).digests.key.tolist())

    project.write("hooks.py", "def prepare(task, folder):\n    pass\n")
    alone = keys(subset="a", setup="hooks.py:prepare")
    assert keys(subset=["a"]) == alone
    project.write("hooks.py", "def prepare(task, folder):\n    print(task['subset'])\n")
    assert keys().isdisjoint(alone)


def test_the_plan_says_what_is_left_out_and_what_counts_twice(project):
    lacking, union = owed.plan(project.save()).warnings
    assert "leaves out extra" in lacking
    assert "leaves out all" in union

    project.benchmark.update(subset=["a", "all"], id="answer")
    (warning,) = owed.plan(project.save()).warnings
    assert "most questions of a are also in another subset" in warning


@pytest.mark.parametrize(
    ("subset", "message"), [([], "is empty"), (["a", "a"], 'has "a" twice'), (3, "must be a name in quotes")]
)
def test_a_bad_list_is_refused_by_its_key(project, subset, message):
    assert f"benchmarks.sums.subset {message}" in refusal(project, subset=subset)


@pytest.mark.parametrize("id_column", [{}, {"id": "uid"}])
def test_adding_a_subset_with_its_fixed_examples_is_not_refused_but_editing_them_is(project, id_column):
    del project.benchmark["id"]
    project.benchmark.update(subset="b", fewshot={"n": 2, "split": "dev"}, **id_column)
    run_here(project)

    project.benchmark["subset"] = ["a", "b"]
    plan = owed.plan(project.save())
    assert (plan.to_infer, plan.cells[0].refused) == (6, None)
    write_dataset(project.folder / "set", {name: {"test": numbered(sums(8, 100)), "dev": sums(2, 70)} for name in "ab"})
    assert "--reinfer" in owed.plan(project.save()).cells[0].refused


def test_a_preset_keeps_its_splits_in_a_datasets_folder(project):
    rows = [row | {"subject": "s", "choices": ["x", "y"], "answer": 0} for row in sums(4)]
    write_dataset(
        project.folder / "set", {"a": {"test": rows[:1], "dev": rows[1:2]}, "b": {"test": rows[2:3], "dev": rows[3:]}}
    )
    project.sweep["benchmarks"] = {"mmlu": {"preset": "mmlu", "source": "set", "subset": "*", "fewshot": 1}}

    assert [task.messages[0]["content"][:12] for task in tasks(project)] == ["What is 1+2?", "What is 3+4?"]

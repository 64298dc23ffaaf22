import pytest

import owed
from owed_runner.lm_eval import loading
from owed_runner.sweep.file import read_sweep
from support.lm_eval_tasks import edit
from support.local import run_here

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt": "{{ q }}"}, "has prompt, but with lm_eval the task decides that"),
        ({"system": "Hi"}, "Use system_instruction"),
        ({"preset": "gsm8k"}, "also has lm_eval"),
        ({"fewshot": {"n": 5}}, "fewshot must be a number"),
        ({"fewshot": 1, "num_fewshot": 2}, "has both fewshot and num_fewshot"),
        ({"gen_kwargs": "greedy"}, "gen_kwargs must be a table"),
        ({"limit": 0}, "limit must be a number of documents"),
        ({"seed": [1, 2]}, "one seed, or four"),
        ({"fewshot_as_multiturn": True}, "needs apply_chat_template"),
        ({"confirm_run_unsafe_code": True}, "never run outside the sandbox"),
    ],
)
def test_key_that_would_be_ignored_is_refused(project, keys, message):
    project.benchmark.update(keys)
    with pytest.raises(owed.InputError, match=message):
        read_sweep(project.save())


def test_defaults_reach_only_the_benchmarks_that_they_apply_to(project):
    project.sweep["defaults"] = {"benchmarks": {"limit": 3, "prompt": "{{ q }}"}}
    project.sweep["benchmarks"]["own"] = {"source": "rows.jsonl"}
    theirs, own = read_sweep(project.save()).section.benchmarks.values()
    assert (theirs.limit, theirs.prompt, own.limit, own.prompt) == (3, None, None, "{{ q }}")


def test_missing_extra_names_itself(project, monkeypatch):
    monkeypatch.setattr(loading, "package_folder", lambda: None)
    with pytest.raises(owed.InputError, match=r"pip install 'owed\[lm-eval\]'"):
        owed.plan(project.save())


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("write.yaml", "task: write", "task: write\nunsafe_code: true", "write can't be run: it runs generated code"),
        pytest.param("write.yaml", "task: write", "task: [write", r"write.yaml doesn't load: .*line", marks=slow),
        pytest.param("write.yaml", "utils.sizes", "utils.size", "has no function 'size'", marks=slow),
        pytest.param("utils.py", "import random", "import nowhere", r"utils.py:2\). Install .* nowhere", marks=slow),
        pytest.param("utils.py", "return {", "import nowhere; return {", "can't grade: .* nowhere", marks=slow),
        pytest.param("utils.py", "return max", "import nowhere; return max", "can't aggregate .* nowhere", marks=slow),
        pytest.param("write.yaml", "task: write", "task: write\nnum_fewshot: 9", "lower fewshot", marks=slow),
        pytest.param("utils.py", "import random", "import numpy.gone", "Install a version of numpy", marks=slow),
        pytest.param("write.yaml", "metric: exact_match", "metric: exact", 'gave the metric "exact"', marks=slow),
        pytest.param("write.yaml", "{{question}}", "{{query}}", "'query' is undefined", marks=slow),
        pytest.param("_data", "test_split: test", "test_split: dev", "'dev'. Its dataset has no such", marks=slow),
        pytest.param("_data", "path: json", "path: org/gone", "org/gone .* set hub_mirror", marks=slow),
    ],
)
def test_task_that_cannot_run_is_refused_with_the_cause(project, file, old, new, message):
    edit(project, f"tasks/{file}", old, new)
    with pytest.raises(owed.InputError, match=message):
        owed.plan(project.save())


@slow
def test_packaged_tasks_are_searched_and_refused_by_name(project):
    project.benchmark["lm_eval"] = "arc_eazy"
    assert 'Did you mean "arc_easy"?' in project.owed("plan", "eval.toml", code=2).stderr
    project.benchmark["lm_eval"] = "common_voice_en"
    assert "common_voice_en can't be run: it needs audio" in project.owed("run", "eval.toml", code=2).stderr
    listed = project.owed("presets", "--lm-eval", "MMLU_ANAT").stdout.split()
    assert listed[listed.index("mmlu_anatomy") :][:3] == ["mmlu_anatomy", "task", "multiple_choice"]


@slow
def test_dependency_of_a_later_document_stops_only_a_run_that_reaches_it(project, engine):
    edit(project, "tasks/write.yaml", "task: write", "task: write\nprocess_results: !function utils.late")
    with (project.folder / "tasks/utils.py").open("a") as file:
        file.write("def late(doc, results):\n    if 'even' in doc['question']: import nowhere\n    return {'acc': 1}\n")
    edit(project, "tasks/write.yaml", "metric: !function utils.sizes", "metric: acc")

    assert run_here(project, limit=4).complete
    with pytest.raises(owed.InputError, match=r"write can't grade: .* nowhere"):
        run_here(project)
    assert len(engine.generated) == 4


@slow
@pytest.mark.parametrize("task", ["prompt_robustness_math_geometry", "slr_bench_easy"])
def test_task_that_runs_replies_without_saying_so_is_refused(project, task):
    project.benchmark["lm_eval"] = task
    with pytest.raises(owed.InputError, match=f"{task} can't be run: it runs generated code"):
        owed.plan(project.save())

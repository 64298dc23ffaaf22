"""The presets on their datasets' real rows, read through a hub mirror."""

import pytest

import owed
from support.endpoint import prompt_of, said
from support.local import run_here
from support.servers import shared_data

pytestmark = pytest.mark.slow
RIGHT_OPTION = {
    "mmlu": lambda row: row["choices"][row["answer"]],
    "arc_challenge": lambda row: row["choices"]["text"][row["choices"]["label"].index(row["answerKey"])],
    "hellaswag": lambda row: row["endings"][int(row["label"])],
}
RIGHT_REPLY = {
    "gsm8k": lambda row: row["answer"],
    "math500": lambda row: row["solution"],
    "aime24": lambda row: f"So it is $\\boxed{{{int(row['Answer']):03}}}$.",
    "humaneval": lambda row: row["canonical_solution"],
    "mbpp": lambda row: f"```python\n{row['code']}\n```\nFor example:\n```python\n{row['test_list'][0]}\n```",
}


def tasks_of(project, name, **keys):
    project.sweep |= {"hub_mirror": str(shared_data("hub")), "benchmarks": {name: {"preset": name, **keys}}}
    return list(owed.tasks(project.save()))


@pytest.mark.parametrize(("name", "count"), [("mmlu", 14042), ("arc_challenge", 1022), ("hellaswag", 1000)])
def test_each_target_is_the_letter_of_the_right_option(project, name, count):
    tasks = tasks_of(project, name, fewshot=5)

    assert len(tasks) == count
    for task in tasks:
        assert f"\n{task.target}. {RIGHT_OPTION[name](task.task)}" in task.prompt
        assert len(task.messages) == 11


@pytest.mark.parametrize(
    ("name", "count"), [("gsm8k", 1319), ("math500", 500), ("aime24", 30), ("humaneval", 164), ("mbpp", 500)]
)
def test_the_datasets_own_solutions_all_pass(project, endpoint, name, count):
    replies = {task.prompt: RIGHT_REPLY[name](task.task) for task in tasks_of(project, name)}
    endpoint.answer = lambda request: said(replies[prompt_of(request)])

    cell = run_here(project).cells[0]

    assert [row.task for row in owed.export(project.run_folder) if not row.passed] == []
    assert cell.passed == count


def test_another_problems_answer_fails_in_math500(project, endpoint):
    tasks = tasks_of(project, "math500")
    others = {task.prompt: other.target for task, other in zip(tasks, tasks[1:] + tasks[:1], strict=True)}
    endpoint.answer = lambda request: said(f"\\boxed{{{others[prompt_of(request)]}}}")
    run_here(project)

    passed = [(row.task["answer"], row.extracted) for row in owed.export(project.run_folder) if row.passed]
    assert [(target, given) for target, given in passed if target != given] == [("5", "x=5")]


def test_the_likelihood_presets_score_their_rows_whole_text(project):
    for task in tasks_of(project, "lambada"):
        assert task.prompt + task.continuations[0] == task.task["text"]
    for task in tasks_of(project, "wikitext"):
        assert task.prompt == task.task["page"]
    for task in tasks_of(project, "winogrande", fewshot=5):
        row, right = task.task, "AB".index(task.target)
        sentence = f"{task.contexts[right][-1]['content']} {task.continuations[right]}"
        assert sentence.replace(" ", "") == row["sentence"].replace("_", row[f"option{row['answer']}"]).replace(" ", "")


def test_mmlus_subject_with_a_repeated_example_still_has_five(project):
    tasks = tasks_of(project, "mmlu", fewshot=5, subset="college_physics")

    (examples,) = {tuple(each["content"] for each in task.messages[:-1:2]) for task in tasks}
    assert (len(tasks), len(examples), len(set(examples))) == (102, 5, 4)
    assert any("repeat a question" in each for each in owed.plan(project.save()).warnings)


def test_mmlus_subjects_give_the_prompts_of_its_joined_subset(project):
    joined, apart = (tasks_of(project, "mmlu", fewshot=2, **keys) for keys in ({}, {"subset": "*"}))

    assert [task.messages for task in apart] == [task.messages for task in joined]

"""Each preset on a row of its dataset's shape, and on its real data where that is at hand."""

import gzip
import hashlib
import json
import tomllib

import pytest

import owed
from owed_runner.sweep import presets
from support.endpoint import prompt_of, said
from support.local import run_here
from support.servers import shared_data

FOUR = ["wrong", "RIGHT", "also wrong", "3"]
ROWS = {
    "gsm8k": ({"question": "Q", "answer": "2*617=<<2*617=1234>>1234\n#### 1,234"}, "So 1234."),
    "math500": ({"problem": "Q", "solution": "It is $\\boxed{\\frac{1}{2}}$."}, "\\boxed{0.5}"),
    "aime24": ({"ID": "2024-I-1", "Problem": "Q", "Answer": 25}, "\\boxed{025}"),
    "aime25": ({"id": 0, "problem": "Q", "answer": "70"}, "\\boxed{70}"),
    "mmlu": ({"question": "Q", "choices": FOUR, "answer": 1, "subject": "s"}, None),
    "mmlu_pro": (
        {"question_id": 7, "question": "Q", "options": [*"klmnopqrs", "RIGHT"], "answer": "J", "category": "c"},
        None,
    ),
    "gpqa_diamond": (
        {"Question": "Q", "Correct Answer": "RIGHT\n", **{f"Incorrect Answer {n}": n for n in (1, 2, 3)}},
        None,
    ),
    "arc_challenge": (
        {"id": "x", "question": "Q", "choices": {"text": FOUR, "label": [*"1234"]}, "answerKey": "2"},
        None,
    ),
    "hellaswag": ({"ctx": "Q", "activity_label": "L", "endings": FOUR, "label": "1"}, None),
    "humaneval": (
        {"task_id": "t", "prompt": "def f():\n", "test": "def check(f):\n    assert f() == 1", "entry_point": "f"},
        "    return 1",
    ),
    "mbpp": (
        {"task_id": 1, "text": "Q", "test_setup_code": "n = f()", "test_list": ["assert f()", "assert n == 1"]},
        "```python\ndef f():\n    return 1\n```",
    ),
}
OF_LIKELIHOODS = ["lambada", "wikitext", "winogrande"]
"""tests/cluster/engine/test_real_likelihoods.py runs these on their real rows."""


def use(project, name, rows, **keys):
    project.rows = rows
    project.sweep["benchmarks"] = {name: {"preset": name, "source": "tasks.jsonl", **keys}}


def test_every_preset_has_a_case():
    assert sorted([*ROWS, *OF_LIKELIHOODS]) == presets.names()


@pytest.mark.parametrize("name", ROWS)
def test_a_preset_runs_on_a_local_copy_and_a_printed_one_owes_nothing(project, endpoint, name):
    row, reply = ROWS[name]
    use(project, name, [row])
    project.hosted("poor", endpoint.url)

    def answer(request):
        right = reply or f"Answer: {prompt_of(request).split('. RIGHT')[0][-1]}"
        return said(right if request["model"] == "m" else "Answer: \\boxed{H}, or 9")

    endpoint.answer = answer

    assert [(cell.scored, cell.passed) for cell in run_here(project).cells] == [(1, 1), (1, 0)]

    copied = tomllib.loads(presets.text_of(name))["benchmarks"][name] | {"source": "tasks.jsonl"}
    project.sweep["benchmarks"] = {name: {key: copied[key] for key in copied.keys() - {"split", "subset"}}}
    assert owed.plan(project.save()).to_grade == owed.plan(resume=project.run_folder).to_grade == 0


def test_a_released_preset_never_changes():
    """To change one, add name@2.toml."""
    digests = {
        name: hashlib.sha256(json.dumps(presets.keys_of(name)).encode()).hexdigest()[:8] for name in presets.names()
    }

    assert digests == {
        "aime24": "0ba7de46",
        "aime25": "c05779e9",
        "arc_challenge": "c42215f4",
        "gpqa_diamond": "46e135e9",
        "gsm8k": "ee832485",
        "hellaswag": "2e096ee1",
        "humaneval": "ce17bc5e",
        "lambada": "4693f072",
        "math500": "3201aadf",
        "mbpp": "3cfc157c",
        "mmlu": "5befa7f3",
        "mmlu_pro": "62d44db6",
        "wikitext": "5ac27ea4",
        "winogrande": "b815de5f",
    }


def test_own_keys_outrank_a_preset_which_outranks_the_defaults(project):
    use(project, "gsm8k", [ROWS["gsm8k"][0]], prompt="Own {{ question }}", fewshot={"n": 1, "source": "train.jsonl"})
    project.write("train.jsonl", json.dumps(ROWS["gsm8k"][0] | {"question": "E"}))
    project.sweep["defaults"] = {"target": "ignored", "system": "S"}

    (task,) = owed.tasks(project.save())

    assert [each["content"] for each in task.messages] == ["S", "Own E", "2*617=1234\nThe answer is 1,234.", "Own Q"]
    assert task.target == "1,234"


def test_a_preset_of_choices_can_be_scored_by_likelihood(project):
    use(project, "hellaswag", [ROWS["hellaswag"][0]], likelihood=True)

    (task,) = owed.tasks(project.save())

    assert (task.prompt, list(task.continuations), task.target) == ("L: Q", FOUR, "B")


def test_an_unknown_preset_or_version_is_named(project):
    for name in ("gsm8", "gsm8k@2"):
        use(project, name, [])
        with pytest.raises(owed.InputError, match=f'there is no preset "{name}".*gsm8k'):
            owed.plan(project.save())


def test_gsm8k_gives_each_of_the_publishers_labels(project, endpoint):
    folder = shared_data("gsm8k")
    replay = [json.loads(line) for line in (folder / "replay.jsonl").read_text().split("\n") if line]
    known = {(row["model"], row["question"]): row for row in replay}
    endpoint.answer = lambda request: said(known[request["model"], prompt_of(request).rpartition("\n\n")[0]]["text"])
    use(project, "gsm8k", [], source=str(folder / "test.jsonl"))
    project.models.clear()
    project.hosted("6b_finetuning", endpoint.url).hosted("175b_finetuning", endpoint.url)

    assert [cell.passed for cell in run_here(project).cells] == [286, 458]

    rows = list(owed.export(project.run_folder))
    assert len(rows) == 2638
    assert all(row.passed == known[row.model, row.task["question"]]["is_correct"] for row in rows)


@pytest.mark.slow
def test_humaneval_passes_its_reference_solutions_bare_or_fenced(project, endpoint):
    source = shared_data("humaneval") / "HumanEval.jsonl.gz"
    rows = [json.loads(line) for line in gzip.decompress(source.read_bytes()).splitlines()]

    def answer(request):
        row = next(row for row in rows if row["prompt"] in prompt_of(request))
        whole = f"Here:\n```python\n{row['prompt']}{row['canonical_solution']}```"
        return said(row["canonical_solution"] if request["model"] == "m" else whole)

    endpoint.answer = answer
    use(project.hosted("fenced", endpoint.url), "humaneval", [], source=str(source))

    assert [cell.passed for cell in run_here(project).cells] == [164, 164]


def test_presets_are_listed_and_printed_as_a_section_of_a_sweep(project):
    assert [line.split()[0] for line in project.owed("presets").stdout.splitlines()] == sorted([*ROWS, *OF_LIKELIHOODS])
    assert tomllib.loads(project.owed("presets", "aime24").stdout)["benchmarks"]["aime24"]["id"] == "ID"

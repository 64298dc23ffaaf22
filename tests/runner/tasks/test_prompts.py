"""Examples, conversations, completions, choices and several targets."""

import json
import random
from collections import Counter

import pytest

import owed
from support.endpoint import prompt_of, said
from support.local import run_here
from support.project import sums


def sent(project):
    return list(owed.tasks(project.save()))


def save_examples(project, rows):
    project.write("train.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def shots_of(task):
    return [message["content"] for message in task.messages[:-1] if message["role"] == "user"]


def test_fixed_examples_are_turns_before_the_task(project, endpoint):
    save_examples(project, sums(5, start=100))
    project.benchmark.update(system="Add.", fewshot={"n": 2, "source": "train.jsonl", "answer": "It is {{ target }}."})

    assert run_here(project, limit=1).cells[0].passed == 1

    assert [(message["role"], message["content"]) for message in endpoint.requests[0]["messages"]] == [
        ("system", "Add."),
        ("user", "What is 100+101?"),
        ("assistant", "It is 201."),
        ("user", "What is 101+102?"),
        ("assistant", "It is 203."),
        ("user", "What is 0+1?"),
    ]


@pytest.mark.parametrize("seed", [{}, {"seed": 3}], ids=["fixed", "drawn"])
@pytest.mark.parametrize("source", ["tasks.jsonl", "train.jsonl"])
def test_a_task_is_never_its_own_example(project, source, seed):
    project.rows = sums(5)
    save_examples(project, [row | {"question": row["question"].upper() + " "} for row in sums(5)] * 2)
    project.benchmark["fewshot"] = {"n": 4, "source": source, **seed}

    for task in sent(project):
        shots = {shot.lower().strip() for shot in shots_of(task)}
        assert len(shots) == 4
        assert task.prompt.lower() not in shots

    project.benchmark["fewshot"]["n"] = 5
    with pytest.raises(owed.InputError, match="only 4 examples besides itself"):
        sent(project)


def test_drawn_examples_follow_the_tasks_content_and_the_seed(project):
    pool, project.rows = sums(20, start=1000), sums(400)
    save_examples(project, pool)
    project.benchmark["fewshot"] = {"n": 3, "source": "train.jsonl", "seed": 1}
    drawn = {task.id: shots_of(task) for task in sent(project)}
    assert 35 < min(uses := Counter(shot for shots in drawn.values() for shot in shots).values()) < max(uses) < 90
    assert drawn["t0"] == [f"What is {n}+{n + 1}?" for n in (1007, 1009, 1014)]

    random.Random(0).shuffle(project.rows)
    project.rows[0]["answer"] = "corrected"
    save_examples(project, [*reversed(pool), *sums(1, start=5000)])
    for task in sent(project):
        assert shots_of(task) == drawn[task.id] or "What is 5000+5001?" in shots_of(task)

    project.benchmark["fewshot"]["seed"] = 2
    assert sum(shots_of(task) == drawn[task.id] for task in sent(project)) < 5


def test_examples_can_share_a_column_with_the_task(project):
    save_examples(project, [row | {"kind": n % 2} for n, row in enumerate(sums(6, start=100))])
    project.rows = [row | {"kind": "1"} for row in sums(1)]
    project.benchmark["fewshot"] = {"n": 2, "source": "train.jsonl", "same": "kind"}

    assert shots_of(sent(project)[0]) == ["What is 101+102?", "What is 103+104?"]


@pytest.mark.parametrize("source", ["tasks.jsonl", "train.jsonl"])
def test_a_bundle_and_reordered_rows_owe_nothing_with_examples(project, source):
    save_examples(project, sums(5, start=100))
    project.benchmark["fewshot"] = {"n": 2, "source": source}
    run_here(project)
    project.rows.reverse()

    assert owed.plan(project.save()).to_grade == 0
    (project.folder / source).unlink()
    assert owed.plan(resume=project.run_folder).to_grade == 0


def test_an_edited_fixed_example_is_a_changed_recipe(project):
    save_examples(project, sums(2, start=100))
    project.benchmark["fewshot"] = {"n": 2, "source": "train.jsonl"}
    run_here(project)

    save_examples(project, sums(2, start=101))

    assert "fewshot.examples changed" in owed.plan(project.save()).refused


def test_a_base_model_completes_plain_text(project, endpoint):
    endpoint.answer = lambda _: (200, {"choices": [{"text": " 1", "finish_reason": "stop"}]})
    save_examples(project, sums(1, start=100))
    project.models["m"]["api"] = "completions"
    project.benchmark.update(prompt="Q: {{ question }}\nA:", system="Sums.", fewshot={"n": 1, "source": "train.jsonl"})

    assert run_here(project, limit=1).cells[0].passed == 1

    assert endpoint.headers_seen[0]["path"] == "/v1/completions"
    assert endpoint.requests[0]["prompt"] == "Sums.\n\nQ: What is 100+101?\nA: 201\n\nQ: What is 0+1?\nA:"
    project.models["m"]["api"] = "chat"
    assert 'api "completions" → unset' in owed.plan(project.save()).refused


@pytest.mark.parametrize("as_text", [False, True], ids=["a list", "JSON in a cell"])
def test_messages_come_from_the_sweep_and_from_the_row(project, as_text):
    history = [{"role": "user", "content": "{{ 1 }}"}, {"role": "assistant", "content": "Hello"}]
    project.rows = [{"uid": 1, "question": "Why?", "answer": "1", "chat": json.dumps(history) if as_text else history}]
    project.benchmark["messages"] = [{"role": "system", "content": "Task {{ uid }}"}, "chat"]

    expected = [{"role": "system", "content": "Task 1"}, *history, {"role": "user", "content": "Why?"}]
    assert sent(project)[0].messages == expected

    del project.benchmark["prompt"]
    with pytest.raises(owed.InputError, match="would hand the model its answer"):
        sent(project)


@pytest.mark.parametrize("target", [["{{ answer }}", "{{ other }}"], "{{ both }}", "{{ joined.split('|') }}"])
def test_any_of_several_targets_passes_and_adding_one_only_regrades(project, endpoint, target):
    for row in project.rows:
        other = str(int(row["answer"]) + 1)
        row |= {"other": other, "both": [row["answer"], other], "joined": f"{row['answer']}|{other}"}
    assert run_here(project).cells[0].passed == 18

    project.benchmark["target"] = target

    assert run_here(project).cells[0].passed == 20
    assert len(endpoint.requests) == 20


@pytest.mark.parametrize("grader", ["json", "exact"])
def test_a_list_of_other_things_is_one_target(project, endpoint, grader):
    project.rows = [{"uid": n, "question": reply, "answer": [1, None]} for n, reply in enumerate(["[1, null]", "1"])]
    endpoint.answer = lambda request: said(prompt_of(request))
    project.benchmark.update(graders=[grader], extract="whole")
    run_here(project)

    assert [row.passed for row in owed.export(project.run_folder)] == [True, False]


@pytest.mark.parametrize(
    ("grader", "answer", "targets"),
    [("numeric", [1, 2], ["1", "2"]), ("exact", [1, 2], ["[1, 2]"]), ("json", ["a", "b"], ['["a", "b"]'])],
)
def test_the_grader_decides_whether_a_list_is_several_targets(project, grader, answer, targets):
    project.rows = [{"uid": 0, "question": "Q", "answer": answer}]
    project.benchmark["graders"] = [grader]

    assert list(sent(project)[0].targets) == targets


@pytest.mark.parametrize(
    ("extract", "target", "shown"),
    [("boxed", "7", r"\boxed{7}"), ("boxed", r"So \boxed{7}.", r"So \boxed{7}."), ("whole", "7", "7")],
)
def test_an_example_shows_its_target_in_the_form_that_the_extractor_looks_for(project, extract, target, shown):
    save_examples(project, [{"question": "What is 2+5?", "answer": target}])
    project.benchmark.update(extract=extract, fewshot={"n": 1, "source": "train.jsonl"})

    assert sent(project)[0].messages[1]["content"] == shown


def quiz(project, count=40, **keys):
    project.rows = [
        {"uid": n, "question": f"Q{n}", "options": [f"right {n}", "b", "c", "d"], "answer": 0} for n in range(count)
    ]
    project.sweep["benchmarks"]["sums"] = {
        "source": "tasks.jsonl",
        "id": "uid",
        "prompt": "{{ question }}\n{{ lettered }}",
        "choices": "{{ options }}",
        "target": "{{ answer }}",
        **keys,
    }


def test_shuffled_choices_keep_their_target_and_depend_on_no_order_or_target(project, endpoint):
    quiz(project, shuffle=True)
    endpoint.answer = lambda request: said(f"Answer: {prompt_of(request).split('. right')[0][-1]}")
    assert run_here(project).cells[0].passed == 40
    assert {task.target for task in sent(project)} == set("ABCD")
    assert sent(project)[0].prompt == "Q0\nA. d\nB. right 0\nC. c\nD. b"

    for row in project.rows[:3]:
        row["options"].reverse()
    cell = run_here(project).cells[0]

    assert (cell.passed, len(endpoint.requests)) == (37, 40)
    project.benchmark["shuffle"] = 1
    assert "shuffle 0 → 1" in owed.plan(project.save()).refused


@pytest.mark.parametrize(
    ("target", "keys", "letter"),
    [("b", {}, "B"), (2, {}, "C"), ("seven", {}, "D"), ("1", {"target_as": "text"}, "A"), ("(c)", {}, "C")],
)
def test_a_target_names_an_option_by_letter_index_or_text(project, target, keys, letter):
    quiz(project, 1, **keys)
    project.rows[0] |= {"options": ["1", "three", "five", "seven"], "answer": target}

    assert sent(project)[0].target == letter


@pytest.mark.parametrize(
    ("row", "keys", "words"),
    [
        ({"options": ["1", "2"], "answer": "1"}, {}, "could be an option's index or its text"),
        ({"answer": 4}, {}, "is not the letter, index from 0, or text of any of its 4 options"),
        ({"options": "a, b"}, {}, "must give a list of options"),
        ({"options": ["a", None]}, {}, "a null"),
        ({}, {"shuffle": 1, "prompt": "{{ options }}"}, "its prompt doesn't show them"),
        ({}, {"fewshot": 5}, "needs a source or a split"),
        ({}, {"graders": [{"kind": "exact", "required": False}]}, "no required grader"),
    ],
)
def test_choices_that_make_no_sense_are_refused(project, row, keys, words):
    quiz(project, 1, **keys)
    project.rows[0] |= row

    with pytest.raises(owed.InputError, match=words):
        sent(project)


def echo(request):
    """Each word is a token, with a log-probability of -1. So the shortest option is likeliest."""
    choices = [
        {
            "index": n,
            "text": text,
            "logprobs": {"tokens": tokens, "token_logprobs": [None, *[-1] * len(tokens[2:]), -50]},
        }
        for n, text in enumerate(request["prompt"])
        if (tokens := ["<s>", *text.split(), "more"])
    ]
    return 200, {"choices": choices[::-1]}


def test_likelihood_gives_acc_and_acc_norm(project, endpoint):
    quiz(project, 2, likelihood=True, prompt="{{ question }} is ")
    project.rows[0]["options"] = ["a", "extraordinarily lengthy"]
    project.rows[1] |= {"options": ["a b c", "elephant"], "answer": 1}
    endpoint.answer = echo

    cell = run_here(project).cells[0]

    assert (cell.score, cell.graders) == (1.0, {"acc": 1.0, "acc_norm": 0.5})
    assert ["Q0 is", "Q0 is a", "Q0 is extraordinarily lengthy"] in [each["prompt"] for each in endpoint.requests]
    assert [each["logprob"] for each in json.loads(next(owed.export(project.run_folder)).output)] == [-1, -2]

    project.benchmark["graders"] = ["acc_norm"]
    project.models["m"]["sampling"]["temperature"] = 1
    assert (run_here(project).cells[0].score, len(endpoint.requests)) == (0.5, 2)
    assert owed.plan(resume=project.run_folder).to_grade == 0


def test_a_server_without_likelihoods_is_asked_once_and_nothing_is_final(project, endpoint):
    quiz(project, likelihood="letter")
    endpoint.answer = lambda _: (200, {"choices": [{"text": " A", "logprobs": None}]})

    summary = run_here(project)

    assert "returns no log-probabilities" in summary.attempt.stopped
    assert (summary.cells[0].scored, len(endpoint.requests)) == (0, 1)


def test_likelihood_is_refused_on_an_engine_that_has_none(project):
    quiz(project, likelihood=True)
    project.write("weights/model.gguf", "weights")
    project.models["m"] = {"model": "weights", "engine": "llama.cpp"}

    with pytest.raises(owed.InputError, match=r"which llama\.cpp doesn't return"):
        run_here(project)
    assert not project.run_folder.exists()


def test_tasks_with_the_same_options_get_different_orders(project):
    quiz(project, shuffle=True)
    for row in project.rows:
        row["options"] = ["yes", "no"]

    assert {task.target for task in sent(project)} == {"A", "B"}

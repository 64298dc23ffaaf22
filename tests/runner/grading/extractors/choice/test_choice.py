"""The `choice` extractor. The replies in choice_replies.jsonl are model-written and model-labelled."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

import owed
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.extractors.choice.decision import chosen_letter
from support.endpoint import prompt_of, said
from support.grading import verdict_of
from support.local import run_here

KINDS = defaultdict(list)
for line in Path(__file__).with_name("choice_replies.jsonl").read_text().splitlines():
    case = json.loads(line)
    KINDS[case["kind"]].append(case)
UNRELATED_OPTIONS = [f"the {colour} one" for colour in ("red", "green", "blue", "grey")]


def misread(cases, options=()):
    letters = [chosen_letter(case["reply"], case.get("options", options), "truncated" in case) for case in cases]
    return [(case["reply"], letter) for case, letter in zip(cases, letters, strict=True) if letter != case["letter"]]


@pytest.mark.parametrize("kind", KINDS)
def test_each_reply_gives_its_letter_with_and_without_the_options(kind):
    within_four = [case for case in KINDS[kind] if (case["letter"] or "A") <= "D"]

    assert misread(KINDS[kind]) == []
    assert misread(within_four, UNRELATED_OPTIONS) == []


@pytest.mark.parametrize(
    "loop", ["is ", "answer ", "(A) ", "A, ", "A or ", "is correct ", "A. x\n", "the ", "答案", "so, ", "I pick ", '"']
)
def test_a_reply_that_is_stuck_in_a_loop_is_read_without_hanging(loop):
    (letter,) = map_with_timeout(lambda text: chosen_letter(text, UNRELATED_OPTIONS), [loop * (2000 // len(loop))], 60)

    assert letter in (None, "A")


def ask_for_capitals(project, endpoint, replies, **settings):
    project.rows = [
        {"uid": n, "question": str(n), "a": "Quito", "b": "Lima", "c": "Oslo", "answer": "B"}
        for n in range(len(replies))
    ]
    project.benchmark.update(choices=["{{ a }}", "{{ b }}", "{{ c }}"], extract="choice", graders=["exact"], **settings)
    endpoint.answer = lambda request: replies[int(prompt_of(request).split()[0])]


def verdicts(project):
    run_here(project)
    return list(map(verdict_of, owed.export(project.save())))


def test_it_reads_a_reply_against_the_options_of_its_task(project, endpoint):
    ask_for_capitals(project, endpoint, [said(text) for text in ("Lima", "Answer: Oslo", "Answer: D", "<b>B</b>")])

    assert verdicts(project) == ["pass", "fail", "unparsed", "pass"]


def test_an_options_text_names_the_letter_that_it_has_after_the_shuffle(project, endpoint):
    prompt = "{{ question }}\n{{ lettered }}"
    ask_for_capitals(project, endpoint, [said("It is Lima.")] * 8, shuffle=1, prompt=prompt)

    assert verdicts(project) == ["pass"] * 8
    assert len({trial.extracted for trial in owed.export(project.save())}) > 1


def test_a_hint_in_a_reply_that_ran_out_of_tokens_is_no_choice(project, endpoint):
    text = "Let me work it out. The first term matches option B."
    ask_for_capitals(project, endpoint, [said(text), said(text, finish_reason="length")])

    assert verdicts(project) == ["pass", "unparsed"]


def test_other_options_under_the_same_prompt_and_target_regrade_and_buy_nothing(project, endpoint):
    ask_for_capitals(project, endpoint, [said("Lima")])
    assert verdicts(project) == ["pass"]

    project.benchmark["choices"] = ["{{ b }}", "{{ a }}", "{{ c }}"]

    assert verdicts(project) == ["fail"]
    assert len(endpoint.requests) == 1

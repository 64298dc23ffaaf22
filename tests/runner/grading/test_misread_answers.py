"""Forms of reply from public bug reports, through the whole driver. The cases are model-written and model-labelled."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

import owed
from support.endpoint import prompt_of, said
from support.grading import graded, verdict_of
from support.local import run_here


def cases_in(name):
    return list(map(json.loads, Path(__file__).with_name(name).read_text().splitlines()))


CODE_GRADER = {"kind": "code", "program": "{{ extracted }}\n{{ target }}"}
CHECKS = defaultdict(list)
for case in cases_in("misread_answers.jsonl"):
    CHECKS[case["extract"], case["grader"]].append(case)


@pytest.mark.parametrize(("extract", "grader"), CHECKS)
def test_each_reply_gets_its_verdict(project, endpoint, extract, grader):
    cases = CHECKS[extract, grader]
    pairs = [(case["reply"], case["target"]) for case in cases]

    trials, _ = graded(project, endpoint, pairs, CODE_GRADER if grader == "code" else grader, extract)

    found = zip(cases, map(verdict_of, trials), strict=True)
    assert [(case["reply"], case["target"], verdict) for case, verdict in found if verdict != case["verdict"]] == []


def test_each_reply_of_a_judge_gives_its_verdict(project, endpoint):
    cases = cases_in("judge_replies.jsonl")
    project.rows = [{"uid": n, "question": f"Case {n}.", "answer": "1"} for n in range(len(cases))]
    project.hosted("judge", endpoint.url)
    project.benchmark.update(extract="whole", graders=[{"kind": "judge", "model": "judge", "rubric": "It is right."}])

    def answer(request):
        case = next(case for n, case in enumerate(cases) if f"Case {n}." in prompt_of(request))
        return (
            said(case["judge_reply"], finish_reason=case["finish_reason"]) if request["model"] == "judge" else said("1")
        )

    endpoint.answer = answer
    run_here(project)

    names = {True: "pass", False: "fail", None: "no verdict"}
    assert [names[trial.passed] for trial in owed.export(project.save())] == [case["verdict"] for case in cases]


@pytest.mark.parametrize(
    ("extract", "replies"),
    [
        (
            None,
            [
                *(f"B{token}" for token in ("</s>", "<|endoftext|>", "<|end|>", "<eos>", "<|return|>", "<|im_end|>\n")),
                *(f"B{token}" for token in ("<\uff5cend\u2581of\u2581sentence\uff5c>", "<|END_OF_TURN_TOKEN|>")),
                "B<|eom_id|>",
                "B<|end_of_text|>",
                "B<EOS_TOKEN>",
                "<|START_RESPONSE|>B<|END_RESPONSE|>",
                "<|begin_of_box|>B<|end_of_box|><|user|>",
            ],
        ),
        (
            "choice",
            [
                f"{opening}The answer is A. No.{closing}B"
                for opening, closing in [
                    ("<reasoning>", "</reasoning>"),
                    ("<thought>", "</thought>"),
                    ("<seed:think>", "</seed:think>"),
                    ("\u25c1think\u25b7", "\u25c1/think\u25b7"),
                    ("<|START_THINKING|>", "<|END_THINKING|>"),
                    ("<|begin_of_thought|>", "<|end_of_thought|>"),
                    ("", "[/THINK]"),
                    ("analysis", "assistantfinal"),
                ]
            ],
        ),
    ],
)
def test_control_tokens_and_reasoning_are_not_graded(project, endpoint, extract, replies):
    trials, _ = graded(project, endpoint, [(reply, "B") for reply in replies], "exact", extract)

    assert [reply for reply, trial in zip(replies, trials, strict=True) if not trial.passed] == []

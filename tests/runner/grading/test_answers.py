"""answers.jsonl holds replies that graders often get wrong. They are model-written and model-labelled."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from support.grading import graded, verdict_of

KINDS = defaultdict(list)
for line in Path(__file__).with_name("answers.jsonl").read_text().splitlines():
    case = json.loads(line)
    KINDS[case["extract"], case["grader"]].append(case)


@pytest.mark.parametrize(("extract", "grader"), KINDS)
def test_each_reply_gets_its_verdict(project, endpoint, extract, grader):
    cases = KINDS[extract, grader]

    trials, cell = graded(project, endpoint, [(case["reply"], case["target"]) for case in cases], grader, extract)

    found = zip(cases, map(verdict_of, trials), strict=True)
    assert [(case["reply"], case["target"], verdict) for case, verdict in found if verdict != case["verdict"]] == []
    assert cell.counts.unparsed == sum(case["verdict"] == "unparsed" for case in cases)


@pytest.mark.parametrize("grader", ["math", "normalized", "numeric"])
def test_a_target_in_an_accountants_brackets_is_negative(project, endpoint, grader):
    targets = {"(250)": "250", "($1,200.50)": "$1,200.50", "$(7)": "$7", "(12.5)": "12.5"}
    pairs = [(reply, target) for target, amount in targets.items() for reply in (amount, f"-{amount}", target)]

    trials, _ = graded(project, endpoint, pairs, grader)

    assert list(map(verdict_of, trials)) == ["fail", "pass", "pass"] * len(targets)

"""numbers_and_code.jsonl holds numbers and code in forms that are easily misread. It is model-written and -labelled."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from owed_runner.grading.extractors.code_block import code_block
from support.grading import graded, verdict_of

CASES = defaultdict(list)
for line in Path(__file__).with_name("numbers_and_code.jsonl").read_bytes().splitlines():
    case = json.loads(line)
    CASES[case["extract"]].append(case)
GRADERS = {"numeric": "numeric", "code": {"kind": "code", "program": "{{ extracted }}\n{{ target }}"}}


def misread(cases, verdicts):
    return [(case, verdict) for case, verdict in zip(cases, verdicts, strict=True) if verdict != case["verdict"]]


@pytest.mark.parametrize("extract", ["last_number", "whole", pytest.param("code_block", marks=pytest.mark.slow)])
def test_each_reply_gets_its_verdict(project, endpoint, extract):
    cases = CASES[extract]
    pairs = [(case["reply"], case["target"]) for case in cases]

    trials, _ = graded(project, endpoint, pairs, GRADERS[cases[0]["grader"]], extract)

    assert misread(cases, map(verdict_of, trials)) == []


def test_the_code_that_is_taken_passes_or_fails_its_tests():
    """The same cases as above, without the time that a sandbox takes."""

    def verdict(case):
        if (code := code_block(case["reply"])) is None:
            return "unparsed"
        try:
            exec(f"{code}\n{case['target']}", {"__name__": "answer"})
        except (Exception, SystemExit):
            return "fail"
        return "pass"

    assert misread(CASES["code_block"], map(verdict, CASES["code_block"])) == []


def test_code_in_another_language_is_taken_where_there_is_no_python_solution():
    java = "class A {\n  int f() {\n    return 1;\n  }\n}"

    assert code_block(f"```java\n{java}\n```\nRun it:\n```python\nsubprocess.run(['java', 'A'])\n```") == java


@pytest.mark.parametrize("reply", ["{}\n```\nExample:\n```python\nf(1)\n```", "<code>\n{}\n</code>", "{}\n[DONE]"])
def test_a_functions_body_keeps_its_indentation(reply):
    body = "    import math\n    return math.floor(n)"

    assert code_block(reply.format(body)) == body


def test_the_tests_own_main_may_exit_and_the_answers_may_not(project, endpoint):
    suite = "import unittest\nclass T(unittest.TestCase):\n    def test(self): assert f() == 1\n"
    answer = "def f():\n    return 1\ndef main():\n    pass"
    pairs = [
        (answer, f"{suite}unittest.main()"),
        (answer, f"{suite}from unittest import main\nmain()"),
        ("import sys\nmain = sys.exit", "assert main() == 7"),
    ]

    trials, _ = graded(project, endpoint, pairs, GRADERS["code"], "code_block")

    assert list(map(verdict_of, trials)) == ["pass", "pass", "fail"]

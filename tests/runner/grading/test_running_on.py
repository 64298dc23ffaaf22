"""Base models, which answer and then go on to questions of their own."""

import pytest

import owed
from support.grading import graded, verdict_of

PATTERN = r"A: (\d+)"
REPLIES = [("A: 4\n\nQ: And 3+3?\nA: 6", "4"), ("A: 4\n\nQ: And 3+3?\nA: 6", "6"), ("No idea.", "4")]


def test_the_first_match_regrades_and_the_last_is_the_default(project, endpoint):
    trials, _ = graded(project, endpoint, REPLIES, "exact", {"regex": PATTERN})
    assert list(map(verdict_of, trials)) == ["fail", "pass", "unparsed"]
    project.benchmark["extract"] = {"regex": PATTERN, "match": "last"}
    assert owed.plan(project.save()).to_grade == 0

    trials, _ = graded(project, endpoint, REPLIES, "exact", {"regex": PATTERN, "match": "first"})

    assert list(map(verdict_of, trials)) == ["pass", "fail", "unparsed"]
    assert len(endpoint.requests) == 3


@pytest.mark.parametrize("extract", [{"kind": "boxed", "match": "first"}, {"regex": PATTERN, "match": "second"}])
def test_match_needs_a_pattern_and_a_known_value(project, extract):
    project.benchmark["extract"] = extract

    with pytest.raises(owed.InputError, match="match"):
        owed.plan(project.save())


@pytest.mark.parametrize(
    ("keys", "warnings"),
    [
        ({"api": "completions"}, 1),
        ({"api": "completions", "sampling": {"stop": []}}, 1),
        ({"api": "completions", "sampling": {"stop": ["\n"]}}, 0),
        ({"api": "completions", "likelihood": "rolling", "graders": ["scored"], "extract": "whole"}, 0),
        ({}, 0),
    ],
)
def test_completions_with_no_stop_are_warned_of(project, keys, warnings):
    project.benchmark.update(keys)

    assert sum("no stop" in each for each in owed.plan(project.save()).warnings) == warnings

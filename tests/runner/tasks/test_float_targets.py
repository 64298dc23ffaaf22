"""Whole numbers that were saved as floats, such as 5.0, fail a right answer wherever a grader compares text."""

import pytest

import owed
from support.local import run_here


def float_warnings(project):
    return [each for each in owed.plan(project.save()).warnings if "compares text" in each]


@pytest.mark.parametrize("kind", ["exact", "normalized", "contains", "regex", "f1", "numeric", "json", "math"])
def test_the_plan_warns_of_just_the_graders_that_fail_a_right_answer(project, endpoint, kind):
    project.hosted("model", endpoint.url)
    project.rows = [{"uid": "a", "question": "What is 2+3?", "answer": 5.0}]
    project.benchmark["graders"] = [{"kind": kind}]
    warnings = float_warnings(project)
    run_here(project)
    passes = kind in ("numeric", "json", "math")
    assert owed.report(project.save()).cells[0].passed == passes
    assert len(warnings) == (not passes)
    assert all("graders.0 compares text, so an answer of 5 fails a target of 5.0" in each for each in warnings)


@pytest.mark.parametrize(
    ("targets", "grader", "is_warned"),
    [
        (["2.5", "-3.0"], {"kind": "exact"}, True),
        (["2.5", "3.25"], {"kind": "exact"}, False),
        (["2.0", "Paris"], {"kind": "exact"}, False),
        ([["2.0", "2"], ["3.0", "3"]], {"kind": "exact"}, False),
        (["2.0", "3.0"], {"kind": "contains", "text": "answer"}, False),
        (["2.0", "3.0"], {"kind": "regex", "pattern": "answer"}, False),
    ],
)
def test_only_a_column_of_floats_that_the_grader_reads_is_warned_of(project, endpoint, targets, grader, is_warned):
    project.hosted("model", endpoint.url)
    project.rows = [{"uid": at, "question": f"Question {at}", "answer": each} for at, each in enumerate(targets)]
    project.benchmark["graders"] = [grader]
    assert len(float_warnings(project)) == is_warned

"""Grading given replies with a given grader, through the whole driver."""

import owed
from support.endpoint import prompt_of, said
from support.local import run_here


def graded(project, endpoint, replies_and_targets, grader, extract=None):
    """The exported trials, and their cell's summary."""
    pairs = list(replies_and_targets)
    project.rows = [{"uid": n, "question": str(n), "answer": target} for n, (_, target) in enumerate(pairs)]
    endpoint.answer = lambda request: said(pairs[int(prompt_of(request))][0])
    project.benchmark.update(graders=[grader], extract=extract or "whole")
    cell = run_here(project).cells[0]
    return list(owed.export(project.save())), cell


def verdict_of(trial):
    if trial.passed is None:
        return trial.status
    return "pass" if trial.passed else "unparsed" if trial.extracted is None else "fail"

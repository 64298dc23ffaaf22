"""Graders score the text that an extractor took from a reply.

base.py has the `Grader` class and what a grader is built from. The other files hold the small kinds, and the packages
judge, math and code, beside this one, hold the large ones. To add a kind, write its file and give it a line in `KINDS`.
That names it in a string, so that only a sweep which uses it imports it.
"""

import pkgutil
from collections.abc import Callable

from owed_runner.grading.graders.base import Grader, GraderContext

KINDS = {
    "exact": "graders.comparisons:Exact",
    "normalized": "graders.comparisons:Normalized",
    "contains": "graders.comparisons:Contains",
    "regex": "graders.regex:Regex",
    "numeric": "graders.comparisons:Numeric",
    "f1": "graders.f1:TokenF1",
    "json": "graders.json:SameJson",
    "tool_call": "graders.tool_call:SameToolCalls",
    "greedy": "graders.greedy:Greedy",
    "scored": "graders.greedy:Scored",
    "math": "math.grader:Math",
    "code": "code.grader:CodeTests",
    "python": "graders.python:Python",
    "judge": "judge.grader:Judge",
}
"""For each kind, its class, which is built from a `GraderContext`: "module:name", beneath owed_runner.grading."""


def grader_class(kind: str) -> type[Grader]:
    found: type[Grader] = pkgutil.resolve_name(f"owed_runner.grading.{KINDS[kind]}")
    return found


def build_grader(context: GraderContext) -> Grader:
    build: Callable[..., Grader] = grader_class(context.section.kind)
    return build(context)

"""The kinds of grader that a sweep can name. Each is imported only by a sweep that does."""

import pkgutil

from owed_runner.grading.graders.base import Grader, GraderContext

KINDS = {
    "exact": "exact:Exact",
    "normalized": "normalized:Normalized",
    "contains": "contains:Contains",
    "regex": "regex:Regex",
    "numeric": "numeric:Numeric",
    "json": "json:SameJson",
    "math": "math:Math",
    "code": "code:RunsCode",
    "python": "python:Python",
    "judge": "judge:build_judge",
}


def build_grader(context: GraderContext) -> Grader:
    grader: Grader = pkgutil.resolve_name(f"{__name__}.{KINDS[context.section.kind]}")(context)
    return grader

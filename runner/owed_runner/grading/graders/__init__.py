"""The kinds of grader that a sweep can name."""

from owed_runner.grading.graders.base import Builder
from owed_runner.grading.graders.code import RunsCode
from owed_runner.grading.graders.contains import Contains
from owed_runner.grading.graders.exact import Exact
from owed_runner.grading.graders.json import SameJson
from owed_runner.grading.graders.judge import Judge
from owed_runner.grading.graders.math import Math
from owed_runner.grading.graders.normalized import Normalized
from owed_runner.grading.graders.numeric import Numeric
from owed_runner.grading.graders.python import Python
from owed_runner.grading.graders.regex import Regex

KINDS: dict[str, Builder] = {
    "exact": Exact,
    "normalized": Normalized,
    "contains": Contains,
    "regex": Regex,
    "numeric": Numeric,
    "json": SameJson,
    "math": Math,
    "code": RunsCode,
    "python": Python,
    "judge": Judge,
}

"""The kinds of grader that a sweep can name."""

from owed_runner.grading.graders.base import Builder
from owed_runner.grading.graders.exact import Exact
from owed_runner.grading.graders.judge import Judge
from owed_runner.grading.graders.numeric import Numeric
from owed_runner.grading.graders.python import Python

KINDS: dict[str, Builder] = {
    "exact": Exact,
    "numeric": Numeric,
    "python": Python,
    "judge": Judge,
}

"""The answer is the target, letter for letter. Only white space at either end is ignored."""

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import FAILED, PASSED, Comparison, GraderContext
from owed_runner.grading.graders.options import CaseOptions
from owed_runner.plugins.api import Grade


class Exact(Comparison):
    def __init__(self, context: GraderContext) -> None:
        self._ignore_case = context.options(CaseOptions).ignore_case
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "exact", "version": 1, **({"ignore_case": True} if self._ignore_case else {})}

    def compare(self, answer: str, target: str) -> Grade:
        return PASSED if self.canonical(answer) == self.canonical(target) else FAILED

    def canonical(self, answer: str) -> str:
        return answer.strip().casefold() if self._ignore_case else answer.strip()

"""The answer and the target are the same number. They are compared as fractions, so no digit is lost."""

from fractions import Fraction

from pydantic import AliasChoices, Field

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import FAILED, PASSED, Comparison, GraderContext
from owed_runner.grading.numbers import value_of
from owed_runner.plugins.api import Grade
from owed_runner.sweep.section import Section


class _Options(Section):
    abs_tol: float = Field(0, ge=0, validation_alias=AliasChoices("abs_tol", "atol", "tolerance", "abs_tolerance"))
    rel_tol: float = Field(0, ge=0, validation_alias=AliasChoices("rel_tol", "rtol", "rel_tolerance"))


class Numeric(Comparison):
    def __init__(self, context: GraderContext) -> None:
        options = context.options(_Options)
        context.require_target()
        self._given = options.model_dump(exclude_defaults=True)
        self._absolute, self._relative = Fraction(str(options.abs_tol)), Fraction(str(options.rel_tol))

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "numeric", "version": 1, **self._given}

    def target_warning(self, target: str) -> str | None:
        return None if target.isdecimal() or value_of(target) is not None else "not a number"

    def compare(self, answer: str, target: str) -> Grade:
        if answer == target and target.isdecimal():
            return PASSED
        got, wanted = value_of(answer), value_of(target)
        if wanted is None:
            return Grade(0.0, reason="the target is not a number")
        if got is None:
            return Grade(0.0, reason="the answer is not a number")
        return PASSED if abs(got - wanted) <= max(self._absolute, self._relative * abs(wanted)) else FAILED

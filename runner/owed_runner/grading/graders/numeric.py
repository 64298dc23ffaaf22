"""The answer and the target are the same number. They are compared as fractions, so no digit is lost."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated

from pydantic import Field

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import Case, Grader, Setting
from owed_runner.grading.numbers import value_of
from owed_runner.plugins.api import Grade
from owed_runner.plugins.isolation import Processes
from owed_runner.sweep.section import Section


class _Options(Section):
    abs_tol: Annotated[float, Field(ge=0)] = 0
    rel_tol: Annotated[float, Field(ge=0)] = 0


class Numeric(Grader):
    def __init__(self, setting: Setting) -> None:
        options = setting.options(_Options)
        setting.require_target()
        self._given = options.model_dump(exclude_defaults=True)
        self._absolute, self._relative = Fraction(str(options.abs_tol)), Fraction(str(options.rel_tol))

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "numeric", "version": 1, **self._given}

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Grade]:
        return [self._compare(case.trial.extracted or "", case.trial.target or "") for case in cases]

    def doubt(self, target: str) -> str | None:
        return None if target.isdecimal() or value_of(target) is not None else "not a number"

    def _compare(self, answer: str, target: str) -> Grade:
        if answer == target and target.isdecimal():
            return Grade(1.0)
        got, wanted = value_of(answer), value_of(target)
        if wanted is None:
            return Grade(0.0, reason="the target is not a number")
        if got is None:
            return Grade(0.0, reason="the answer is not a number")
        return Grade(float(abs(got - wanted) <= max(self._absolute, self._relative * abs(wanted))))

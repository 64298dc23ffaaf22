"""The answer is the target, letter for letter. Only white space at either end is ignored."""

from collections.abc import Sequence

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import Case, Grader, Setting
from owed_runner.plugins.api import Grade
from owed_runner.plugins.isolation import Processes
from owed_runner.sweep.section import Section


class _Options(Section):
    pass


class Exact(Grader):
    def __init__(self, setting: Setting) -> None:
        setting.options(_Options)
        setting.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "exact", "version": 1}

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Grade]:
        return [Grade(float((c.trial.extracted or "").strip() == (c.trial.target or "").strip())) for c in cases]

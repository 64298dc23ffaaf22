"""The `python` grader, which runs a user's plug-in."""

from collections.abc import Sequence
from typing import cast

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import Case, Grader, GraderContext, Step
from owed_runner.plugins.code import Code
from owed_runner.plugins.isolation import Processes
from owed_runner.sweep.section import Section, Text


class _Options(Section):
    function: Text
    depends_on: list[Text] = []


class Python(Grader):
    """Calls `grade(trial: owed.Trial) -> bool | float | owed.Grade` in a process of its own."""

    options = _Options
    code: Code
    reads_files = True
    takes_range = True

    def __init__(self, context: GraderContext) -> None:
        options = context.options(self.options)
        self.code = context.sweep.load_code(options.function, options.depends_on)

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "python", **self.code.identity}

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        return cast("list[Step]", processes.of(self.code, "grader").map([case.trial for case in cases], timeout))

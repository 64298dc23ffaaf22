"""A pattern is found in the answer. It can backtrack for ever, so it runs where it can be killed."""

import re
from collections.abc import Sequence
from typing import NamedTuple, cast

from pydantic import AliasChoices, Field

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_within
from owed_runner.grading.graders.base import FAILED, PASSED, Case, Grader, GraderContext, Step
from owed_runner.grading.graders.options import CaseOptions
from owed_runner.grading.template import TrialTemplate
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.sweep.section import Text


class _Options(CaseOptions):
    pattern: Text | None = Field(None, validation_alias=AliasChoices("pattern", "regex"))
    fullmatch: bool = Field(False, validation_alias=AliasChoices("fullmatch", "full_match"))


class Search(NamedTuple):
    patterns: Sequence[str]
    answer: str
    ignore_case: bool
    fullmatch: bool


class Regex(Grader):
    timeout = 10.0

    def __init__(self, context: GraderContext) -> None:
        self._options = context.options(_Options)
        self._template = None
        if (pattern := self._options.pattern) is None:
            if not context.has_target:
                raise InputError(
                    'regex needs a pattern. Add pattern = "…", or give the benchmark a target that is one.'
                )
        elif "{{" in pattern:
            self._template = TrialTemplate(pattern, f"{context.place}.pattern")
            self.templates = [self._template]
        elif fault := _fault(pattern):
            raise InputError(f"pattern is not valid: {fault}.")

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "regex", "version": 1, **self._options.model_dump(exclude_defaults=True)}

    def target_warning(self, target: str) -> str | None:
        return "not a valid pattern" if self._options.pattern is None and _fault(target) else None

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        searches = map_within(self._search, (case.trial for case in cases), timeout)
        process = processes.of(f"{__name__}:carry_out", "grader")
        results = iter(process.map([each for each in searches if isinstance(each, Search)], timeout))
        return [each if isinstance(each, PluginFailure) else cast("Step", next(results)) for each in searches]

    def _search(self, trial: Trial) -> Search:
        options = self._options
        pattern = self._template.render_trial(trial) if self._template else options.pattern
        patterns = trial.targets if pattern is None else [pattern]
        return Search(patterns, (trial.extracted or "").strip(), options.ignore_case, options.fullmatch)


def carry_out(search: Search) -> Grade:
    find, grade = re.fullmatch if search.fullmatch else re.search, FAILED
    for pattern in search.patterns:
        if fault := _fault(pattern):
            grade = Grade(0.0, reason=f"the pattern is not valid: {fault}")
        elif find(pattern, search.answer, re.IGNORECASE if search.ignore_case else re.NOFLAG):
            return PASSED
    return grade


def _fault(pattern: str) -> str | None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return str(error)
    return None if pattern else "it is empty"

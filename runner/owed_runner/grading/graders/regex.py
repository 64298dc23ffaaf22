"""The `regex` grader. A pattern can backtrack forever, so the search runs in a process that can be killed."""

import re
from collections.abc import Sequence
from typing import NamedTuple, cast

from pydantic import AliasChoices, Field

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.graders.base import (
    FAILED,
    PASSED,
    Case,
    CaseOptions,
    Grader,
    GraderContext,
    Step,
    TrialTemplate,
)
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.sweep.section import Text


class _Options(CaseOptions):
    pattern: Text | None = Field(None, validation_alias=AliasChoices("pattern", "regex"))
    fullmatch: bool = Field(False, validation_alias=AliasChoices("fullmatch", "full_match"))


class Search(NamedTuple):
    """One answer's search, as it is sent to that process."""

    patterns: Sequence[str]
    answer: str
    ignore_case: bool
    fullmatch: bool


class Regex(Grader):
    """Passes an answer in which the option `pattern`, or else any target taken as a pattern, is found."""

    options = _Options
    timeout = 10.0

    def __init__(self, context: GraderContext) -> None:
        self._options = context.options(self.options)
        self._template = None
        if (pattern := self._options.pattern) is None:
            if not context.has_target:
                raise InputError(
                    'regex needs a pattern. Add pattern = "…", or give the benchmark a target that is one.'
                )
            self.compares_text = True
        elif "{{" in pattern:
            self._template = TrialTemplate(pattern, f"{context.place}.pattern")
            self.templates = [self._template]
        elif problem := _pattern_error(pattern):
            raise InputError(f"pattern is not valid: {problem}.")

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "regex", "version": 1, **self._options.model_dump(exclude_defaults=True)}

    def target_warning(self, target: str) -> str | None:
        return "not a valid pattern" if self._options.pattern is None and _pattern_error(target) else None

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        searches = map_with_timeout(self._search_for, (case.trial for case in cases), timeout)
        process = processes.of(f"{__name__}:run_search", "grader")
        results = iter(process.map([each for each in searches if isinstance(each, Search)], timeout))
        return [each if isinstance(each, PluginFailure) else cast("Step", next(results)) for each in searches]

    def _search_for(self, trial: Trial) -> Search:
        options = self._options
        pattern = self._template.render_trial(trial) if self._template else options.pattern
        patterns = trial.targets if pattern is None else [pattern]
        return Search(patterns, (trial.extracted or "").strip(), options.ignore_case, options.fullmatch)


def run_search(search: Search) -> Grade:
    """Grade one answer. This is what the separate process calls."""
    find, grade = re.fullmatch if search.fullmatch else re.search, FAILED
    for pattern in search.patterns:
        if problem := _pattern_error(pattern):
            grade = Grade(0.0, reason=f"the pattern is not valid: {problem}")
        elif find(pattern, search.answer, re.IGNORECASE if search.ignore_case else re.NOFLAG):
            return PASSED
    return grade


def _pattern_error(pattern: str) -> str | None:
    """Say why the pattern can't be used, or return None if it can."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return str(error)
    return None if pattern else "it is empty"

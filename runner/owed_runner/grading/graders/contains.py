"""The answer has the target, or another text, somewhere in it."""

import re
from collections.abc import Sequence

from pydantic import AliasChoices, Field

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import FAILED, PASSED, Comparison, GraderContext
from owed_runner.grading.graders.options import CaseOptions
from owed_runner.grading.template import TrialTemplate
from owed_runner.plugins.api import Grade, Trial
from owed_runner.sweep.section import Text


class _Options(CaseOptions):
    text: Text | None = Field(None, validation_alias=AliasChoices("text", "value", "substring"))
    whole_words: bool = Field(False, validation_alias=AliasChoices("whole_words", "whole_word"))


class Contains(Comparison):
    def __init__(self, context: GraderContext) -> None:
        self._options = context.options(_Options)
        self._text = None if self._options.text is None else TrialTemplate(self._options.text, f"{context.place}.text")
        if self._text:
            self.templates = [self._text]
        else:
            context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "contains", "version": 1, **self._options.model_dump(exclude_defaults=True)}

    def target_warning(self, target: str) -> str | None:
        return None if self._text or target.strip() else "empty"

    def targets(self, trial: Trial) -> Sequence[str]:
        return [self._text.render_trial(trial)] if self._text else trial.targets

    def compare(self, answer: str, target: str) -> Grade:
        if not (target := target.strip()):
            return Grade(0.0, reason="the target is empty")
        if self._options.ignore_case:
            answer, target = answer.casefold(), target.casefold()
        found = target in answer and (not self._options.whole_words or _stands_apart(target, answer))
        return PASSED if found else FAILED


def _stands_apart(words: str, text: str) -> bool:
    """Neither part of a longer word, nor of a number as 5 is of 1.5, 5.1 and -5."""
    before, after = r"(?<!\d[.,])(?<!(?<!\w)-)" * words[0].isdecimal(), r"(?![.,]\d)" * words[-1].isdecimal()
    return re.search(rf"(?<!\w){before}{re.escape(words)}(?!\w){after}", text) is not None

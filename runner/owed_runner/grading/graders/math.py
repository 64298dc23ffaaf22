"""The answer and the target are equivalent as mathematics. What plain comparison can't settle goes to math-verify."""

import re
from collections.abc import Sequence
from typing import cast

from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_within
from owed_runner.grading.extractors.boxed import boxed
from owed_runner.grading.graders.base import FAILED, PASSED, Case, Grader, GraderContext, Step
from owed_runner.grading.graders.options import NoOptions
from owed_runner.grading.numbers import value_of
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes

_SPACING = re.compile(r"\\(?:left|right|displaystyle|q?quad)(?![a-z])|(?<!\\)\\[ ,;:!]|(?<![\d\s])\s++|\s++(?!\d)|~")
_DECIMAL = re.compile(r"-?\d+(?:\.\d+)?")
_WORDED = re.compile(r"\\(?:text|mathrm)\s*\{[^{}A-Za-z]*[A-Za-z]")
_LONGEST = 5000


class Math(Grader):
    timeout = 15.0

    def __init__(self, context: GraderContext) -> None:
        context.options(NoOptions)
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "math", "version": 2}

    def target_warning(self, target: str) -> str | None:
        return None if _formula(target) else "empty"

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        steps = map_within(self._at_a_glance, (case.trial for case in cases), timeout)
        hard = [_question(case.trial) for case, step in zip(cases, steps, strict=True) if step is None]
        results = iter(processes.of("owed_runner.grading.equivalence:matches_any", "grader").map(hard, timeout))
        return [step or cast("Step", next(results)) for step in steps]

    def canonical(self, answer: str) -> str:
        formula = _formula(answer)
        # (1,200) is a pair, and 50% need not be 50.
        value = None if "(" in formula or "%" in formula else value_of(formula)
        return re.sub(r"\\[dt]frac", r"\\frac", _SPACING.sub("", formula)) if value is None else str(value)

    def _at_a_glance(self, trial: Trial) -> Grade | None:
        answer, targets, is_reply = _question(trial)
        if not answer or not targets:
            return FAILED
        # Whether words after a number are a unit, and the right one, is not settled at a glance.
        if answer in targets or (not _WORDED.search(answer) and self.canonical(answer) in map(self.canonical, targets)):
            return PASSED
        if all(map(_DECIMAL.fullmatch, [answer, *targets])):
            return FAILED
        if not is_reply and len(answer) > _LONGEST + max(map(len, targets)):
            return Grade(0.0, reason="the answer is too long to be a formula")
        return None


def _question(trial: Trial) -> tuple[str, list[str], bool]:
    """The answer, the targets, and whether the answer is a whole reply, in which a formula is still to be found."""
    text = trial.extracted or ""
    is_reply = text == trial.output and "\\boxed" not in text
    answer = _formula(text)
    return answer[-_LONGEST:] if is_reply else answer, list(filter(None, map(_formula, trial.targets))), is_reply


def _formula(text: str) -> str:
    """Out of its box, or its dollar signs."""
    text = (boxed(text) or "" if "\\boxed" in text else text).strip()
    for opening, closing in (("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]")):
        inside = text.removesuffix(".")[len(opening) : -len(closing)]
        if text.removesuffix(".") == opening + inside + closing and opening not in inside.replace("\\$", ""):
            return inside.strip()
    return text

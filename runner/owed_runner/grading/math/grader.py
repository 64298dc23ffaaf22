"""The `math` grader. What a plain comparison can't settle goes to equivalence.py, in a separate process."""

import re
from collections.abc import Sequence
from typing import cast

from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.extractors.boxed import boxed
from owed_runner.grading.graders.base import FAILED, PASSED, Case, Grader, GraderContext, NoOptions, Step
from owed_runner.grading.numbers import value_of
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes

_SPACING = re.compile(r"\\(?:left|right|displaystyle|q?quad)(?![a-z])|(?<!\\)\\[ ,;:!]|(?<![\d\s])\s++|\s++(?!\d)|~")
_DECIMAL = re.compile(r"-?\d+(?:\.\d+)?")
_WORDED = re.compile(r"\\(?:text|mathrm)\s*\{[^{}A-Za-z]*[A-Za-z]")
_LONGEST = 5000


class Math(Grader):
    """Passes an answer that is mathematically equivalent to a target."""

    timeout = 15.0

    def __init__(self, context: GraderContext) -> None:
        context.options(NoOptions)
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "math", "version": 3}

    def target_warning(self, target: str) -> str | None:
        return None if _formula(target) else "empty"

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        steps = map_with_timeout(self._quick_grade, (case.trial for case in cases), timeout)
        undecided = [_comparison(case.trial) for case, step in zip(cases, steps, strict=True) if step is None]
        results = iter(
            processes.of("owed_runner.grading.math.equivalence:matches_any", "grader").map(undecided, timeout)
        )
        return [step or cast("Step", next(results)) for step in steps]

    def canonical(self, answer: str) -> str:
        formula = _formula(answer)
        # (1,200) is a pair, and 50% need not be 50.
        value = None if "(" in formula or "%" in formula else value_of(formula)
        return re.sub(r"\\[dt]frac", r"\\frac", _SPACING.sub("", formula)) if value is None else str(value)

    def _quick_grade(self, trial: Trial) -> Grade | None:
        """Grade without math-verify, or return None if that is needed."""
        answer, targets, is_reply = _comparison(trial)
        if not answer or not targets:
            return FAILED
        # Whether words after a number are a unit, and the right one, is left to math-verify.
        if answer in targets or (not _WORDED.search(answer) and self.canonical(answer) in map(self.canonical, targets)):
            return PASSED
        if all(map(_DECIMAL.fullmatch, [answer, *targets])):
            return FAILED
        if not is_reply and len(answer) > _LONGEST + max(map(len, targets)):
            return Grade(0.0, reason="the answer is too long to be a formula")
        return None


def _comparison(trial: Trial) -> tuple[str, list[str], bool]:
    """Return the answer, the targets, and whether the answer is a whole reply that has still to be searched."""
    text = trial.extracted or ""
    is_reply = text == trial.output and "\\boxed" not in text
    answer = _formula(text)
    return answer[-_LONGEST:] if is_reply else answer, list(filter(None, map(_formula, trial.targets))), is_reply


def _formula(text: str) -> str:
    """Take the formula out of its box, its dollar signs or its LaTeX brackets."""
    text = (boxed(text) or "" if "\\boxed" in text else text).strip()
    for opening, closing in (("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]")):
        inside = text.removesuffix(".")[len(opening) : -len(closing)]
        if text.removesuffix(".") == opening + inside + closing and opening not in inside.replace("\\$", ""):
            return inside.strip()
    return text

"""The `math` grader. What a plain comparison can't settle goes to equivalence.py, in a separate process."""

from collections.abc import Sequence
from typing import cast

from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.extractors.boxed import boxed
from owed_runner.grading.graders.base import FAILED, PASSED, Case, Grader, GraderContext, NoOptions, Step
from owed_runner.grading.math.prose import answer_in, is_sentence
from owed_runner.grading.math.structure import fingerprint, read
from owed_runner.grading.numbers import with_minus
from owed_runner.grading.patterns import lazy_pattern
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes

_RATIONAL = lazy_pattern(r"-?\d+(?:/\d+)?")
_LONG_DECIMAL = lazy_pattern(r"\.\d{6}")
_LONGEST = 5000
_LONGEST_VOTE = 1000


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
        return None if _unboxed(target) else "empty"

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        steps = map_with_timeout(self._quick_grade, (case.trial for case in cases), timeout)
        undecided = [_comparison(case.trial) for case, step in zip(cases, steps, strict=True) if step is None]
        results = iter(
            processes.of("owed_runner.grading.math.equivalence:matches_any", "grader").map(undecided, timeout)
        )
        return [step or cast("Step", next(results)) for step in steps]

    def canonical(self, answer: str) -> str:
        formula = _formula(answer, is_reply=is_sentence(answer[-_LONGEST:]))
        return _fingerprint(formula) if formula else answer

    def _quick_grade(self, trial: Trial) -> Grade | None:
        """Grade without SymPy, or return None if that is needed."""
        answer, targets = _comparison(trial)
        if (trial.extracted or "").strip() in targets or answer in targets:
            return PASSED
        if not answer or not targets:
            return FAILED
        if len(answer) > _LONGEST + max(map(len, targets)):
            return Grade(0.0, reason="the answer is too long to be a formula")
        ours, theirs = _fingerprint(answer), list(map(_fingerprint, targets))
        if ours in theirs:
            return PASSED
        may_be_rounded = any(map(_LONG_DECIMAL.search, [answer, *targets]))
        return FAILED if all(map(_RATIONAL.fullmatch, [ours, *theirs])) and not may_be_rounded else None


def _comparison(trial: Trial) -> tuple[str, list[str]]:
    """Return the formulas of the answer and of the targets."""
    answer = _formula(trial.extracted or "", is_reply=trial.extracted == trial.output)
    targets = list(filter(None, map(_unboxed, trial.targets)))
    if (signed := list(map(with_minus, targets))) != targets:  # Around an answer alone, brackets may only group.
        whole = (trial.extracted or "").strip()
        return with_minus(whole if with_minus(whole) != whole else answer), signed
    return answer, targets


def _formula(text: str, is_reply: bool) -> str:
    """The formula to grade. A whole reply is searched for it, while text that an extractor took is used in full."""
    if is_reply and not _has_box(text):
        tail = text[-_LONGEST:]
        # A cut in the middle of a line could pair the wrong dollar signs.
        return answer_in(tail if tail == text else tail.partition("\n")[2].strip() or tail).strip()
    return _unboxed(text)


def _has_box(text: str) -> bool:
    return "\\boxed" in text or "\\fbox" in text


def _unboxed(text: str) -> str:
    return (boxed(text) or "" if _has_box(text) else text).strip()


def _fingerprint(formula: str) -> str:
    if formula.isascii() and formula.isdecimal():
        return formula.lstrip("0") or "0"
    return fingerprint(read(formula)) if len(formula) <= _LONGEST_VOTE else f"?{formula}"

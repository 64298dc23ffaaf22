"""The `f1` grader, which scores how far an answer's words overlap with a target's."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.graders.base import Case, CaseOptions, Grader, GraderContext, Step
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b", re.IGNORECASE)


class _Options(CaseOptions):
    ignore_case: bool = True
    ignore_articles: bool = True


class TokenF1(Grader):
    """The harmonic mean of precision and recall over words, as SQuAD defines it. The best target counts."""

    options = _Options
    compares_text = True

    def __init__(self, context: GraderContext) -> None:
        self._options = context.options(self.options)
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "f1", "version": 1, **self._options.model_dump(exclude_defaults=True)}

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        return map_with_timeout(self._best_overlap, (case.trial for case in cases), timeout)

    def canonical(self, answer: str) -> str:
        text = answer.lower() if self._options.ignore_case else answer
        words = text.translate(_NO_PUNCTUATION)
        words = _ARTICLE.sub(" ", words) if self._options.ignore_articles else words
        # A text with no word left, such as "A" or "?", must not match every other such text.
        return " ".join(words.split() or text.split())

    def _best_overlap(self, trial: Trial) -> Grade:
        answer = Counter(self.canonical(trial.extracted or "").split())
        scores = (_f1(answer, Counter(self.canonical(target).split())) for target in trial.targets)
        return Grade(max(scores, default=0.0))


def _f1(answer: Counter[str], target: Counter[str]) -> float:
    words = answer.total() + target.total()
    return 2 * (answer & target).total() / words if words else 1.0

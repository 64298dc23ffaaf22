"""Picks the figure that is an lm-eval benchmark's score, and its scale."""

import re
from dataclasses import dataclass

from owed_loaders.errors import InputError, listing
from owed_loaders.rows import Json
from owed_runner.lm_eval.snapshot import Subtask
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.sweep.grading_sections import ScaleKeys
from owed_runner.sweep.scale import ANY_NUMBER, SHARE, Scale

_SHARE = re.compile(r"(^|_)(acc|accuracy|em|exact_match|f1|mc1|mc2|math_verify|pass@\d+)(_|,)")
"""lm-eval states no range for a metric. These go from 0 to 1 by convention."""


@dataclass(frozen=True)
class LmEvalMetric:
    """The figure that is a benchmark's score. lm-eval gives all the others along with it."""

    name: str
    scale: Scale
    is_mean: bool
    source: LmEvalSource

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "lm_eval"} | self.scale.differences_from(SHARE)

    def check_to_stop_on(self, score: str, place: str) -> int:
        """The position of the check whose grades average to this figure. Raises InputError if there is none."""
        if set(first_rates(self.source).values()) == {score} and self.scale == SHARE:
            return 0  # The benchmark's only check.
        raise InputError(
            f"{place} works only on the first figure of lm-eval's that is a mean from 0 to 1, such as acc, and only if "
            f"all the tasks share it. The score here is {score}. Set score to such a figure, or remove stop_when."
        )


def is_share(figure: str) -> bool:
    return _SHARE.search(figure) is not None


def first_rates(source: LmEvalSource) -> dict[str, str | None]:
    """For each subtask, the figure that scores its grades: the first mean from 0 to 1 for which higher is better."""
    return {each.name: _first_rate(each) for each in source.snapshot.header.subtasks}


def _first_rate(subtask: Subtask) -> str | None:
    rates = (
        name for name, each in subtask.figures.items() if each.is_mean and each.higher_is_better and is_share(name)
    )
    return next(rates, None)


def lm_eval_metric(source: LmEvalSource) -> LmEvalMetric:
    """The figure that `score` names, or else the first. A metric's name alone stands for it after the first filter."""
    figures, score = source.snapshot.header.figures, source.section.score
    named = [name for name in figures if score in (None, name, name.rpartition(",")[0])]
    if not named:
        choices = listing(f'"{name}"' for name in figures)
        raise InputError(f'{source.place}.score is "{score}", which is none of its figures. Choose from: {choices}.')
    figure = figures[named[0]]
    keys = ScaleKeys.model_construct(range=source.section.range, higher_is_better=figure.higher_is_better)
    return LmEvalMetric(named[0], keys.scale(SHARE if is_share(named[0]) else ANY_NUMBER), figure.is_mean, source)

"""Works out the page's charts: one for each benchmark and each suite, with checkpoints drawn by training step."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from owed_runner.models.model import Model
from owed_runner.results.render import measure_text
from owed_runner.results.summary import CellSummary, SuiteSummary
from owed_runner.sweep.scale import Scale

Scores: TypeAlias = CellSummary | SuiteSummary
_COLOURS = 6
_MOST_TICKS = 6
_LOGARITHMIC_FROM = 100
"""The ratio of the highest score to the lowest from which an axis with no upper limit is logarithmic."""


@dataclass(frozen=True)
class Mark:
    """A score and its interval on a chart.

    The numbers are percentages along the score axis, and `x` along the step axis.
    """

    scores: Scores
    score: float
    low: float
    high: float
    x: float = 0.0

    @property
    def is_unfinished(self) -> bool:
        return bool(self.scores.owed) if isinstance(self.scores, CellSummary) else not self.scores.complete


@dataclass(frozen=True)
class Series:
    """The marks that share a name and a colour: one model's, or those of a family of checkpoints."""

    name: str
    colour: int
    marks: list[Mark]


@dataclass(frozen=True)
class Chart:
    """One benchmark's scores, or one suite's.

    Checkpoints are drawn as lines by training step (`families`), and other models as dots (`singles`).
    """

    title: str
    measure: str
    ticks: list[tuple[float, str]]
    """The position and label of each tick on the score axis."""
    singles: list[Series]
    families: list[Series]
    steps: list[tuple[float, str]]
    """The same for the step axis."""


@dataclass(frozen=True)
class _Axis:
    """The score axis, which runs from its first tick to its last."""

    ticks: list[float]
    is_logarithmic: bool = False

    def position(self, score: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        share = math.log(score / low, high / low) if self.is_logarithmic else (score - low) / (high - low)
        return round(100 * share, 2)


def charts_of(scores: Sequence[Scores], models: Mapping[str, Model]) -> list[Chart]:
    """A chart for each benchmark and each suite that has a score."""
    checkpoints = _checkpoints(models)
    names = dict.fromkeys(checkpoints[each.model][0] if each.model in checkpoints else each.model for each in scores)
    colours = {name: position % _COLOURS for position, name in enumerate(names)}
    by_title: dict[str, list[Scores]] = {}
    for each in scores:
        if each.score is not None:
            title = each.benchmark if isinstance(each, CellSummary) else f"{each.suite} (suite)"
            by_title.setdefault(title, []).append(each)
    return [_chart(title, own, checkpoints, colours) for title, own in by_title.items()]


def _chart(
    title: str, scores: Sequence[Scores], checkpoints: Mapping[str, tuple[str, int]], colours: Mapping[str, int]
) -> Chart:
    first, scale = scores[0], scores[0].scale
    spans = [(each.score or 0, *(each.ci95 or [each.score or 0] * 2)) for each in scores]
    axis = _axis(min(map(min, spans)), max(map(max, spans)), scale)
    steps = sorted({checkpoints[each.model][1] for each in scores if each.model in checkpoints})

    def step_position(step: int) -> float:
        return round(4 + 92 * (step - steps[0]) / (steps[-1] - steps[0]), 2) if len(steps) > 1 else 50

    singles, families = [], dict[str, list[Mark]]()
    for each, span in zip(scores, spans, strict=True):
        at, below, above = map(axis.position, span)
        if checkpoint := checkpoints.get(each.model):
            families.setdefault(checkpoint[0], []).append(Mark(each, at, below, above, step_position(checkpoint[1])))
        else:
            singles.append(Series(each.model, colours[each.model], [Mark(each, at, below, above)]))
    labelled: list[tuple[float, str]] = []
    for step in steps:
        if not labelled or step_position(step) - labelled[-1][0] >= 92 / _MOST_TICKS:
            labelled.append((step_position(step), f"{step:,}"))
    lines = [Series(name, colours[name], sorted(marks, key=lambda mark: mark.x)) for name, marks in families.items()]
    ticks = [(axis.position(tick), f"{tick:.0%}" if scale.is_share else f"{tick:.6g}") for tick in axis.ticks]
    measure = measure_text(first.score_name if isinstance(first, CellSummary) else None, scale)
    return Chart(title, measure, ticks, singles, lines, labelled)


def _axis(low: float, high: float, scale: Scale) -> _Axis:
    """Round ticks that span these scores. They are powers of ten for a perplexity that falls by as much."""
    if not scale.is_bounded and low > 0 and high / low >= _LOGARITHMIC_FROM:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        stride = math.ceil((last - first) / 5)
        return _Axis([10.0**power for power in range(first, last + stride, stride)], is_logarithmic=True)
    least = max((high - low) / 5, (scale.unit(high) or 1) / (100 if scale.is_bounded else 1000))
    power = 10.0 ** math.floor(math.log10(least))
    gap = next(power * times for times in (1, 2, 5, 10) if power * times >= least * (1 - 1e-9))
    first, last = math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9)
    if first == last:
        first, last = (first - 1, last) if high >= scale.high else (first, last + 1)
    return _Axis([tick * gap for tick in range(first, last + 1)])


def _checkpoints(models: Mapping[str, Model]) -> dict[str, tuple[str, int]]:
    """The family and training step of each model that is a checkpoint.

    The step is the number after "step" in its label, or else the last number. The rest of the label names the family.
    """
    checkpoints = {}
    for name, model in models.items():
        label = model.server.removeprefix(model.origin)
        if numbers := list(re.finditer(r"[0-9]+", label)):
            # In step4000-tokens17B, the step is not the last number.
            step = next(
                (each for each in numbers if label[: each.start()].lower().rstrip("-_=").endswith("step")), None
            )
            number = step or numbers[-1]
            rest = re.sub(r"[0-9]+", "*", label[number.start() :]) + name.removeprefix(model.server)
            checkpoints[name] = (model.origin + label[: number.start()] + rest, int(number[0]))
    return checkpoints

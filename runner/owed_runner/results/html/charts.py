"""Works out the page's charts: one for each benchmark and each suite, with checkpoints drawn by training step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from owed_runner.models.family import training_steps
from owed_runner.models.model import Model
from owed_runner.results.html.axes import Labels, Tick, labels_of, score_axis
from owed_runner.results.render import measure_text
from owed_runner.results.summary import CellSummary, SuiteSummary

Scores: TypeAlias = CellSummary | SuiteSummary
_COLOURS = 6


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
        scores = self.scores
        return not scores.is_finished if isinstance(scores, CellSummary) else not scores.complete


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
    ticks: list[Tick]
    """The ticks of the score axis."""
    singles: list[Series]
    labels: Labels
    """The labels of the score axis where it is horizontal, under `singles`."""
    families: list[Series]
    steps: Labels | None
    """The labels of the step axis, if there are `families`."""


def charts_of(scores: Sequence[Scores], models: Mapping[str, Model]) -> list[Chart]:
    """A chart for each benchmark and each suite that has a score."""
    checkpoints = training_steps(models)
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
    axis = score_axis(min(map(min, spans)), max(map(max, spans)), scale)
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
    lines = [Series(name, colours[name], sorted(marks, key=lambda mark: mark.x)) for name, marks in families.items()]
    ticks = [Tick(axis.position(tick), f"{tick:.0%}" if scale.is_share else f"{tick:.6g}") for tick in axis.ticks]
    step_labels = labels_of([Tick(step_position(step), f"{step:,}") for step in steps], ticks) if steps else None
    measure = measure_text(first.score_name if isinstance(first, CellSummary) else None, scale)
    return Chart(title, measure, ticks, singles, labels_of(ticks), lines, step_labels)

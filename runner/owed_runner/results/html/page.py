"""Builds the HTML report: works out the charts and the attempts' rows, and fills in the template `page.html`."""

import base64
import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib import resources

import jinja2

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.run import Run
from owed_runner.models.model import Model
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.cost import duration
from owed_runner.planning.plan import CellState
from owed_runner.results import render
from owed_runner.results.document import percent
from owed_runner.results.html.browser import LONGEST_TEXT, browser_of
from owed_runner.results.summary import AttemptSummary, CellSummary, Summary, summarise_attempt

_COLOURS = 6
_MOST_TICKS = 6


@dataclass(frozen=True)
class _Attempt:
    """A row of the page's table of attempts."""

    summary: AttemptSummary
    started: str
    took: str
    reasons: dict[str, list[str]]
    """Each reason why work was owed, with the cells that it applies to."""


@dataclass(frozen=True)
class Mark:
    """A cell's score and interval on a chart.

    The numbers are percentages along the score axis, and `x` along the step axis.
    """

    cell: CellSummary
    score: float
    low: float
    high: float
    x: float = 0.0


@dataclass(frozen=True)
class Series:
    """The marks that share a name and a colour: one model's, or those of a family of checkpoints."""

    name: str
    colour: int
    marks: list[Mark]


@dataclass(frozen=True)
class Chart:
    """One benchmark's scores.

    Checkpoints are drawn as lines by training step (`families`), and other models as dots (`singles`).
    """

    benchmark: str
    ticks: list[tuple[float, str]]
    """The position and label of each tick on the score axis."""
    singles: list[Series]
    families: list[Series]
    steps: list[tuple[float, str]]
    """The same for the step axis."""


def page_of(summary: Summary, resolved: ResolvedSweep, states: Sequence[CellState], run: Run) -> Iterator[str]:
    """The page's HTML, in pieces."""
    files = resources.files(__package__)
    template, style, script = (files.joinpath(name).read_text("utf-8") for name in ("page.html", "page.css", "page.js"))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(percent=percent, count=count, number="{:,}".format, amount=render.amount)
    cells = summary.cells
    return environment.from_string(template).generate(
        name=resolved.sweep.name,
        summary=summary,
        models=list(dict.fromkeys(cell.model for cell in cells)),
        benchmarks=[name for name in resolved.benchmarks if any(cell.benchmark == name for cell in cells)],
        cells={(cell.model, cell.benchmark): cell for cell in cells},
        charts=charts_of(cells, resolved.models),
        attempts=[_attempt(entry, states) for entry in run.attempts.entries],
        browser=browser_of(states, run.checkpoint),
        longest_text=LONGEST_TEXT,
        wording=render,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _attempt(entry: AttemptEntry, states: Sequence[CellState]) -> _Attempt:
    reasons: dict[str, list[str]] = {}
    for cell in entry.cells:
        owed = f"{count(cell.to_infer, 'answer')} and {count(cell.to_grade, 'grade')} owed"
        if cell.to_infer or cell.to_grade or cell.reasons:
            why = f"{owed}: {'; '.join(cell.reasons)}" if cell.reasons else owed
            reasons.setdefault(why, []).append(f"{cell.model} × {cell.benchmark}")
    started = datetime.fromisoformat(entry.started)
    took = duration((datetime.fromisoformat(entry.ended) - started).total_seconds()) if entry.ended else ""
    return _Attempt(summarise_attempt(entry, states), f"{started:%Y-%m-%d %H:%M %Z}", took, reasons)


def charts_of(cells: Sequence[CellSummary], models: Mapping[str, Model]) -> list[Chart]:
    """A chart for each benchmark that has a score."""
    checkpoints = _checkpoints(models)
    names = list(
        dict.fromkeys(checkpoints[cell.model][0] if cell.model in checkpoints else cell.model for cell in cells)
    )
    colours = {name: position % _COLOURS for position, name in enumerate(names)}
    scored: dict[str, list[CellSummary]] = {}
    for cell in cells:
        if cell.ci95:
            scored.setdefault(cell.benchmark, []).append(cell)
    return [_chart(own, checkpoints, colours) for own in scored.values()]


def _chart(
    cells: Sequence[CellSummary], checkpoints: Mapping[str, tuple[str, int]], colours: Mapping[str, int]
) -> Chart:
    bounds = [100 * bound for cell in cells for bound in cell.ci95 or ()]
    tick_gap = next(tick_gap for tick_gap in (1, 2, 5, 10, 20) if (max(bounds) - min(bounds)) / tick_gap <= 5)
    low = min(tick_gap * math.floor(min(bounds) / tick_gap), 100 - tick_gap)
    high = max(tick_gap * math.ceil(max(bounds) / tick_gap), low + tick_gap)
    steps = sorted({checkpoints[cell.model][1] for cell in cells if cell.model in checkpoints})

    def score_position(score: float) -> float:
        return round(100 * (score - low) / (high - low), 2)

    def step_position(step: int) -> float:
        return round(4 + 92 * (step - steps[0]) / (steps[-1] - steps[0]), 2) if len(steps) > 1 else 50

    singles, families = [], dict[str, list[Mark]]()
    for cell in cells:
        at, below, above = (score_position(100 * value) for value in (cell.score or 0, *(cell.ci95 or (0, 0))))
        if checkpoint := checkpoints.get(cell.model):
            families.setdefault(checkpoint[0], []).append(Mark(cell, at, below, above, step_position(checkpoint[1])))
        else:
            singles.append(Series(cell.model, colours[cell.model], [Mark(cell, at, below, above)]))
    labelled: list[tuple[float, str]] = []
    for step in steps:
        if not labelled or step_position(step) - labelled[-1][0] >= 92 / _MOST_TICKS:
            labelled.append((step_position(step), f"{step:,}"))
    lines = [Series(name, colours[name], sorted(marks, key=lambda mark: mark.x)) for name, marks in families.items()]
    ticks = [(score_position(score), f"{score}%") for score in range(low, high + 1, tick_gap)]
    return Chart(cells[0].benchmark, ticks, singles, lines, labelled)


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

"""Putting the page together."""

import base64
import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib import resources

import jinja2

from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.run import Run
from owed_runner.models.model import Model
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.changes import count
from owed_runner.planning.cost import duration
from owed_runner.planning.plan import CellState
from owed_runner.results import render
from owed_runner.results.document import percent
from owed_runner.results.html.browser import LONGEST_TEXT, browser_of
from owed_runner.results.summary import AttemptSummary, CellSummary, Summary, summarise_attempt

_COLOURS = 6
_MOST_TICKS = 6


@dataclass(frozen=True)
class Mark:
    """`at`, `low`, `high` and `x` are percentages of the axis."""

    cell: CellSummary
    at: float
    low: float
    high: float
    x: float = 0.0


@dataclass(frozen=True)
class Series:
    name: str
    colour: int
    marks: list[Mark]


@dataclass(frozen=True)
class Chart:
    benchmark: str
    ticks: list[tuple[float, str]]
    """Of the score's axis."""
    singles: list[Series]
    families: list[Series]
    steps: list[tuple[float, str]]


def charts_of(cells: Sequence[CellSummary], models: Mapping[str, Model]) -> list[Chart]:
    """One for each benchmark that has a score."""
    places = _places(models)
    names = list(dict.fromkeys(places[cell.model][0] if cell.model in places else cell.model for cell in cells))
    colours = {name: position % _COLOURS for position, name in enumerate(names)}
    scored: dict[str, list[CellSummary]] = {}
    for cell in cells:
        if cell.ci95:
            scored.setdefault(cell.benchmark, []).append(cell)
    return [_chart(own, places, colours) for own in scored.values()]


def _chart(cells: Sequence[CellSummary], places: Mapping[str, tuple[str, int]], colours: Mapping[str, int]) -> Chart:
    bounds = [100 * bound for cell in cells for bound in cell.ci95 or ()]
    gap = next(gap for gap in (1, 2, 5, 10, 20) if (max(bounds) - min(bounds)) / gap <= 5)
    low = min(gap * math.floor(min(bounds) / gap), 100 - gap)
    high = max(gap * math.ceil(max(bounds) / gap), low + gap)
    steps = sorted({places[cell.model][1] for cell in cells if cell.model in places})

    def along(score: float) -> float:
        return round(100 * (score - low) / (high - low), 2)

    def across(step: int) -> float:
        return round(4 + 92 * (step - steps[0]) / (steps[-1] - steps[0]), 2) if len(steps) > 1 else 50

    singles, families = [], dict[str, list[Mark]]()
    for cell in cells:
        at, below, above = (along(100 * value) for value in (cell.score or 0, *(cell.ci95 or (0, 0))))
        if place := places.get(cell.model):
            families.setdefault(place[0], []).append(Mark(cell, at, below, above, across(place[1])))
        else:
            singles.append(Series(cell.model, colours[cell.model], [Mark(cell, at, below, above)]))
    labelled: list[tuple[float, str]] = []
    for step in steps:
        if not labelled or across(step) - labelled[-1][0] >= 92 / _MOST_TICKS:
            labelled.append((across(step), f"{step:,}"))
    lines = [Series(name, colours[name], sorted(marks, key=lambda mark: mark.x)) for name, marks in families.items()]
    ticks = [(along(score), f"{score}%") for score in range(low, high + 1, gap)]
    return Chart(cells[0].benchmark, ticks, singles, lines, labelled)


def _places(models: Mapping[str, Model]) -> dict[str, tuple[str, int]]:
    """Each checkpoint's line and step. The step is the last number in its label, and the rest names the line."""
    places = {}
    for name, model in models.items():
        label = model.server.removeprefix(model.origin)
        if numbers := list(re.finditer(r"[0-9]+", label)):
            # In step4000-tokens17B, the step is not the last number.
            step = next(
                (each for each in numbers if label[: each.start()].lower().rstrip("-_=").endswith("step")), None
            )
            number = step or numbers[-1]
            rest = re.sub(r"[0-9]+", "*", label[number.start() :]) + name.removeprefix(model.server)
            places[name] = (model.origin + label[: number.start()] + rest, int(number[0]))
    return places


@dataclass(frozen=True)
class _Attempt:
    summary: AttemptSummary
    started: str
    took: str
    reasons: dict[str, list[str]]
    """The cells that each reason holds for."""


def page_of(summary: Summary, resolved: ResolvedSweep, states: Sequence[CellState], run: Run) -> Iterator[str]:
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

"""Builds the HTML report: works out the attempts' rows, and fills in the template `page.html`."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib import resources

import jinja2

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.run import Run
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.cost import duration
from owed_runner.planning.plan import CellState
from owed_runner.results import render
from owed_runner.results.attempt_summary import AttemptSummary, summarise_attempt
from owed_runner.results.document import percent
from owed_runner.results.html.browser import LONGEST_TEXT, browser_of
from owed_runner.results.html.charts import charts_of
from owed_runner.results.summary import Summary


@dataclass(frozen=True)
class _Attempt:
    """A row of the page's table of attempts."""

    summary: AttemptSummary
    started: str
    took: str
    reasons: dict[str, list[str]]
    """Each reason why work was owed, with the cells that it applies to."""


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
        suite_names=list(dict.fromkeys(each.suite for each in summary.suites)),
        suites={(each.model, each.suite): each for each in summary.suites},
        charts=charts_of([*summary.suites, *cells], resolved.models),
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

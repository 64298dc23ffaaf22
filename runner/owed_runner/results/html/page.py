"""Builds the HTML report: gathers what its sections show, and fills in the templates."""

import base64
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

import jinja2

from owed_loaders.errors import count, listing
from owed_runner.checkpoint.run import Run
from owed_runner.display.document import percent
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.plan import CellState
from owed_runner.results import render
from owed_runner.results.html.attempts import attempt_row
from owed_runner.results.html.browser import browser_of
from owed_runner.results.html.charts import Scores, charts_of
from owed_runner.results.html.lengths import length_charts
from owed_runner.results.summary import CellSummary, Summary

_SCRIPTS = ("trials.js", "search.js", "address.js", "filters.js", "views.js", "browser.js")
"""They are joined into one script, so each may use the names of those before it."""
_WORDS = re.compile(r"[^/_=]*[/_=]|[^/_=]+")
"""The parts of a name, between which a line may break."""


def page_of(summary: Summary, resolved: ResolvedSweep, states: Sequence[CellState], run: Run) -> Iterator[str]:
    """The page's HTML, in pieces."""
    files = resources.files(__package__)
    script = "\n".join(['"use strict";', *(files.joinpath("scripts", name).read_text("utf-8") for name in _SCRIPTS)])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        percent=percent, count=count, listing=listing, number="{:,}".format, amount=render.amount, words=_WORDS.findall
    )
    cells = {(cell.model, cell.benchmark): cell for cell in summary.cells}
    models, benchmarks = dict.fromkeys(model for model, _ in cells), {benchmark for _, benchmark in cells}
    return environment.get_template("page.html").generate(
        name=resolved.sweep.name,
        summary=summary,
        models=list(models),
        retired=models.keys() - {cell.model for cell in summary.cells if not cell.retired},
        benchmarks=[name for name in resolved.benchmarks if name in benchmarks],
        cells=cells,
        suite_weights={each.suite: each.weights for each in summary.suites},
        suites={(each.model, each.suite): each for each in summary.suites},
        discarded=functools.partial(_discarded, cells),
        charts=charts_of([*summary.suites, *summary.cells], resolved.models),
        lengths=length_charts(states),
        attempts=[attempt_row(entry, states) for entry in run.attempts.entries],
        browser=browser_of(states, run.checkpoint),
        wording=render,
        style=files.joinpath("page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _discarded(cells: Mapping[tuple[str, str], CellSummary], scores: Scores) -> int:
    """How many of the trials behind a score have had an answer discarded. A suite's are those of its members."""
    if isinstance(scores, CellSummary):
        return scores.discarded
    return sum(cells[scores.model, name].discarded for name in scores.weights if (scores.model, name) in cells)

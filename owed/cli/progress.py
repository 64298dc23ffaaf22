"""Shows an attempt as it runs: live bars on a terminal, and an occasional line elsewhere."""

import contextlib
import os
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, TypeAlias

from owed.cli import console
from owed_runner.planning.document import Plan
from owed_runner.running.progress import CellProgress, Progress

if TYPE_CHECKING:
    from rich.live import Live

_FormatCounts: TypeAlias = Callable[[list[CellProgress]], str]
"""Formats the counts of some cells as text."""
_RATE_WINDOW = 20.0
_LINE_INTERVAL = 5.0
_WIDE = 110
"""A terminal with fewer columns than this gets shorter counts."""


class _RateEstimator:
    """Tracks the recent rate of a count, so that an engine's slow start doesn't spoil the estimate for the rest."""

    def __init__(self) -> None:
        self._seen = deque([(time.monotonic(), 0)])

    def describe(self, done: int, total: int) -> tuple[str, str]:
        """The rate and the time left, or blanks while they are unknown."""
        now = time.monotonic()
        if not done:
            self._seen.clear()
        self._seen.append((now, done))
        while len(self._seen) > 2 and now - self._seen[1][0] > _RATE_WINDOW and self._seen[1][1] < done:
            self._seen.popleft()
        then, before = self._seen[0]
        if done in (before, total):
            return "", ""
        rate = (done - before) / (now - then)
        return (
            f"{rate:,.{0 if rate >= 100 else 1 if rate >= 1 else 2}f}/s",
            f"{timedelta(seconds=round((total - done) / rate))} left",
        )


@contextlib.contextmanager
def watch(plan: Plan, progress: Progress) -> Iterator[None]:
    """Print the plan, and show the progress of a run until the block ends."""
    console.err(str(plan))
    for warning in plan.warnings:
        console.warning(warning)
    with _display(plan, progress, _trial_counts):
        yield


@contextlib.contextmanager
def watch_checks(plan: Plan, progress: Progress) -> Iterator[None]:
    """Show the progress of `owed validate` until the block ends."""
    with _display(plan, progress, _check_counts):
        yield


@contextlib.contextmanager
def _display(plan: Plan, progress: Progress, format_counts: _FormatCounts) -> Iterator[None]:
    if not plan.to_grade:
        yield
    elif sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        with _live_bars(progress, format_counts):
            yield
    else:
        rate = _RateEstimator()
        with _every(_LINE_INTERVAL, lambda: console.err(_status_line(progress, rate, format_counts))):
            yield


def _trial_counts(cells: list[CellProgress]) -> str:
    def total(field: str) -> int:
        return sum(getattr(cell, field) for cell in cells)

    parts = [f"{total('inferred'):,}/{total('to_infer'):,} inferred"] if total("to_infer") else []
    parts.append(f"{total('graded'):,}/{total('to_grade'):,} graded")
    return ", ".join([*parts, f"{total('errors'):,} errors"] if total("errors") else parts)


def _check_counts(cells: list[CellProgress]) -> str:
    return f"{sum(cell.graded + cell.errors for cell in cells):,}/{sum(cell.to_grade for cell in cells):,} checks"


def _status_line(progress: Progress, rate: _RateEstimator, format_counts: _FormatCounts) -> str:
    cells = list(progress.cells)
    speed = rate.describe(progress.graded, sum(cell.to_grade for cell in cells))
    return ", ".join(filter(None, [format_counts(cells), *speed, *_states(progress).values()]))


def _states(progress: Progress) -> dict[str, str]:
    """For each model that waits, a phrase that says for what."""
    starting = dict(progress.starting)
    return {
        model: f"{model}: {state} {starting.get(model, '')}".rstrip() for model, state in dict(progress.states).items()
    }


@contextlib.contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Call `action` from a thread until the block ends, at intervals that grow from `seconds` to a minute."""
    done = threading.Event()

    def repeat() -> None:
        wait = seconds
        while not done.wait(wait):
            action()
            wait = min(60.0, wait * 1.1)  # A run of days needs no line every few seconds.

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _live_bars(progress: Progress, format_counts: _FormatCounts) -> "Live":
    """Build the live display, with a bar for each cell. Rich is imported here, since only a terminal needs it."""
    from rich.console import Console, Group, RenderableType
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    terminal = Console(stderr=True)
    rates: dict[str, _RateEstimator] = defaultdict(_RateEstimator)

    def render() -> RenderableType:
        cells = list(progress.cells)
        shown = _most_active(cells, max(1, terminal.height - 4 - len(progress.starting)))
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(no_wrap=True, max_width=terminal.width * 3 // 8)
        table.add_column(ratio=1, min_width=8)
        table.add_column(no_wrap=True, justify="right")
        table.add_column(no_wrap=True, width=24)

        def add_row(name: str, group: list[CellProgress], state: str) -> None:
            done, total = sum(cell.graded for cell in group), sum(cell.to_grade for cell in group)
            speed = "  ".join(rates[name].describe(done, total))
            counts = format_counts(group) if terminal.width >= _WIDE else f"{done:,}/{total:,}"
            table.add_row(
                Text(console.escape_controls(name)), ProgressBar(total, done), Text(counts), Text(state or speed, "dim")
            )

        for cell in shown:
            add_row(cell.name, [cell], progress.states.get(cell.model, "") if cell.inferred < cell.to_infer else "")
        if len(cells) > 1:
            add_row(f"all {len(cells):,} cells", cells, "")
        tested = {cell.model for cell in cells if cell.to_infer}
        notes = [note for model, note in _states(progress).items() if model not in tested or model in progress.starting]
        notes += [progress.phase] * (progress.phase != "running")
        lines = (Text(console.escape_controls(note), "dim", no_wrap=True, overflow="ellipsis") for note in notes)
        return Group(table, *lines)

    return Live(console=terminal, get_renderable=render, refresh_per_second=5, transient=True, redirect_stdout=False)


def _most_active(cells: list[CellProgress], limit: int) -> list[CellProgress]:
    """The cells to show if not all fit on the screen: those under way, then those waiting, then those done."""
    by_interest = sorted(cells, key=lambda cell: (cell.graded >= cell.to_grade, not (cell.inferred or cell.graded)))
    kept = {id(cell) for cell in by_interest[:limit]}
    return [cell for cell in cells if id(cell) in kept]

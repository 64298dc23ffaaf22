"""Showing an attempt as it runs: live bars on a terminal, and a line now and then elsewhere."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from owed.cli import console
from owed.cli.pace import Figures, Pace, checks, counts
from owed_runner.planning.document import Plan
from owed_runner.running.progress import Progress

_PLAIN_EVERY = 5.0


@contextlib.contextmanager
def watch(plan: Plan, progress: Progress) -> Iterator[None]:
    console.say(str(plan))
    for warning in plan.warnings:
        console.say(f"warning: {warning}")
    with _shown(plan, progress, counts):
        yield


@contextlib.contextmanager
def watch_checks(plan: Plan, progress: Progress) -> Iterator[None]:
    with _shown(plan, progress, checks):
        yield


@contextlib.contextmanager
def _shown(plan: Plan, progress: Progress, figures: Figures) -> Iterator[None]:
    if not plan.to_grade:
        yield
    elif sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from owed.cli.bars import bars

        with bars(progress, figures):
            yield
    else:
        pace = Pace()
        with _every(_PLAIN_EVERY, lambda: console.say(_line(progress, pace, figures))):
            yield


def _line(progress: Progress, pace: Pace, figures: Figures) -> str:
    cells = list(progress.cells)
    paced = pace.describe(progress.graded, sum(cell.to_grade for cell in cells))
    states = [f"{model}: {state}" for model, state in dict(progress.states).items()]
    return ", ".join(filter(None, [figures(cells), *paced, *states]))


@contextlib.contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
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

"""Progress in words: counts, rate and time left."""

import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import TypeAlias

from owed_runner.running.progress import CellProgress

Figures: TypeAlias = Callable[[list[CellProgress]], str]
_RATE_WINDOW = 20.0


class Pace:
    """The recent rate of a count, so that an engine's start doesn't spoil the estimate for the rest."""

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


def counts(cells: list[CellProgress]) -> str:
    def total(field: str) -> int:
        return sum(getattr(cell, field) for cell in cells)

    parts = [f"{total('inferred'):,}/{total('to_infer'):,} inferred"] if total("to_infer") else []
    parts.append(f"{total('graded'):,}/{total('to_grade'):,} graded")
    return ", ".join([*parts, f"{total('errors'):,} errors"] if total("errors") else parts)


def checks(cells: list[CellProgress]) -> str:
    return f"{sum(cell.graded + cell.errors for cell in cells):,}/{sum(cell.to_grade for cell in cells):,} checks"

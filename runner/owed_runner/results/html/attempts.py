"""The rows of the page's table of attempts: what each selected, what it bought, and why that was owed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from owed_loaders.errors import count, listing
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.planning.cost import duration
from owed_runner.planning.plan import CellState
from owed_runner.results.attempt_summary import AttemptSummary, summarise_attempt

_CELLS_NAMED = 3


@dataclass(frozen=True)
class AttemptRow:
    summary: AttemptSummary
    started: str
    took: str
    selection: str
    """The part of the sweep that the attempt selected. It is empty if that was the whole sweep."""
    reasons: list[tuple[str, str]]
    """Each reason why work was owed, with the cells that it applies to."""


def attempt_row(entry: AttemptEntry, states: Sequence[CellState]) -> AttemptRow:
    by_reason: dict[str, list[str]] = {}
    for cell in entry.cells:
        if cell.to_infer or cell.to_grade or cell.reasons:
            owed = f"{count(cell.to_infer, 'answer')} and {count(cell.to_grade, 'grade')} owed"
            why = f"{owed}: {'; '.join(cell.reasons)}" if cell.reasons else owed
            by_reason.setdefault(why, []).append(f"{cell.model} × {cell.benchmark}")
    reasons = [(why, "each of " * (len(cells) > 1) + listing(cells, _CELLS_NAMED)) for why, cells in by_reason.items()]
    started = datetime.fromisoformat(entry.started)
    took = duration((datetime.fromisoformat(entry.ended) - started).total_seconds()) if entry.ended else ""
    return AttemptRow(
        summarise_attempt(entry, states), f"{started:%Y-%m-%d %H:%M %Z}", took, _selection(entry), reasons
    )


def _selection(entry: AttemptEntry) -> str:
    # An attempt may also grade a retired checkpoint's cells, which are not among the sweep's.
    selected = {(cell.model, cell.benchmark) for cell in entry.cells}
    cells, total = len(selected.intersection(entry.sweep_cells)), len(entry.sweep_cells)
    some_cells = f"{cells:,} of {count(total, 'cell')}" if cells < total else ""
    if entry.limit is None:
        return some_cells
    tasks = "the first task" if entry.limit == 1 else f"the first {entry.limit:,} tasks"
    return f"{tasks} of {some_cells or 'each cell'}"

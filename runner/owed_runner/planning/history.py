"""What earlier attempts recorded about each cell."""

from collections.abc import Sequence

import msgspec

from owed_runner.checkpoint.attempts import CellEntry
from owed_runner.checkpoint.run import Run
from owed_runner.checkpoint.task_lists import TaskList
from owed_runner.planning.cells import Cell, ResolvedSweep
from owed_runner.planning.plan import CellWork
from owed_runner.records import keys
from owed_runner.records.record import Status


class CellHistory(msgspec.Struct, frozen=True):
    entries: list[CellEntry]
    """Latest first."""
    tasks: TaskList | None
    """Those of the latest entry."""
    holds_answers: bool

    @property
    def last(self) -> CellEntry | None:
        return self.entries[0] if self.entries else None


def histories_of(works: Sequence[CellWork], resolved: ResolvedSweep, run: Run) -> list[CellHistory]:
    recorded: dict[tuple[str, str], list[CellEntry]] = {}
    for attempt in run.attempts.entries:
        for entry in attempt.cells:
            recorded.setdefault((entry.model, entry.benchmark), []).append(entry)
    current = {(cell.model.name, cell.benchmark.name) for cell in resolved.cells}
    gone = [entries for name, entries in recorded.items() if name not in current]
    histories = [
        recorded.get((work.cell.model.name, work.cell.benchmark.name)) or _before_renaming(work.cell, gone)
        for work in works
    ]
    return [
        CellHistory(entries, _tasks_of(entries[0], work.cell, run) if entries else None, holds)
        for work, entries, holds in zip(works, histories, _hold_answers(works, histories, run), strict=True)
    ]


def same(before: object, after: object) -> bool:
    """Whether two descriptions make the same keys."""
    return keys.settings_digest(before) == keys.settings_digest(after)  # type: ignore[arg-type]


def _before_renaming(cell: Cell, gone: Sequence[list[CellEntry]]) -> list[CellEntry]:
    """The entries of a cell that has left the sweep, and was this one under another name."""
    now = cell.entry
    for entries in gone:
        last = entries[0]
        if (
            last.key == now.key
            and same(last.recipe, now.recipe)
            and (last.tasks == now.tasks or last.source == now.source)
        ):
            return entries
    return []


def _tasks_of(entry: CellEntry, cell: Cell, run: Run) -> TaskList | None:
    current = cell.benchmark.tasks.digests
    return current if entry.tasks == current.digest else run.task_lists.get(entry.tasks)


def _hold_answers(works: Sequence[CellWork], histories: Sequence[list[CellEntry]], run: Run) -> list[bool]:
    """Whether each cell has a final answer: under its keys of today, or under any that it had before."""
    holds = [not work.unanswered.all() or bool(work.state.failed_for_good.any()) for work in works]
    earlier = [
        (position, keys.answer_keys(bytes.fromhex(entry.key), tasks.key, entry.repeats))
        for position, (work, entries) in enumerate(zip(works, histories, strict=True))
        if not holds[position]
        for entry in {(each.key, each.tasks, each.repeats): each for each in entries}.values()
        if (tasks := _tasks_of(entry, work.cell, run) or work.cell.benchmark.tasks.digests)
    ]
    index = run.checkpoint.index
    for (position, _), found in zip(earlier, index.find([wanted for _, wanted in earlier]), strict=True):
        holds[position] |= bool((index.status[found] <= Status.TIMEOUT.code).any())
    return holds

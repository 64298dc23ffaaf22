"""A benchmark's tasks: each is read, rendered and hashed once, and then kept as bytes."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from owed_loaders.errors import InputError, listing
from owed_loaders.rows import Located
from owed_runner.checkpoint.task_lists import NO_ID, TaskList
from owed_runner.grading.checks import Check
from owed_runner.records import keys
from owed_runner.records.keys import Keys
from owed_runner.solving.prompt import PromptSolver
from owed_runner.sweep.templates import Template
from owed_runner.sweep.validation import within

_encode = msgspec.json.Encoder().encode_into


class Lines:
    """JSON Lines in one buffer: a fraction of the memory that a list of objects takes."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._ends = array("q", [0])

    def append(self, value: object) -> None:
        _encode(value, self.data, -1)
        self.data.append(10)
        self._ends.append(len(self.data))

    def __getitem__(self, index: int) -> bytes:
        return bytes(self.data[self._ends[index] : self._ends[index + 1] - 1])


@dataclass(frozen=True, eq=False)
class Tasks:
    rows: Lines
    rendered: Lines
    digests: TaskList
    graded_against: Keys
    """Each task's row and target, as they enter a grade's key."""
    warnings: list[str]

    def __len__(self) -> int:
        return len(self.digests)


@dataclass(frozen=True)
class TaskReader:
    place: str
    """The benchmark's key in the sweep."""
    source: str
    rows: Callable[[], Iterator[Located]]
    id_column: str | None
    solver: PromptSolver
    target: Template | None
    checks: Sequence[Check]

    def read(self) -> Tasks:
        rows, rendered = Lines(), Lines()
        digests = bytearray()
        columns: dict[str, object] = {}
        doubts: Counter[tuple[str, str]] = Counter()
        for task in self._located():
            messages = self.solver.messages(task)
            target = self.target.render_task(task) if self.target else None
            self._try_checks(task, target, doubts)
            rows.append(task.row)
            rendered.append((messages, target))
            columns.update(task.row)
            row_and_target = keys.digest(task.row) + keys.text_digest(target)
            digests += row_and_target + keys.combined(row_and_target)
            digests += keys.digest({"messages": messages}) + self._id_digest(task)
        self._check_columns(list(columns), len(digests))
        row, target_digest, against, prompt, ids = map(np.ascontiguousarray, keys.column(digests).reshape(-1, 5).T)
        self._check_ids(ids)
        listed = TaskList(keys.numbered(prompt, order_by=row), ids, keys.numbered(row), prompt, target_digest)
        warnings = [
            f"{place} fails {count:,} of the tasks whatever the answer: the target is {doubt}."
            for (place, doubt), count in doubts.items()
        ]
        return Tasks(rows, rendered, listed, against, warnings)

    def _located(self) -> Iterator[Located]:
        with within(f"{self.place}.source"):
            yield from self.rows()

    def _try_checks(self, task: Located, target: str | None, doubts: Counter[tuple[str, str]]) -> None:
        for check in self.checks:
            for template in check.grader.templates:
                template.render_task(task._replace(row={**task.row, "target": target}))
            if target is not None and (doubt := check.grader.doubt(target)):
                doubts[check.place, doubt] += 1

    def _id_digest(self, task: Located) -> bytes:
        if self.id_column is None:
            return NO_ID
        value = task.row.get(self.id_column)
        if value is None or value == "":
            raise InputError(
                f'{self.place}.id is "{self.id_column}", but {task.place} has no value for it. '
                f"That row has the columns {listing(task.row)}."
            )
        if isinstance(value, list | dict):
            raise InputError(f'{self.place}.id: {task.place} must have text or a number in "{self.id_column}".')
        return keys.text_digest(str(value))

    def _check_columns(self, columns: list[str], size: int) -> None:
        if not size:
            raise InputError(f"{self.place}.source: {self.source} holds no tasks. Add some, or remove the benchmark.")
        for template in filter(None, [*self.solver.templates, self.target]):
            template.check_columns(columns, self.source)
        for template in (each for check in self.checks for each in check.grader.templates):
            template.check_columns([*columns, "target"], self.source)

    def _check_ids(self, ids: Keys) -> None:
        if self.id_column is None or not len(repeats := np.flatnonzero(keys.occurrences(ids))):
            return
        twin = ids[repeats[0]].tobytes()
        twins = (task for task in self._located() if self._id_digest(task) == twin)
        first, second = next(twins), next(twins)
        raise InputError(
            f'{self.place}.id: {second.place} has the {self.id_column} "{first.row[self.id_column]}", '
            f"and so has {first.place}. Give each task its own."
        )

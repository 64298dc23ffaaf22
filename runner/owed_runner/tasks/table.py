"""A benchmark's tasks: each is read, rendered and hashed once, and then kept as bytes."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import msgspec
import numpy as np

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located, Row
from owed_runner.checkpoint.task_lists import NO_ID, TaskList
from owed_runner.records import keys
from owed_runner.records.digests import Series, row_digest
from owed_runner.records.keys import Keys, Positions
from owed_runner.sweep.templates import Template
from owed_runner.tasks import lint
from owed_runner.tasks.column_names import label_of
from owed_runner.tasks.lines import Lines
from owed_runner.tasks.rendered import Rendered
from owed_runner.tasks.source import TaskSource

_SAMPLE = 32


class TaskCheck(Protocol):
    """What reading the tasks needs of a grader, so that a task which can't be graded is found before it is bought."""

    @property
    def place(self) -> str:
        """Where the sweep defines it."""

    @property
    def templates(self) -> Sequence[Template]:
        """Its templates over the row and `target`, which must render for every task."""

    def target_warning(self, target: str) -> str | None:
        """What is wrong with a target that no answer could meet."""


class Groups(msgspec.Struct, frozen=True, eq=False):
    names: list[str]
    of_task: Positions


@dataclass(frozen=True, eq=False)
class Tasks:
    rows: Lines
    rendered: Lines
    digests: TaskList
    grading_digests: Keys
    """Each task's row and target, as they enter a grade's key."""
    id_column: str | None
    groups: Groups | None
    commit: str | None
    notices: list[str]

    def __len__(self) -> int:
        return len(self.digests)

    def row(self, task: int) -> Row:
        row: Row = msgspec.json.decode(self.rows[task])
        return row

    def id_of(self, task: int, row: Row) -> Json:
        return row[self.id_column] if self.id_column else self.digests.row[task].tobytes()[:6].hex()


Render: TypeAlias = Callable[[Located], Rendered]
RenderWrapper: TypeAlias = Callable[[Located, Render], Rendered]
"""Renders a task, given the usual way to do so. It can add to the result, or catch an error."""


def read_tasks(source: TaskSource, checks: Sequence[TaskCheck], render: RenderWrapper | None = None) -> Tasks:
    """Read, render and hash all of a benchmark's tasks. `render`, if given, wraps the rendering of each."""
    return _Reader(source, checks).read(render)


class _Reader:
    def __init__(self, source: TaskSource, checks: Sequence[TaskCheck]) -> None:
        self._source, self._section, self._checks = source, source.section, checks
        self._rubrics = [template for check in checks for template in check.templates]
        self._rubric_columns = {name for template in self._rubrics for name in template.columns} - {"target"}
        self._doubts: Counter[tuple[str, str]] = Counter()

    def read(self, render: RenderWrapper | None) -> Tasks:
        source, section = self._source, self._section
        rows, rendered, digests = Lines(), Lines(), bytearray()
        of_rows, of_requests = Series().digest, Series().digest
        columns: dict[str, object] = {}
        groups: dict[str, int] = {}
        group_of, files = array("q"), []
        for task in source.tasks(self._rubric_columns):
            filled = render(task, self._render) if render else self._render(task)
            if section.files:
                files.append(msgspec.json.encode([filled.files or {}, filled.hidden or {}]).decode())
            rows.append(task.row)
            rendered.append(filled)
            columns.update(task.row)
            digests += row_digest(task.row, of_rows) + filled.target_digest()
            digests += filled.request_digest(of_requests) + self._id_digest(task)
            if section.group_by:
                group_of.append(groups.setdefault(self._label(task, section.group_by, "group_by"), len(groups)))
        self._check_columns(list(columns))
        row, target_digest, prompt, ids = map(np.ascontiguousarray, keys.column(digests).reshape(-1, 4).T)
        against = keys.hash_each(b"", row, target_digest)
        self._check_ids(ids)
        listed = TaskList(
            keys.numbered(prompt, order_by=row), ids, keys.numbered(row), prompt, target_digest, files or None
        )
        grouped = Groups(list(groups), np.array(group_of, np.int64)) if groups else None
        commit = source.findings.commit or section.source_commit
        notices = [*self._notices(), *self._slips(rows, rendered, prompt)]
        return Tasks(rows, rendered, listed, against, section.id, grouped, commit, notices)

    def _slips(self, rows: Lines, rendered: Lines, prompts: Keys) -> Iterator[str]:
        renderer = self._source.renderer
        sample = [msgspec.json.decode(rows[at]) for at in range(0, len(prompts), len(prompts) // _SAMPLE + 1)]
        for template in (*renderer.request_templates, *renderer.targets, *self._rubrics):
            yield from lint.in_template(template, sample, renderer.provided)
        for template in renderer.targets:
            yield from lint.in_target(template, sample)
        if not self._section.likelihood:  # There, the choices alone may be the task.
            yield from lint.in_requests(self._source.place, prompts, rendered.blocks())

    def _render(self, task: Located) -> Rendered:
        filled = self._source.render(task)
        self._try_checks(task, filled.targets)
        return filled

    def _try_checks(self, task: Located, targets: Sequence[str]) -> None:
        for template in self._rubrics:
            template.render_task(task._replace(row={**task.row, "target": targets[0] if targets else None}))
        for check in self._checks if targets else ():
            if (doubt := check.target_warning(targets[0])) and all(map(check.target_warning, targets[1:])):
                self._doubts[check.place, doubt] += 1

    def _notices(self) -> list[str]:
        if not self._source.files.hid_any:
            self._source.findings.note("hidden matches no file, so an agent sees them all.")
        return [f"{self._source.place}: {notice}" for notice in self._source.findings.notices] + [
            f"{place} fails {count:,} of the tasks whatever the answer: the target is {doubt}."
            for (place, doubt), count in self._doubts.items()
        ]

    def _id_digest(self, task: Located) -> bytes:
        return keys.text_digest(self._label(task, self._section.id, "id")) if self._section.id else NO_ID

    def _label(self, task: Located, column: str, key: str) -> str:
        return label_of(task, column, f"{self._source.place}.{key}")

    def _check_columns(self, columns: list[str]) -> None:
        renderer = self._source.renderer
        for template in (*renderer.request_templates, *renderer.targets):
            template.check_columns([*columns, *renderer.provided], self._section.source)
        for template in self._rubrics:
            template.check_columns([*columns, "target"], self._section.source)

    def _check_ids(self, ids: Keys) -> None:
        if not (column := self._section.id) or not len(repeats := np.flatnonzero(keys.occurrences(ids))):
            return
        twin = ids[repeats[0]].tobytes()
        twins = (task for task in self._source.tasks(self._rubric_columns) if self._id_digest(task) == twin)
        first, second = next(twins), next(twins)
        raise InputError(
            f'{self._source.place}.id: {second.place} has the {column} "{first.row[column]}", '
            f"and so has {first.place}. Give each task its own."
        )

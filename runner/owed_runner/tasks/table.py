"""Builds the table of a benchmark's tasks. Each is read, rendered, checked and hashed once, and then kept as bytes.

Reading also warns of mistakes that leave a template valid, such as single braces. Those checks run once for a
benchmark, and never for each task.
"""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import msgspec
import numpy as np

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located, Row
from owed_runner.checkpoint.task_lists import NO_ID, TaskList
from owed_runner.models.request import Message
from owed_runner.records import keys
from owed_runner.records.digests import PrefixHasher, row_digest
from owed_runner.records.keys import Keys, Positions
from owed_runner.sweep.cell_lists import list_in, plain_items
from owed_runner.sweep.templates import Template
from owed_runner.tasks.columns import label_of
from owed_runner.tasks.lines import Lines
from owed_runner.tasks.rendered import Rendered, read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.subsets import SharedQuestions, qualified_id, subset_of

_LINT_SAMPLE = 32
_DECIMAL = re.compile(r"-?\d+\.\d+")
_SINGLE_BRACES = re.compile(r"(?<![{\w\\^])\{ ?(\w+) ?\}(?!\})")
# A LaTeX command in a double-quoted TOML string, whose start became a control character.
_LOST_BACKSLASH = re.compile(r"[\x08\f][a-z]*|\t(?:imes|ext(?:bf|it)?(?=\{)|heta|frac)\b|\r(?:ight|ho|angle)|\nabla\b")
_ESCAPES = {"\b": "b", "\f": "f", "\t": "t", "\r": "r", "\n": "n"}


class TaskCheck(Protocol):
    """The part of a grader that reading needs, to find a task that can't be graded before its answer is bought."""

    @property
    def place(self) -> str:
        """Where the sweep defines it."""

    @property
    def templates(self) -> Sequence[Template]:
        """Its templates over the row and `target`, which must render for every task."""

    @property
    def compares_text(self) -> bool:
        """Whether it takes a target as text, and not as a number."""

    def target_warning(self, target: str) -> str | None:
        """Why no answer could meet this target, or None if one could."""


class Groups(msgspec.Struct, frozen=True, eq=False):
    """The values of the `group_by` column, and each task's index into them."""

    names: list[str]
    of_task: Positions


@dataclass(frozen=True, eq=False)
class Tasks:
    """All of a benchmark's tasks. A task is known by its position, which is the same in every field."""

    rows: Lines
    rendered: Lines
    digests: TaskList
    grading_digests: Keys
    """The digest of each task's row and target, which is its part of a grade's key."""
    id_column: str | None
    groups: Groups | None
    commit: str | None
    """The hub commit that the rows came from, if any."""
    notices: list[str]
    """Warnings for the user."""
    ids_name_subset: bool = False
    """Whether some id is in several subsets, so that each is shown with its subset in front."""
    may_share_answers: bool = False
    """Whether two tasks can have the same key, as when two of lm-eval's tasks in one group ask the same."""
    places_in_group: Positions | None = None
    """If `--limit` counts within each group: how many tasks of its group come before each. It never decreases."""
    ids: Sequence[Json] = ()
    """Each task's id, if the source gives ids that are in no column."""
    ungradable: Mapping[int, str] = field(default_factory=dict)
    """Tasks whose grader is known to lack something on this machine, each with what that is."""

    def __len__(self) -> int:
        return len(self.digests)

    def count_within(self, limit: int) -> int:
        """How many of the first tasks `--limit` selects."""
        return limit if self.places_in_group is None else int(np.searchsorted(self.places_in_group, limit))

    def row(self, task: int) -> Row:
        row: Row = msgspec.json.decode(self.rows[task])
        return row

    def id_of(self, task: int, row: Row) -> Json:
        """The id to show for a task: its value in the id column, or else the start of its row's digest."""
        if self.ids:
            return self.ids[task]
        if self.id_column and self.ids_name_subset:
            return qualified_id(row, self.id_column)
        return row[self.id_column] if self.id_column else self.digests.row[task].tobytes()[:6].hex()


Render: TypeAlias = Callable[[Located], Rendered]
RenderWrapper: TypeAlias = Callable[[Located, Render], Rendered]
"""Renders a task, given the usual way to do so. It can add to the result, or catch an error."""


def read_tasks(source: TaskSource, checks: Sequence[TaskCheck], render: RenderWrapper | None = None) -> Tasks:
    """Read, render and hash all of a benchmark's tasks. `render`, if given, wraps the rendering of each."""
    return _Reader(source, checks).read(render)


class _Reader:
    """One pass over a benchmark's source."""

    def __init__(self, source: TaskSource, checks: Sequence[TaskCheck]) -> None:
        self._source, self._section, self._checks = source, source.section, checks
        self._grader_templates = [template for check in checks for template in check.templates]
        self._grader_columns = {name for template in self._grader_templates for name in template.columns} - {"target"}
        self._target_warnings: Counter[tuple[str, str]] = Counter()
        self._list_targets = 0

    def read(self, render: RenderWrapper | None) -> Tasks:
        source, section = self._source, self._section
        rows, rendered, digests = Lines(), Lines(), bytearray()
        hash_row, hash_request = PrefixHasher().digest, PrefixHasher().digest
        columns: dict[str, object] = {}
        groups: dict[str, int] = {}
        group_of, files = array("q"), []
        shared, qualified_ids = SharedQuestions(source.request_columns), bytearray()
        for task in source.tasks(self._grader_columns):
            rendered_task = render(task, self._render) if render else self._render(task)
            if section.files:
                files.append(msgspec.json.encode([rendered_task.files or {}, rendered_task.hidden or {}]).decode())
            rows.append(task.row)
            rendered.append(rendered_task)
            columns.update(task.row)
            digests += row_digest(task.row, hash_row) + rendered_task.target_digest()
            digests += rendered_task.request_digest(hash_request) + self._id_digest(task)
            if section.group_by:
                group_of.append(groups.setdefault(self._label(task, section.group_by, "group_by"), len(groups)))
            elif section.goes_by_subset:
                group_of.append(groups.setdefault(subset_of(task, source.place), len(groups)))
            if section.goes_by_subset:
                shared.add(task.row)
                qualified_ids += self._id_digest(task, qualified=True)
        self._check_columns(list(columns))
        row, target_digest, prompt, ids = map(np.ascontiguousarray, keys.column(digests).reshape(-1, 4).T)
        grading_digests = keys.hash_each(b"", row, target_digest)
        if qualified := bool(section.goes_by_subset and section.id and keys.occurrences(ids).any()):
            ids = keys.column(qualified_ids)
        self._check_ids(ids, qualified)
        for warning in shared.warnings():
            source.findings.note(warning)
        task_list = TaskList(
            keys.numbered(prompt, order_by=row), ids, keys.numbered(row), prompt, target_digest, files or None
        )
        grouped = Groups(list(groups), np.array(group_of, np.int64)) if groups else None
        commit = source.findings.commit or section.source_commit
        notices = [*self._notices(), *self._lint(rows, rendered, prompt)]
        return Tasks(rows, rendered, task_list, grading_digests, section.id, grouped, commit, notices, qualified)

    def _lint(self, rows: Lines, rendered: Lines, prompts: Keys) -> Iterator[str]:
        """Warn of likely mistakes in the templates, judging by an evenly spaced sample of rows."""
        renderer = self._source.renderer
        positions = range(0, len(prompts), len(prompts) // _LINT_SAMPLE + 1)
        sample = [msgspec.json.decode(rows[at]) for at in positions]
        for template in (*renderer.request_templates, *renderer.targets, *self._grader_templates):
            yield from _lint_template(template, sample, renderer.extra_variables)
        for template in renderer.targets:
            yield from _lint_target(template, sample)
        for check in self._checks:
            if check.compares_text:
                yield from _lint_floats(check.place, (read_rendered(rendered[at]).targets for at in positions))
        if self._list_targets:
            columns = {name for template in renderer.targets for name in template.columns}
            column = columns.pop() if len(columns) == 1 else "column"
            name = column if column.isidentifier() else f"row[{column!r}]"
            yield (
                f"{self._source.place}.target looks like a list in {self._list_targets:,} of the tasks, but is text, "
                f'and so is one target. To accept any of its items, write target = "{{{{ {name} | parse_list }}}}".'
            )
        if not self._section.likelihood:  # In likelihood mode, the choices alone may be the task.
            yield from _lint_requests(self._source.place, prompts, rendered.blocks())

    def _render(self, task: Located) -> Rendered:
        rendered_task = self._source.render(task)
        self._try_checks(task, rendered_task.targets)
        for target in rendered_task.targets:
            if "[" in target and self._spells_several_targets(target, task):
                self._list_targets += 1
                break
        return rendered_task

    def _spells_several_targets(self, target: str, task: Located) -> bool:
        """Whether the text is likely meant as several targets. For `math`, [0, 1] is an interval."""
        try:
            items = list_in(target)
        except InputError:  # It is nested too deeply for a list, which does no harm to a text.
            return False
        if not items or not (types := self._section.alternative_target_types):
            return False
        if all(type(each) in types for each in items):
            return True
        may_be_interval = any(grader.traits.reads_intervals for grader in self._section.graders or ())
        return not may_be_interval and target in task.row.values() and bool(plain_items(items))

    def _try_checks(self, task: Located, targets: Sequence[str]) -> None:
        """Render the graders' templates for a task, and count it if a grader could accept none of its targets."""
        for template in self._grader_templates:
            template.render_task(task._replace(row={**task.row, "target": targets[0] if targets else None}))
        for check in self._checks if targets else ():
            if (warning := check.target_warning(targets[0])) and all(map(check.target_warning, targets[1:])):
                self._target_warnings[check.place, warning] += 1

    def _notices(self) -> list[str]:
        if not self._source.files.hid_any:
            self._source.findings.note("hidden matches no file, so an agent sees them all.")
        return [f"{self._source.place}: {notice}" for notice in self._source.findings.notices] + [
            f"{place} fails {count:,} of the tasks whatever the answer: the target is {warning}."
            for (place, warning), count in self._target_warnings.items()
        ]

    def _id_digest(self, task: Located, qualified: bool = False) -> bytes:
        if qualified and self._section.id:
            return keys.text_digest(qualified_id(task.row, self._section.id))
        return keys.text_digest(self._label(task, self._section.id, "id")) if self._section.id else NO_ID

    def _label(self, task: Located, column: str, key: str) -> str:
        return label_of(task, column, f"{self._source.place}.{key}")

    def _check_columns(self, columns: list[str]) -> None:
        renderer = self._source.renderer
        for template in (*renderer.request_templates, *renderer.targets):
            template.check_columns([*columns, *renderer.extra_variables], self._section.source)
        for template in self._grader_templates:
            template.check_columns([*columns, "target"], self._section.source)

    def _check_ids(self, ids: Keys, qualified: bool) -> None:
        """Refuse a repeated id. The source is read again to say where the two tasks are."""
        if not (column := self._section.id) or not len(repeats := np.flatnonzero(keys.occurrences(ids))):
            return
        repeated_id = ids[repeats[0]].tobytes()
        tasks = self._source.tasks(self._grader_columns)
        duplicates = (task for task in tasks if self._id_digest(task, qualified) == repeated_id)
        first, second = next(duplicates), next(duplicates)
        raise InputError(
            f'{self._source.place}.id: {second.place} has the {column} "{first.row[column]}", '
            f"and so has {first.place}. Give each task its own."
        )


def _lint_template(template: Template, sample: Sequence[Row], extra_variables: Sequence[str]) -> Iterator[str]:
    """Warn of lost backslashes, single braces, and loops over text.

    `extra_variables` are names that the template gets in place of any columns so called.
    """
    if escape := _LOST_BACKSLASH.search(template.text):
        yield (
            f"{template.field} holds a control character where \\{_ESCAPES[escape[0][0]]}{escape[0][1:]} was written. "
            "Put the text in 'single quotes', or double each backslash."
        )
    for name in _SINGLE_BRACES.findall(template.text):
        if name not in template.columns and (name in extra_variables or any(name in row for row in sample)):
            yield f"{template.field} has {{{name}}}, which stays as it is. Write {{{{ {name} }}}} for the column."
    for name in sorted(template.looped - set(extra_variables)):
        if any(isinstance(row.get(name), str) and row[name] for row in sample):
            yield (
                f'{template.field} goes through "{name}", which is text, character by character. '
                f'Write {name} | parse_list if it spells a list, or split it, like {name}.split(";").'
            )


def _lint_target(template: Template, sample: Sequence[Row]) -> Iterator[str]:
    """Warn of a target that is a column's bare name, without braces."""
    name = template.text.strip()
    if any(name.casefold() == column.casefold() for row in sample for column in row if len(column) > 1 or name in row):
        yield f'{template.field} is the word "{name}" for every task. Write {{{{ {name} }}}} for the column.'


def _lint_floats(place: str, sample: Iterable[Sequence[str]]) -> Iterator[str]:
    """Warn that the grader at `place` compares text, if the targets are floats and some end in ".0".

    pandas turns a column of whole numbers into floats as soon as one is missing. `sample` has each task's targets.
    """
    whole = None
    for target in (each.strip() for targets in sample for each in targets):
        if not _DECIMAL.fullmatch(target):
            return
        whole = whole or (target if target.endswith(".0") else None)
    if whole:
        yield (
            f"{place} compares text, so an answer of {whole.removesuffix('.0')} fails a target of {whole}. "
            'To compare them as numbers, use a grader with kind = "numeric".'
        )


def _lint_requests(place: str, digests: Keys, rendered: Iterable[bytes]) -> Iterator[str]:
    """Warn if all requests are the same, or some prompts are empty.

    `rendered` is every task's request as JSON, where the quotes inside a string are escaped and so can't match.
    """
    if len(digests) > 1 and (digests == digests[0]).all():
        yield f"{place} gives all {len(digests):,} tasks the same request. Name a column, like {{{{ question }}}}."
    before, _, after = msgspec.json.encode(Message("user", "?")).partition(b"?")
    blank = re.compile(re.escape(before) + rb"(?: |\\[nrt])*" + re.escape(after))
    if empty := sum(len(blank.findall(lines)) for lines in rendered):
        yield f"{place}: {empty:,} of the tasks have an empty prompt. Fill them in, or leave them out with where."

"""Chooses which rows become tasks: `where` keeps those with certain values, and `sample` draws a seeded subset."""

import heapq
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from owed_loaders.errors import InputError, header_hint, listing
from owed_loaders.rows import Json, Located, Row
from owed_loaders.sources import Findings
from owed_loaders.subsets import subset_column
from owed_runner.records import digests
from owed_runner.sweep.source_sections import SampleSection
from owed_runner.sweep.templates import Template
from owed_runner.tasks.columns import text_of
from owed_runner.tasks.lines import Lines

_BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_VALUES_SHOWN = 12
_LONG_ROW = 16 << 10


def _number(text: str) -> float | None:
    """The number that the text spells, with true and yes as 1 and false and no as 0, or else None."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _BOOLEANS.get(text.strip().lower())


def _numeric(apply: Callable[[Any, Any], Any]) -> Callable[[str, object], Any]:
    """Make an operator method for `LooseText`.

    The text counts as a number if the other operand is a number, or if both are row values that spell numbers.
    Otherwise it stays text.
    """

    def method(cell: str, other: object) -> Any:
        own = _number(cell)
        if isinstance(other, int | float):
            if own is None:
                raise InputError(f'"{cell}" is no number. Correct the row, or add | float, which makes such text 0.')
            return apply(own, other)
        if isinstance(other, LooseText) and own is not None and (theirs := _number(other)) is not None:
            return apply(own, theirs)
        return apply(str(cell), str(other) if isinstance(other, LooseText) else other)

    return method


def _reflected(apply: Callable[[Any, Any], Any]) -> Callable[[str, object], Any]:
    return _numeric(lambda own, other: apply(other, own))


class LooseText(str):
    """A row's text that acts as a number where needed, so that `level > 3` works on a CSV, which has only text."""

    def __bool__(self) -> bool:
        return bool(self.strip()) and _number(self) != 0

    def __eq__(self, other: object) -> bool:
        return _number(self) == other if isinstance(other, int | float) else str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
    __lt__ = _numeric(operator.lt)
    __le__ = _numeric(operator.le)
    __gt__ = _numeric(operator.gt)
    __ge__ = _numeric(operator.ge)
    __add__ = _numeric(operator.add)
    __sub__ = _numeric(operator.sub)
    __mul__ = _numeric(operator.mul)
    __mod__ = _numeric(operator.mod)
    __truediv__ = _numeric(operator.truediv)
    __floordiv__ = _numeric(operator.floordiv)
    __radd__ = _reflected(operator.add)
    __rsub__ = _reflected(operator.sub)
    __rmul__ = _reflected(operator.mul)


class Where:
    """A benchmark's `where` filter."""

    def __init__(self, where: Json, field: str) -> None:
        """`where` is a Jinja expression, or a table that gives each column a value or a list of them.

        `field` is its key in the sweep, for messages.
        """
        self._field = field
        self._expression = Template(f"{{% if {where} %}}yes{{% endif %}}", field) if isinstance(where, str) else None
        table = where if isinstance(where, Mapping) else {}
        self._allowed = {
            column: {text_of(each) for each in (values if isinstance(values, list) else [values])}
            for column, values in table.items()
        }
        self.columns = self._expression.columns if self._expression else set(table)

    def filter(self, tasks: Iterable[Located], findings: Findings) -> Iterator[Located]:
        """Yield the matching tasks. At the end, fail if there were none, and warn of any value that no row has."""
        columns: dict[str, object] = {}
        seen: dict[str, dict[str, None]] = {column: {} for column in self._allowed}
        unmatched = {(column, value) for column, values in self._allowed.items() for value in values}
        kept, file = 0, ""
        for task in tasks:
            columns.update(task.row)
            file = task.file
            values = {column: text_of(task.row[column]) for column in seen if task.row.get(column) is not None}
            for column, value in values.items():
                unmatched.discard((column, value))
                if len(seen[column]) <= _VALUES_SHOWN:
                    seen[column][value[:40]] = None
            matches = all(values.get(column) in allowed for column, allowed in self._allowed.items())
            if matches and (self._expression is None or self._expression.render_task(self._with_loose_text(task))):
                kept += 1
                yield task
        self._check_columns(list(columns), file)
        # A misspelt value would otherwise drop tasks in silence.
        warnings = [
            f'no row has the {column} "{value}". Its values include {_quoted(seen[column])}.'
            for column, value in sorted(unmatched)
        ]
        if not kept:
            raise InputError(f"{self._field} matches no row: {warnings[0] if warnings else 'loosen it.'}")
        for warning in warnings:
            findings.note(f"where: {warning}")

    @staticmethod
    def _with_loose_text(task: Located) -> Located:
        row = {name: LooseText(value) if isinstance(value, str) else value for name, value in task.row.items()}
        return task._replace(row=row)

    def _check_columns(self, columns: list[str], file: str) -> None:
        if self._expression:
            self._expression.check_columns(columns, file)
        for column in self._allowed:
            if column not in columns:
                raise InputError(
                    f'{self._field} names "{column}", but the source has the columns {listing(columns)}.'
                    + header_hint(file)
                )


def _quoted(values: Iterable[str]) -> str:
    return ", ".join(json.dumps(each, ensure_ascii=False) for each in values)


def sampled(
    tasks: Iterable[Located], sample: SampleSection, columns: Sequence[str], by_subset: bool = False
) -> Iterator[Located]:
    """Keep the tasks that rank lowest by a seeded hash, in their original order.

    Only the values in `columns` are hashed (or the whole row, if it is empty), so correcting a target or rewording a
    template doesn't change which tasks are drawn. With `by_subset`, a task ranks as it would in its subset alone.
    """

    def own_columns(task: Located) -> Row:
        added = subset_column(task.row) if by_subset else None
        return {name: value for name, value in task.row.items() if name != added} if added else task.row

    def rank(task: Located) -> int:
        row = own_columns(task)
        values = [text_of(row[name]) if row.get(name) is not None else "" for name in columns or sorted(row)]
        return int.from_bytes(digests.digest([sample.seed, values])[:8])

    if sample.n is None:
        below = (sample.fraction or 0) * 2**64
        return (task for task in tasks if rank(task) < below)
    # Rows of equal rank ask the same question. If only some of them fit, their content decides, and not their order.
    long_rows = Lines()
    ranked = ((rank(task), _ByContent(task, own_columns, long_rows), position) for position, task in enumerate(tasks))
    return (entry.task for _, entry, _ in sorted(heapq.nsmallest(sample.n, ranked), key=lambda each: each[2]))


class _ByContent:
    """Orders rows by their digests, which are computed only to break a tie. A long row waits in `long_rows`."""

    def __init__(self, task: Located, content: Callable[[Located], Row], long_rows: Lines) -> None:
        self._task, self._content, self._long_rows = task, content, long_rows
        self._line: int | None = None
        if len(msgspec.json.encode(task.row)) >= _LONG_ROW:
            self._task, self._line = task._replace(row={}), len(long_rows)
            long_rows.append(task.row)

    @property
    def task(self) -> Located:
        if self._line is None:
            return self._task
        return self._task._replace(row=msgspec.json.decode(self._long_rows[self._line]))

    def __lt__(self, other: "_ByContent") -> bool:
        own, theirs = (digests.digest(self._content(each.task)) for each in (self, other))
        return own < theirs if own != theirs else digests.digest(self.task.row) < digests.digest(other.task.row)

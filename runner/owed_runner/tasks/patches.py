"""Applies `patches`: corrections and exclusions by task id, for a source that the user can't edit."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import msgspec

from owed_loaders import lenient_json
from owed_loaders.errors import InputError, listing, suggest
from owed_loaders.rows import Json, Located, Row
from owed_loaders.sources import Findings, Source, read_rows
from owed_runner.sweep.section import within
from owed_runner.tasks.columns import find_column, text_of

_COMMENT_COLUMNS = ("reason", "note", "comment")
_YES, _NO = ("true", "yes", "1", "x"), ("false", "no", "0", "")


class _Patch(msgspec.Struct, frozen=True):
    place: str
    exclude: bool
    values: Row


class Patches(msgspec.Struct, frozen=True):
    """A benchmark's patches, by task id."""

    field: str
    id_column: str
    by_id: dict[str, _Patch]

    @classmethod
    def read(cls, location: str | None, id_column: str | None, folder: Path, field: str) -> Self | None:
        """Read the file of patches at `location`, if there is one. `field` is its key in the sweep, for messages."""
        if location is None:
            return None
        if id_column is None:
            raise InputError(f'{field} finds tasks by their id. Name the column that holds it: id = "…".')
        by_id: dict[str, _Patch] = {}
        with within(field):
            for line in read_rows(Source(location), folder, Findings()):
                task_id, patch = _parse_patch(line, id_column)
                if task_id in by_id:
                    raise InputError(f'{patch.place} and {by_id[task_id].place} both patch "{task_id}". Merge them.')
                by_id[task_id] = patch
        return cls(field, id_column, by_id)

    def correct(self, tasks: Iterable[Located]) -> Iterator[Located]:
        """Yield every task with its corrections. At the end, fail on a patch for an unknown task or column."""
        unused, columns = dict(self.by_id), Row()
        added: dict[str, _Patch] = {}
        for task in tasks:
            columns.update(task.row)
            if patch := self.by_id.get(task_id := self._id_of(task)):
                unused.pop(task_id, None)
                row = _corrected(task.row, patch.values)
                added |= dict.fromkeys(row.keys() - task.row.keys(), patch)
                task = task._replace(row=row)
            yield task
        for task_id, patch in unused.items():
            raise InputError(
                f'{self.field}: {patch.place} patches "{task_id}", and no task has that {self.id_column}. '
                "Correct it, or remove the patch."
            )
        for column, patch in added.items():
            if column not in columns:
                advice = suggest(column, columns)
                raise InputError(f'{self.field}: {patch.place} sets "{column}", which no task has. {advice}')

    def exclude(self, tasks: Iterable[Located]) -> Iterator[Located]:
        """Leave out the tasks that a patch excludes."""
        excluded = {task_id for task_id, patch in self.by_id.items() if patch.exclude}
        return (task for task in tasks if self._id_of(task) not in excluded)

    def _id_of(self, task: Located) -> str:
        value = task.row.get(self.id_column)
        return "" if value is None else text_of(value)


def _parse_patch(line: Located, id_column: str) -> tuple[str, _Patch]:
    """Read one row of patches as a task id and its patch.

    An empty value or a null changes nothing, since a table must have a value in every column.
    """
    values: Row = {column: value for column, value in line.row.items() if value not in (None, "")}
    key = find_column(id_column, values) or find_column("id", values)
    if key is None:
        raise InputError(f'{line.place} must name its task in "{id_column}" or "id". It has {listing(values)}.')
    task_id = text_of(values.pop(key))
    exclude = text_of(values.pop(find_column("exclude", values) or "exclude", "")).strip().lower()
    if exclude not in _YES + _NO:
        raise InputError(f'{line.place} has "{exclude}" for exclude. Write true or false.')
    if not values and not exclude:
        raise InputError(f"{line.place} changes nothing. Give a column's right value, or exclude: true.")
    return task_id, _Patch(line.place, exclude in _YES, values)


def _corrected(row: Row, values: Row) -> Row:
    corrected = dict(row)
    for name, value in values.items():
        if column := find_column(name, row):
            corrected[column] = _typed_like(row[column], value)
        elif not find_column(name, _COMMENT_COLUMNS):
            corrected[name] = value
    return corrected


def _typed_like(old: Json, new: Json) -> Json:
    """Parse a patch's text as the type of the value that it replaces, if it can be.

    A CSV of patches holds only text, and `choices[answer]` needs its index to stay a number.
    """
    if isinstance(new, str) and old is not None and not isinstance(old, str):
        try:
            parsed = lenient_json.decode(text_of(new))
        except (ValueError, RecursionError):
            return new
        return parsed if type(parsed) is type(old) or {type(parsed), type(old)} == {int, float} else new
    return new

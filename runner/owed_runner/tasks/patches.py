"""Applies `patches`: corrections and exclusions by task id, for a source that the user can't edit."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import msgspec

from owed_loaders import lenient_json
from owed_loaders.errors import InputError, listing, suggest
from owed_loaders.rows import Json, Located, Row
from owed_loaders.sources import Findings, Source, read_rows
from owed_loaders.subsets import subset_column
from owed_runner.sweep.section import within
from owed_runner.tasks.columns import find_column, text_of
from owed_runner.tasks.subsets import qualified_id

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
    by_id: dict[tuple[str, str], _Patch]
    """By the subset that a patch names, which may be empty, and its id."""
    by_subset: bool

    @classmethod
    def read(
        cls, location: str | None, id_column: str | None, folder: Path, field: str, by_subset: bool = False
    ) -> Self | None:
        """Read the file of patches at `location`, if there is one. `field` is its key in the sweep, for messages."""
        if location is None:
            return None
        if id_column is None:
            raise InputError(f'{field} finds tasks by their id. Name the column that holds it: id = "…".')
        by_id: dict[tuple[str, str], _Patch] = {}
        with within(field):
            for line in read_rows(Source(location), folder, Findings()):
                key, patch = _parse_patch(line, id_column, by_subset)
                if key in by_id:
                    raise InputError(f'{patch.place} and {by_id[key].place} both patch "{key[1]}". Merge them.')
                by_id[key] = patch
        return cls(field, id_column, by_id, by_subset)

    def correct(self, tasks: Iterable[Located]) -> Iterator[Located]:
        """Yield every task with its corrections. At the end, fail on a patch for an unknown task or column."""
        unused, columns = dict(self.by_id), Row()
        added: dict[str, _Patch] = {}
        patched: dict[tuple[str, str], Located] = {}
        for task in tasks:
            columns.update(task.row)
            if key := self._key_for(task):
                patch = self.by_id[key]
                unused.pop(key, None)
                if self.by_subset:
                    self._check_subset(patch, patched.setdefault(key, task), task)
                row = _corrected(task.row, patch.values)
                added |= dict.fromkeys(row.keys() - task.row.keys(), patch)
                task = task._replace(row=row)
            yield task
        for (subset, task_id), patch in unused.items():
            among = f' in the subset "{subset}"' if subset else ""
            raise InputError(
                f'{self.field}: {patch.place} patches "{task_id}", and no task{among} has that {self.id_column}. '
                "Correct it, or remove the patch."
            )
        for column, patch in added.items():
            if column not in columns:
                advice = suggest(column, columns)
                raise InputError(f'{self.field}: {patch.place} sets "{column}", which no task has. {advice}')

    def exclude(self, tasks: Iterable[Located]) -> Iterator[Located]:
        """Leave out the tasks that a patch excludes."""
        return (task for task in tasks if not ((key := self._key_for(task)) and self.by_id[key].exclude))

    def _key_for(self, task: Located) -> tuple[str, str] | None:
        """The key of the task's patch, if it has one."""
        value = task.row.get(self.id_column)
        task_id = "" if value is None else text_of(value)
        if not self.by_subset:
            return ("", task_id) if ("", task_id) in self.by_id else None
        subset = str(task.row.get(subset_column(task.row)))
        spellings = [(subset, task_id), *((each, qualified_id(task.row, self.id_column)) for each in (subset, ""))]
        found = [key for key in (*spellings, ("", task_id)) if key in self.by_id]
        if len(found) > 1:
            first, second = (self.by_id[key].place for key in found[:2])
            raise InputError(f'{self.field}: {first} and {second} both patch "{spellings[1][1]}". Merge them.')
        return found[0] if found else None

    def _check_subset(self, patch: _Patch, first: Located, task: Located) -> None:
        """Refuse a patch that also fits `first`, in another subset."""
        ids = [qualified_id(each.row, self.id_column) for each in (first, task)]
        if ids[0] != ids[1]:
            raise InputError(
                f'{self.field}: {patch.place} fits both "{ids[0]}" and "{ids[1]}". Give one of those as its id.'
            )


def _parse_patch(line: Located, id_column: str, by_subset: bool) -> tuple[tuple[str, str], _Patch]:
    """Read one row of patches as a subset and a task id, and their patch.

    An empty value or a null changes nothing, since a table must have a value in every column.
    """
    values: Row = {column: value for column, value in line.row.items() if value not in (None, "")}
    key = find_column(id_column, values) or find_column("id", values)
    if key is None:
        raise InputError(f'{line.place} must name its task in "{id_column}" or "id". It has {listing(values)}.')
    task_id = text_of(values.pop(key))
    subset = text_of(values.pop(subset_column(values), "")) if by_subset else ""
    exclude = text_of(values.pop(find_column("exclude", values) or "exclude", "")).strip().lower()
    if exclude not in _YES + _NO:
        raise InputError(f'{line.place} has "{exclude}" for exclude. Write true or false.')
    if not values and not exclude:
        raise InputError(f"{line.place} changes nothing. Give a column's right value, or exclude: true.")
    return (subset, task_id), _Patch(line.place, exclude in _YES, values)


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

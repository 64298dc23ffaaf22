"""Finds columns and compares their values however a file spells them: `Question ` is `question`, and "3" is 3."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from owed_loaders.errors import InputError, header_hint, listing
from owed_loaders.rows import Json, Located
from owed_loaders.sources import Findings


def match_column_names(tasks: Iterable[Located], names: Iterable[str], findings: Findings) -> Iterator[Located]:
    """Rename columns to the sweep's spelling, so that a row gets the same keys as it would from a clean file."""
    wanted = frozenset(names)

    @lru_cache(maxsize=1024)
    def renames(columns: tuple[str, ...]) -> dict[str, str]:
        unclaimed = [column for column in columns if column not in wanted]
        found = {column: name for name in sorted(wanted - set(columns)) if (column := find_column(name, unclaimed))}
        for column, name in found.items():
            findings.note(f'the column "{column}" is read as "{name}".')
        return found

    for task in tasks:
        if wanted <= task.row.keys() or not (new := renames(tuple(task.row))):
            yield task
        else:
            yield task._replace(row={new.get(column, column): value for column, value in task.row.items()})


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column called `name`, or else the only one that differs from it just by letter case or separators."""
    alike = [column for column in columns if _folded(column) == _folded(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def label_of(task: Located, column: str, key: str) -> str:
    """A task's value in a column that names it or its group, as text.

    `key` is the sweep key that chose the column, for error messages.
    """
    value = task.row.get(column)
    if value is None and "{{" in column:
        raise InputError(f'{key} is "{column}". It takes the name of a column, and no template: {listing(task.row)}.')
    if value is None or value == "":
        raise InputError(
            f'{key} is "{column}", but {task.place} has no value for it. That row has the columns {listing(task.row)}.'
            + ("" if column in task.row else header_hint(task.file))
        )
    if isinstance(value, list | dict):
        raise InputError(f'{key}: {task.place} must have text or a number in "{column}".')
    return value if isinstance(value, str) else text_of(value)


def text_of(value: Json) -> str:
    """A value as text for comparing, so that "3" and "TRUE" from a CSV equal 3 and true from a JSON file."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value)
    return text.lower() if text in ("True", "TRUE", "False", "FALSE") else text


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()

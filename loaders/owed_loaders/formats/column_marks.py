"""Suffixes on column names that let a table hold any row exactly. This is a stored format (see docs/sources.md).

`NAME:owed.json.v1` is the column NAME with JSON in its cells. `:owed.keys.v1` lists a row's keys, where they are
not just the table's columns in order. The meaning of a mark never changes; a new meaning gets a new mark.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from owed_loaders.errors import InputError
from owed_loaders.formats.json_rows import explain_error, parse_value
from owed_loaders.rows import Json, Located, Row

JSON = ":owed.json.v1"
KEYS = ":owed.keys.v1"
_ANY_MARK = re.compile(r":owed\.\w+\.v\d+\Z")


def is_marked(name: str) -> bool:
    return bool(_ANY_MARK.search(name))


def json_name(key: str) -> str:
    """The stored name of a JSON column.

    Every character that a reader might trim, split on or run as a formula is percent-encoded.
    """
    return re.sub(r"[^\w.]", lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), key) + JSON


def check_names(names: Sequence[str], place: str) -> None:
    """Refuse a header that has a mark from a newer release, or the same column twice."""
    seen = set()
    for name in names:
        if is_marked(name) and name != KEYS and not name.endswith(JSON):
            raise InputError(f"{place}: the column {name!r} was saved by a newer owed. Upgrade owed to read it.")
        if (key := _key(name)) in seen and name != KEYS:
            raise InputError(f"{place}: the header has the column {key!r} twice. Rename or remove one.")
        seen.add(key if name != KEYS else None)


def restore_rows(tasks: Iterator[Located], names: Sequence[str]) -> Iterator[Located]:
    """Decode the marked columns, which gives the rows as they were before they were saved."""
    return _restore(tasks, names) if any(map(is_marked, names)) else tasks


def _key(name: str) -> str:
    return unquote(name.removesuffix(JSON)) if name.endswith(JSON) else name


def _restore(tasks: Iterable[Located], names: Sequence[str]) -> Iterator[Located]:
    columns = [(name, _key(name), name.endswith(JSON)) for name in names if name != KEYS]
    for task in tasks:
        cells = task.row
        row = {key: _value(task, name) if is_json else cells[name] for name, key, is_json in columns if name in cells}
        if cells.get(KEYS):
            keys = _value(task, KEYS)
            if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
                raise InputError(f"{task.place}: the column {KEYS} must hold a JSON list of names. Mend or empty it.")
            kept: Row = {key: row.pop(key) for key in keys if key in row}
            # A cell that someone has filled in since counts, though the list doesn't name it.
            row = kept | {key: value for key, value in row.items() if value is not None and value != ""}
        yield Located(row, task.file, task.line, task.has_lines)


def _value(task: Located, name: str) -> Json:
    cell = task.row[name]
    if not isinstance(cell, str):
        # Another tool has converted the table, and parsed the cell on the way.
        return cell
    try:
        return parse_value(cell) if cell else None
    except (ValueError, RecursionError) as error:
        raise explain_error(error, f"{task.place}, in the cell under {name}") from None

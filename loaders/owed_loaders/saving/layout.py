"""Lays rows out as a table: decides which columns hold their values as they are, and which need a mark.

The header depends on every row, so the rows are first copied to a `Spool`, which can be read several times.
"""

import re
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.formats import column_marks
from owed_loaders.rows import MAX_DEPTH, MAX_SIZE, Json, Row, is_too_deep, too_deep, too_large

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(dict).decode
MAX_COLUMNS = 16_000
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]([\d.,]+([eE][+-]?\d+)?%?)?\s*")
_SENTENCE = re.compile(r'[+-]\d(?:[^"]*?\d)? [a-z]{2,}\b')
_CALL_OR_LINK = re.compile(r"[^\W\d][\d.]{0,4}\s{0,80}\(|[|!\[]")


class Spool:
    """Rows that have been checked and written to a temporary file as JSON Lines. `name` is the target's."""

    def __init__(self, rows: Iterable[Row], file: IO[bytes], name: str) -> None:
        self.name = name
        self.count = 0
        self.is_ascii = True
        self.sizes = array("q")
        self._file = file
        for row in rows:
            self.count += 1
            line = self._checked(row)
            self.is_ascii = self.is_ascii and line.isascii()
            self.sizes.append(file.write(line + b"\n"))
        if not self.count:
            raise InputError(f"there are no tasks to save to {name}. Give at least one.")

    def lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        # Not `yield from`, because closing a generator that delegates would close the file.
        return (line for line in self._file)

    def rows(self) -> Iterator[Row]:
        return map(_decode, self.lines())

    def _checked(self, row: Row) -> bytes:
        """Encode a row, or refuse it if it is not plain JSON or is past a limit."""
        try:
            line = encode(row)
            # The encoder turns dates, NaN and the like into something else silently.
            is_json = _decode(line) == row
        except RecursionError:
            raise too_deep(self._place) from None
        except (TypeError, ValueError, OverflowError, msgspec.MsgspecError):
            is_json = False
        if not is_json:
            raise InputError(
                f"{self._place}: a row must be a dict with text keys, holding only None, booleans, finite numbers, "
                "text, lists and such dicts. Convert the other values."
            )
        if len(line) >= MAX_SIZE:
            raise too_large(self._place)
        if len(line) > 2 * MAX_DEPTH and line.count(b"[") + line.count(b"{") > MAX_DEPTH and is_too_deep(row):
            raise too_deep(self._place)
        return line

    @property
    def _place(self) -> str:
        return f"can't save row {self.count} to {self.name}"


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this cell as a formula."""
    if not _FORMULA.match(text) or _NUMBER.fullmatch(text):
        return False
    # No formula has a word straight after a number, as "-5 degrees" does.
    return not _SENTENCE.match(text) or bool(_CALL_OR_LINK.search(text))


@dataclass(frozen=True)
class Layout:
    """The columns of a saved table."""

    keys: list[str]
    as_json: Collection[str]
    """The keys whose values are stored as JSON text."""
    lists_keys: bool
    """Whether an extra column lists the keys of each row that differs from the header."""

    @property
    def names(self) -> list[str]:
        """The column names as they are stored, with their marks."""
        names = [column_marks.json_name(key) if key in self.as_json else key for key in self.keys]
        return [*names, column_marks.KEYS] if self.lists_keys else names

    def records(self, spool: Spool) -> Iterator[list[Json]]:
        """Yield each row's cells, with None for an empty one."""
        if not self.as_json and not self.lists_keys:
            yield from (list(row.values()) for row in spool.rows())
            return
        columns = [(key, key in self.as_json) for key in self.keys]
        for row in spool.rows():
            cells = [encode(row[key]).decode() if marked and key in row else row.get(key) for key, marked in columns]
            if self.lists_keys:
                cells.append(encode(list(row)).decode() if _needs_keys(row, self.keys) else None)
            yield cells


def plan_layout(spool: Spool, fits: Callable[[str, Json], bool], *, keeps_blank_rows: bool) -> Layout:
    """Go through the rows once, and decide the table's columns.

    `fits` is called with each value of a column in turn, and says whether the column can still do without a mark.
    `keeps_blank_rows` says whether the format's reader keeps a row whose cells are all blank.
    """
    plain: dict[str, bool] = {}
    first: list[str] | None = None
    lists_keys = False
    for row in spool.rows():
        first = list(row) if first is None else first
        if not lists_keys and _needs_keys(row, first):
            lists_keys = list(row) != first or not row or not keeps_blank_rows
        for key, value in row.items():
            if plain.get(key, True):
                plain[key] = fits(key, value)
        if len(plain) > MAX_COLUMNS:
            raise InputError(f"can't save to {spool.name}: the rows have over {MAX_COLUMNS:,} columns. Use JSONL.")
    return Layout(list(plain), {key for key in plain if not (plain[key] and is_plain_name(key))}, lists_keys)


def _needs_keys(row: Row, keys: list[str]) -> bool:
    """Whether a row's keys must be listed, because they differ from `keys` or all its cells are blank.

    A row of blank cells would otherwise be taken for a gap in the table.
    """
    if not row or list(row) != keys:
        return True
    for value in row.values():  # noqa: SIM110 (this runs for every row, and a generator takes twice as long)
        if not isinstance(value, str) or value.strip():
            return False
    return True


def is_plain_name(key: str) -> bool:
    """Whether a column name reads back as it is written, and so needs no encoding."""
    is_special = column_marks.is_marked(key) or key.startswith("__index_level_") or key == "_type" or is_formula(key)
    return bool(key) and key == key.strip() and key.isprintable() and not is_special

"""How rows are laid out as a table: which columns hold their values as they are, and which need a mark."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from owed_loaders.errors import InputError
from owed_loaders.formats import marks
from owed_loaders.rows import Json, Row
from owed_loaders.saving.spool import Spool, encode

MAX_COLUMNS = 16_000
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]([\d.,]+([eE][+-]?\d+)?%?)?\s*")
_SENTENCE = re.compile(r'[+-]\d(?:[^"]*?\d)? [a-z]{2,}\b')
_CALL_OR_LINK = re.compile(r"[^\W\d][\d.]{0,4}\s{0,80}\(|[|!\[]")


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this cell."""
    if not _FORMULA.match(text) or _NUMBER.fullmatch(text):
        return False
    # No formula has a word straight after a number, as "-5 degrees" does.
    return not _SENTENCE.match(text) or bool(_CALL_OR_LINK.search(text))


@dataclass(frozen=True)
class Layout:
    keys: list[str]
    as_json: Collection[str]
    lists_keys: bool

    @property
    def names(self) -> list[str]:
        names = [marks.json_name(key) if key in self.as_json else key for key in self.keys]
        return [*names, marks.KEYS] if self.lists_keys else names

    def records(self, spool: Spool) -> Iterator[list[Json]]:
        """Each row's cells, with None for an empty one."""
        if not self.as_json and not self.lists_keys:
            yield from (list(row.values()) for row in spool.rows())
            return
        columns = [(key, key in self.as_json) for key in self.keys]
        for row in spool.rows():
            cells = [encode(row[key]).decode() if marked and key in row else row.get(key) for key, marked in columns]
            if self.lists_keys:
                cells.append(encode(list(row)).decode() if _needs_keys(row, self.keys) else None)
            yield cells


def plan(spool: Spool, fits: Callable[[str, Json], bool], *, keeps_blank_rows: bool) -> Layout:
    """`fits` is shown each value of a column in turn, and says whether the column can still do without a mark."""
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
    """A row of blank cells needs them too, or it would be taken for a gap in the table."""
    if not row or list(row) != keys:
        return True
    for value in row.values():  # noqa: SIM110 (this runs for every row, and a generator takes twice as long)
        if not isinstance(value, str) or value.strip():
            return False
    return True


def is_plain_name(key: str) -> bool:
    is_special = marks.is_marked(key) or key.startswith("__index_level_") or key == "_type" or is_formula(key)
    return bool(key) and key == key.strip() and key.isprintable() and not is_special

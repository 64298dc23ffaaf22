"""Finding the header of a CSV among its first records, for one separator."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise

from owed_loaders.formats import marks

_MOST_TITLES = 30
_IDENTIFIER = re.compile(r"[^\W\d][\w./-]{0,63}")
_LABEL = re.compile(r"[^\W\d][\w./()\[\]%#'&-]{0,63}(?:\s+[\w./()\[\]%#'&-]{1,32}){0,3}(?<!\.)")


class Look(IntEnum):
    """How much a record looks like column names."""

    TEXT = 0
    LABELS = 1
    IDENTIFIERS = 2


@dataclass(frozen=True)
class Record:
    """A record that is not blank."""

    line: int
    cells: Sequence[str]
    after_gap: bool

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @cached_property
    def look(self) -> Look:
        if all(_IDENTIFIER.fullmatch(cell) or marks.is_marked(cell) for cell in self.filled):
            return Look.IDENTIFIERS
        return Look.LABELS if all(_LABEL.fullmatch(cell) for cell in self.filled) else Look.TEXT

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each separator, as in a sentence."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:] if cell)


def fit(records: Sequence[Record], index: int) -> float:
    """The share of the records under a header that have its number of columns."""
    header, below = records[index], records[index + 1 :]
    width = max(place for place, cell in enumerate(header.cells, 1) if cell.strip())
    fitting = (len(each.cells) >= width and not "".join(each.cells[width:]).strip() for each in below)
    return sum(fitting) / len(below) if below else 1.0


def find(records: Sequence[Record]) -> int:
    """The index of the header: the first record, unless those above a later one all read as titles."""
    if any(map(marks.is_marked, records[0].filled)):
        return 0
    # A file that is double-spaced throughout says nothing by its gaps.
    gaps_count = not all(record.after_gap for record in records[1:]) or len(records) == 2
    found = 0
    for index in range(1, min(len(records) - 1, _MOST_TITLES + 1)):
        header = records[index]
        if header.look is Look.TEXT or not _heads_a_table(records, index):
            continue
        gap = gaps_count and header.after_gap
        if all(_is_title(record, header, gap) for record in records[:index]):
            found = index
            if header.look is Look.IDENTIFIERS and len(header.filled) > 1:
                break
    return found


def is_doubtful(records: Sequence[Record], index: int) -> bool:
    """Whether the one word taken for a title might as well be the header, over rows with too many cells."""
    if index != 1 or records[1].after_gap or records[0].look is not Look.IDENTIFIERS:
        return False
    return records[0].filled[0].islower() or all(record.look >= records[1].look for record in records[2:])


def _heads_a_table(records: Sequence[Record], index: int) -> bool:
    header = records[index]
    if len(header.filled) == 1:
        return header.look is Look.IDENTIFIERS and fit(records, index) == 1
    if len(records[0].cells) > 1 or header.after_gap:
        return fit(records, index) >= 0.5
    # Under a single cell, "Hello, world" is the text of a one-column file.
    if header.is_spaced and not (header.look is Look.IDENTIFIERS and records[0].look is not Look.IDENTIFIERS):
        return False
    steady = all(len(one.cells) == len(two.cells) for one, two in pairwise(records[index:]))
    return steady or fit(records, index) >= (0.8 if records[0].look is Look.IDENTIFIERS else 0.5)


def _is_title(record: Record, header: Record, gap: bool) -> bool:
    narrower = len(record.filled) < len(header.filled)
    if len(record.filled) == 1:
        return narrower or record.look is Look.TEXT or (gap and record.look is Look.LABELS)
    if record.look is Look.IDENTIFIERS:
        return False
    if gap:
        return narrower or header.look > record.look
    if record.filled[0].startswith("#") and len(record.filled[0]) > 1 and record.is_spaced:
        return True
    has_name = not record.is_spaced and any(_IDENTIFIER.fullmatch(cell) and cell.islower() for cell in record.filled)
    return record.look is Look.TEXT and header.look is Look.IDENTIFIERS and not has_name

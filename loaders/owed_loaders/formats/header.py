"""Finds the header among the first records of a CSV, once they have been split at one separator.

Spreadsheet exports often have title rows above the header, so the first record is not always the one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from owed_loaders.formats import column_marks

_MAX_TITLE_ROWS = 30
_IDENTIFIER = re.compile(r"[^\W\d][\w./-]{0,63}")
_LABEL = re.compile(r"[^\W\d][\w./()\[\]%#'&-]{0,63}(?:\s+[\w./()\[\]%#'&-]{1,32}){0,3}(?<!\.)")
_USUAL_NAME = re.compile(
    r"(\w+[_ ])?(id|question|prompt|problem|input|query|instruction|text|answer|target|solution|label|output)",
    re.IGNORECASE,
)


class NameLikeness(IntEnum):
    """How much a record's cells look like column names: prose, short phrases, or single words like `task_id`."""

    TEXT = 0
    LABELS = 1
    IDENTIFIERS = 2


@dataclass(frozen=True)
class Record:
    """A CSV record that is not blank. `after_gap` says that a blank one came just before it."""

    line: int
    cells: Sequence[str]
    after_gap: bool

    @cached_property
    def filled(self) -> list[str]:
        """The cells that are not blank, trimmed."""
        return [cell.strip() for cell in self.cells if cell.strip()]

    @cached_property
    def likeness(self) -> NameLikeness:
        if all(_IDENTIFIER.fullmatch(cell) or column_marks.is_marked(cell) for cell in self.filled):
            return NameLikeness.IDENTIFIERS
        return NameLikeness.LABELS if all(_LABEL.fullmatch(cell) for cell in self.filled) else NameLikeness.TEXT

    @cached_property
    def usual_names(self) -> int:
        """How many cells are names that task files often use, such as "question"."""
        return sum(bool(_USUAL_NAME.fullmatch(cell)) for cell in self.filled)

    @cached_property
    def has_usual_name(self) -> bool:
        """Whether a cell is a name that task files often use, which is the best sign of a header."""
        if any(map(column_marks.is_marked, self.filled)):
            return True
        if self.usual_names != 1:
            return self.usual_names > 1
        # "First, answer" is a sentence that happens to end in one.
        is_sentence = self.is_spaced and not _USUAL_NAME.fullmatch(self.filled[0])
        return self.likeness is not NameLikeness.TEXT and not is_sentence

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each separator, as in a sentence."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:] if cell)


def share_fitting(records: Sequence[Record], index: int) -> float:
    """The share of the records under a header that have its number of columns."""
    header, below = records[index], records[index + 1 :]
    width = max(column for column, cell in enumerate(header.cells, 1) if cell.strip())
    fitting = (len(each.cells) >= width and not "".join(each.cells[width:]).strip() for each in below)
    return sum(fitting) / len(below) if below else 1.0


def find_header(records: Sequence[Record]) -> int:
    """The index of the header. It is the first record, unless all those above a later one read as titles."""
    # A file that is double-spaced throughout says nothing by its gaps.
    gaps_count = not all(record.after_gap for record in records[1:]) or len(records) == 2
    found = 0
    for index, header in enumerate(records[: _MAX_TITLE_ROWS + 1]):
        if index and _heads_a_table(records, index):
            gap, stands_out = gaps_count and header.after_gap, _stands_out(records, index)
            if all(_is_title(record, header, gap, stands_out) for record in records[:index]):
                found = index
        if header.has_usual_name and (
            len(header.filled) > 1 or (found == index and not _has_better_header_below(records, index))
        ):
            break
    return found


def is_doubtful(records: Sequence[Record], index: int) -> bool:
    """Whether the first record, taken for a title, might as well be a header over rows with too many cells."""
    first, header = records[0], records[index]
    if not index or header.has_usual_name or len(first.filled) > 1 or first.likeness is NameLikeness.TEXT:
        return False
    if first.likeness is NameLikeness.IDENTIFIERS and not header.after_gap and (first.filled[0].islower() or index > 1):
        return True
    is_set_apart = header.after_gap or (len(first.cells) > 1 and first.likeness is NameLikeness.LABELS)
    return not is_set_apart and not _stands_out(records, index)


def _has_better_header_below(records: Sequence[Record], index: int) -> bool:
    """Whether a lone name, such as "Maths problem", has a clearer header close under it."""
    below = records[index + 1 : index + 4]
    if records[index].likeness is NameLikeness.LABELS and any(each.after_gap and each.has_usual_name for each in below):
        return True
    return any(each.usual_names > 1 and not each.is_spaced for each in below)


def _stands_out(records: Sequence[Record], index: int) -> bool:
    """Whether a record looks more like names than what is under it."""
    return records[index].has_usual_name or any(
        each.likeness < records[index].likeness for each in records[index + 1 :]
    )


def _heads_a_table(records: Sequence[Record], index: int) -> bool:
    """Whether a record could be the header of the records under it."""
    header, share = records[index], share_fitting(records, index)
    if header.has_usual_name:
        # A lone phrase such as "Wrong answer" may as well be a row, unless something sets it apart.
        if len(header.filled) == 1 and header.likeness is NameLikeness.LABELS and not header.after_gap:
            return False
        return share >= 0.5 or (
            len(header.filled) > 1 and header.likeness is NameLikeness.IDENTIFIERS and not header.is_spaced
        )
    if header.likeness is NameLikeness.TEXT or index == len(records) - 1:
        return False
    if len(header.filled) == 1:
        return (
            header.after_gap
            and header.likeness is NameLikeness.IDENTIFIERS
            and share == 1
            and _stands_out(records, index)
        )
    if len(records[0].cells) > 1:
        return share >= 0.5
    # Under a single cell, "Hello, world" is the text of a one-column file.
    if header.is_spaced and not (header.filled[0].islower() and header.after_gap):
        return False
    return share >= (0.8 if records[0].likeness is NameLikeness.IDENTIFIERS and not header.after_gap else 0.5)


def _is_title(record: Record, header: Record, gap: bool, stands_out: bool) -> bool:
    """Whether `record` reads as a title above `header`. `gap` says that a blank row comes just before the header."""
    narrower = len(record.filled) < len(header.filled)
    if len(record.filled) == 1:
        return narrower or record.likeness is not NameLikeness.IDENTIFIERS or (gap and header.has_usual_name)
    if record.likeness is NameLikeness.IDENTIFIERS:
        return gap and narrower and header.has_usual_name
    if gap:
        is_sentence = record.is_spaced and not header.is_spaced
        return narrower or header.has_usual_name or (header.likeness > record.likeness and (stands_out or is_sentence))
    is_remark = record.is_spaced or record.filled[0].endswith(":") or record.filled[0].startswith("# ")
    if header.has_usual_name:
        is_outnamed = header.usual_names > 1 and not record.usual_names
        return narrower or (
            header.likeness > record.likeness and (is_remark or is_outnamed or record.likeness is NameLikeness.TEXT)
        )
    return (
        is_remark
        and record.likeness is NameLikeness.TEXT
        and header.likeness is NameLikeness.IDENTIFIERS
        and stands_out
    )

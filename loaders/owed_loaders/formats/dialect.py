"""Working out how a CSV or TSV is written: its separator, its header's line and its quoting."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

from owed_loaders.errors import InputError
from owed_loaders.formats import header, tab_quotes
from owed_loaders.formats.header import Look, Record
from owed_loaders.formats.text import Text
from owed_loaders.rows import MAX_SIZE
from owed_loaders.source import Source

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes"}
NO_SEPARATOR = "\udfff"
"""For a file of one column: no decoded text holds half a surrogate pair."""
_SPELLINGS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t| ]*[\r\n]*', re.IGNORECASE)
_SAMPLE_RECORDS, _SAMPLE_SIZE = 200, 2_000_000


@dataclass(frozen=True)
class Dialect:
    separator: str
    first_line: int
    """Where reading starts."""
    quoted: bool = True
    spaced: bool = False
    is_evident: bool = False
    """Whether the content alone shows a table: several names over rows that fit them."""

    def reader(self, text: Text, *, strict: bool = True) -> "Reader":
        csv.field_size_limit(max(MAX_SIZE, csv.field_size_limit()))
        return csv.reader(
            islice(text.lines(), self.first_line - 1, None),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )


@dataclass(frozen=True)
class _Reading:
    """The first records under one separator."""

    separator: str
    records: list[Record]
    index: int

    @property
    def header(self) -> Record:
        return self.records[self.index]

    @property
    def splits_only_a_phrase(self) -> bool:
        """As in a lone column called "Question, in full"."""
        below = self.records[self.index + 1 :]
        return self.header.is_spaced and bool(below) and all(len(record.cells) == 1 for record in below)

    @property
    def merit(self) -> tuple[bool, bool, Look]:
        return header.fit(self.records, self.index) >= 0.5, len(self.header.filled) > 1, self.header.look


def separator_named(delimiter: str) -> str:
    separator = _SPELLINGS.get(delimiter.lower(), delimiter)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f'`delimiter` can\'t be {delimiter!r}. Give one character, such as ",", ";" or "\\t".')
    return separator


def detect(text: Text, source: Source, format: str) -> Dialect | None:
    """The dialect, or None if the file holds no record."""
    declared = _SEP_LINE.fullmatch(next(text.lines(), ""))
    given = separator_named(source.delimiter) if source.delimiter else declared[1] if declared else None
    given = given or ("\t" if source.format in ("tsv", "plain-tsv") else None)
    first_line = source.header_row or (2 if declared else 1)
    readings = []
    for separator in [given] if given else [*SEPARATORS, NO_SEPARATOR]:
        if records := list(_sample(text, Dialect(separator, first_line, quoted=format != "plain-tsv"))):
            readings.append(_Reading(separator, records, 0 if source.header_row else header.find(records)))
    if source.header_row and not any(each.header.line == source.header_row for each in readings):
        raise InputError(f"{text.name}:{source.header_row}: there is no header on this line. Correct `header_row`.")
    if not readings:
        return None
    chosen = readings[0] if given else _choose(readings, text, format, is_settled=bool(source.header_row))
    dialect = Dialect(chosen.separator, chosen.header.line, is_evident=all(chosen.merit))
    _account_for_titles(chosen, text)
    if not source.delimiter and _is_spaced(chosen):
        text.findings.note(f"{text.name} has spaces after every separator, which were dropped; `delimiter` keeps them.")
        dialect = replace(dialect, spaced=True)
    may_be_plain = dialect.separator == "\t" and source.format != "csv"
    if format == "plain-tsv" or (may_be_plain and tab_quotes.are_text(text, dialect.first_line)):
        return replace(dialect, quoted=False)
    return dialect


def _sample(text: Text, dialect: Dialect) -> Iterator[Record]:
    reader = dialect.reader(text, strict=False)
    line, after_gap, count, size = dialect.first_line, False, 0, 0
    try:
        for cells in reader:
            if filled := len("".join(cells).strip()):
                yield Record(line, cells, after_gap)
                count, size = count + 1, size + filled
                if count == _SAMPLE_RECORDS or size > _SAMPLE_SIZE:
                    return
            line, after_gap = dialect.first_line + reader.line_num, not filled
    except csv.Error:
        # Under the right separator, reading the rows reports it. A record stands in, so that they are read.
        yield Record(line, ["?"], after_gap)


def _choose(readings: list[_Reading], text: Text, format: str, *, is_settled: bool) -> _Reading:
    *split, whole = readings
    tables = [each for each in split if len(each.header.cells) > 1 and not each.splits_only_a_phrase]
    if whole.index and not any(each.merit[0] or each.index for each in tables):
        tables = []
    if not tables:
        _check_one_column(whole, split, text, is_settled=is_settled)
        return whole
    best = max(each.merit for each in tables)
    tables = [each for each in tables if each.merit == best]
    # A separator that the first line already shows beats one that needs it to be a title.
    tables = [each for each in tables if each.header.line == min(one.header.line for one in tables)]
    tables = [each for each in tables if format == "tsv" and each.separator == "\t"] or tables
    fits = [header.fit(each.records, each.index) for each in tables]
    tables = [each for each, fit in zip(tables, fits, strict=True) if fit == max(fits)]
    if len(tables) > 1:
        names = " and at ".join(SEPARATORS[each.separator] for each in tables)
        raise InputError(f"{text.name}:{tables[0].header.line}: the file splits as well at {names}. Set `delimiter`.")
    return tables[0]


def _check_one_column(whole: _Reading, split: list[_Reading], text: Text, *, is_settled: bool) -> None:
    for reading in split:
        below = [record for record in reading.records if record.line > whole.header.line]
        widths = {len(record.cells) for record in below}
        if is_settled or widths <= {1}:
            continue
        name = SEPARATORS[reading.separator]
        is_table = len(widths) == 1 and len(below) > 1 and not any(record.is_spaced for record in below)
        if is_table and whole.header.look is not Look.IDENTIFIERS:
            raise _title_or_header(text, whole.header, below[0])
        text.findings.note(f"{text.name} has one column, so the {name} in its rows were read as text.")


def _account_for_titles(chosen: _Reading, text: Text) -> None:
    if header.is_doubtful(chosen.records, chosen.index):
        raise _title_or_header(text, chosen.records[0], chosen.header)
    if chosen.index:
        rows = "1 title row was" if chosen.index == 1 else f"{chosen.index} title rows were"
        text.findings.note(
            f"{text.name}: {rows} skipped, and line {chosen.header.line} read as the header; `header_row` overrides it."
        )


def _title_or_header(text: Text, first: Record, second: Record) -> InputError:
    return InputError(
        f"{text.name}:{second.line}: this row has more cells than line {first.line} has names, so that line is either "
        f"a title or a header that leaves columns blank. Set `header_row` to {second.line} or {first.line}."
    )


def _is_spaced(chosen: _Reading) -> bool:
    """Whether the separator is really ", ". A cell that needed quotes may go without the space."""
    if chosen.separator == "\t" or len(chosen.header.filled) < 2 or not chosen.header.is_spaced:
        return False
    cells = [cell for record in chosen.records[chosen.index + 1 :] for cell in record.cells[1:] if cell]
    unquoted = [cell for cell in cells if not any(each in cell for each in (chosen.separator, "\n", "\r"))]
    return any(cell[0] == " " for cell in cells) and all(cell[0] == " " or '"' in cell for cell in unquoted)

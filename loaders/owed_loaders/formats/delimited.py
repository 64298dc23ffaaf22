"""Reads CSV and TSV files, in which every cell is text.

`detect_dialect` works out the separator, the header's line and the quoting, by parsing a sample of the file with each
possible separator and ranking the results. `read` then parses the whole file in that dialect. An ambiguous file is
refused with the option that would settle it, and a guess that the user should know of gets a notice.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

from owed_loaders.errors import InputError
from owed_loaders.formats import column_marks
from owed_loaders.formats.header import NameLikeness, Record, find_header, is_doubtful, share_fitting
from owed_loaders.formats.text import TextFile
from owed_loaders.rows import MAX_SIZE, Located, Row, too_large
from owed_loaders.spec import Source

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes"}
NO_SEPARATOR = "\udfff"
"""The separator for a file of one column. It never matches, since decoded text holds no lone surrogate."""
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t| ]*[\r\n]*', re.IGNORECASE)
_SAMPLE_RECORDS, _SAMPLE_SIZE = 200, 2_000_000
_Records = Iterator[tuple[int, list[str]]]
_TOTAL = re.compile(r"((grand|sub) ?)?totals?:?|(sum|average|mean):?", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


@dataclass(frozen=True)
class Dialect:
    """How one CSV or TSV file is written."""

    separator: str
    first_line: int
    """The line on which reading starts."""
    quoted: bool = True
    spaced: bool = False
    """Whether a space follows each separator, and is dropped."""
    is_evident: bool = False
    """Whether the content alone shows a table: several names over rows that fit them."""

    def reader(self, text: TextFile, *, strict: bool = True) -> "Reader":
        csv.field_size_limit(max(MAX_SIZE, csv.field_size_limit()))
        return csv.reader(
            islice(text.lines(), self.first_line - 1, None),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )


def read(text: TextFile, dialect: Dialect) -> Iterator[Located]:
    """Yield the rows under the header."""
    records = _records(text, dialect)
    line, header = next(records, (1, []))
    names = [cell.strip() for cell in header]
    while names and not names[-1]:
        names.pop()
    named = list(filter(None, names))
    column_marks.check_names(named, f"{text.name}:{line}")
    return column_marks.restore_rows(_rows(records, header, names, text), named)


def _records(text: TextFile, dialect: Dialect) -> _Records:
    """Yield each record that is not blank, with the line on which it starts."""
    reader = dialect.reader(text)
    line = first = dialect.first_line
    try:
        for cells in reader:
            content = "".join(cells)
            if len(content) > MAX_SIZE:
                raise too_large(f"{text.name}:{line}")
            if content and not content.isspace():
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        place, reached = f"{text.name}:{line}", first + reader.line_num - 1
        if "limit" in str(error):
            raise too_large(place) from None
        advice = 'Wrap the whole cell in quotes, and write each quote inside it as "".'
        if dialect.separator == "\t":
            advice += ' If quotes are just text here, set `format` to "plain-tsv".'
        if "end of data" in str(error):
            raise InputError(f"{place}: this row has an unclosed quote. {advice}") from None
        where = f" on line {reached}, so this row may have an unclosed quote" if reached != line else ""
        raise InputError(f"{place}: text follows the quote that ends a cell{where}. {advice}") from None


def _rows(records: _Records, header: list[str], names: list[str], text: TextFile) -> Iterator[Located]:
    """Pair each record with the column names, and add notices for short rows, repeated headers and a total row."""
    file, width, has_gaps = text.name, len(names), "" in names
    first_short, short, first_repeat, repeats = 0, 0, 0, 0
    line, cells = 0, list[str]()
    for line, cells in records:
        # Files that were concatenated repeat the header, along with its byte-order mark.
        if width > 1 and cells[-1] == header[-1] and [cells[0].lstrip("\ufeff"), *cells[1:]] == header:
            first_repeat, repeats = first_repeat or line, repeats + 1
            continue
        row: Row = dict(zip(names, cells, strict=False))
        if has_gaps or len(cells) != width:
            if names and not names[0] and cells[0].strip().isdecimal():  # The row's number, as pandas writes it.
                cells[0] = ""
                if not "".join(cells).strip():
                    continue
            _check_unnamed(cells, names, len(header), f"{file}:{line}")
            row.pop("", None)
            if len(cells) < width:
                first_short, short = first_short or line, short + 1
        yield Located(row, file, line)
    if width > 1 and _TOTAL.fullmatch(label := next(filter(None, map(str.strip, cells)), "")):
        text.findings.note(f'{file}:{line} starts with "{label}", and is read as a task. Remove it if it is a sum.')
    if short:
        text.findings.note(
            f"{file}:{first_short} has fewer cells than the header, so it lacks the last columns ({short:,} in all)."
        )
    if repeats:
        text.findings.note(f"{file}:{first_repeat} repeats the header, so it was skipped ({repeats:,} in all).")


def _check_unnamed(cells: list[str], names: list[str], header_width: int, place: str) -> None:
    """Refuse a record that has data in a column with no name."""
    for index, cell in enumerate(cells):
        if (index < len(names) and names[index]) or not cell.strip():
            continue
        if index < header_width:
            pandas = "" if any(names[:index]) else ' (for an index of pandas: `index_label="id"` or `index=False`)'
            raise InputError(
                f"{place}: column {index + 1} holds data, but its header is blank. Name the column or remove it"
                f"{pandas}. If the header is on another line, set `header_row`."
            )
        raise InputError(
            f"{place}: this row has {len(cells)} cells, but the header has {header_width}. Put quotes around a cell "
            "that holds the separator. If the header was misread, set `delimiter` or `header_row`."
        )


@dataclass(frozen=True)
class _Candidate:
    """The first records of the file as one separator splits them, with the index of their header."""

    separator: str
    records: list[Record]
    index: int

    @property
    def header(self) -> Record:
        return self.records[self.index]

    @property
    def splits_only_a_phrase(self) -> bool:
        """Whether the separator is just punctuation in the name of a lone column, such as "Question, in full"."""
        below = self.records[self.index + 1 :]
        return self.header.is_spaced and bool(below) and all(len(record.cells) == 1 for record in below)

    @property
    def rank(self) -> tuple[bool, bool, NameLikeness]:
        """Higher is better: whether most rows fit the header, whether it has several names, and how they look."""
        return share_fitting(self.records, self.index) >= 0.5, len(self.header.filled) > 1, self.header.likeness


def separator_named(delimiter: str) -> str:
    """The character that the `delimiter` option stands for, which may be spelled out, as in "tab"."""
    separator = _SEPARATOR_NAMES.get(delimiter.lower(), delimiter)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f'`delimiter` can\'t be {delimiter!r}. Give one character, such as ",", ";" or "\\t".')
    return separator


def detect_dialect(text: TextFile, source: Source, format: str) -> Dialect | None:
    """Work out the file's dialect, or return None if it holds no record."""
    declared = _SEP_LINE.fullmatch(next(text.lines(), ""))
    given = separator_named(source.delimiter) if source.delimiter else declared[1] if declared else None
    given = given or ("\t" if source.format in ("tsv", "plain-tsv") else None)
    first_line = source.header_row or (2 if declared else 1)
    candidates = []
    for separator in [given] if given else [*SEPARATORS, NO_SEPARATOR]:
        if records := list(_sample(text, Dialect(separator, first_line, quoted=format != "plain-tsv"))):
            candidates.append(_Candidate(separator, records, 0 if source.header_row else find_header(records)))
    if source.header_row and not any(each.header.line == source.header_row for each in candidates):
        raise InputError(f"{text.name}:{source.header_row}: there is no header on this line. Correct `header_row`.")
    if not candidates:
        return None
    chosen = candidates[0] if given else _choose(candidates, text, format, is_settled=bool(source.header_row))
    dialect = Dialect(chosen.separator, chosen.header.line, is_evident=all(chosen.rank))
    _report_titles(chosen, text)
    if not source.delimiter and _is_spaced(chosen):
        text.findings.note(f"{text.name} has spaces after every separator, which were dropped; `delimiter` keeps them.")
        dialect = replace(dialect, spaced=True)
    may_be_plain = dialect.separator == "\t" and source.format != "csv"
    if format == "plain-tsv" or (may_be_plain and _quotes_are_text(text, dialect.first_line)):
        return replace(dialect, quoted=False)
    return dialect


def _sample(text: TextFile, dialect: Dialect) -> Iterator[Record]:
    """Yield the first records that are not blank, parsed leniently."""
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
        # If this is the right separator, reading the rows reports the error. A placeholder lets it get that far.
        yield Record(line, ["?"], after_gap)


def _choose(candidates: list[_Candidate], text: TextFile, format: str, *, is_settled: bool) -> _Candidate:
    """Pick the separator that gives the best table. The last candidate is the file read as one column.

    `is_settled` says that the user gave the header's line.
    """
    *split, whole = candidates
    tables = [each for each in split if len(each.header.cells) > 1 and not each.splits_only_a_phrase]
    if whole.index and not any(each.rank[0] or each.index for each in tables):
        tables = []
    if not tables:
        _check_one_column(whole, split, text, is_settled=is_settled)
        return whole
    best = max(each.rank for each in tables)
    tables = [each for each in tables if each.rank == best]
    # A separator that the first line already shows beats one that needs it to be a title.
    tables = [each for each in tables if each.header.line == min(one.header.line for one in tables)]
    tables = [each for each in tables if format == "tsv" and each.separator == "\t"] or tables
    fits = [share_fitting(each.records, each.index) for each in tables]
    tables = [each for each, fit in zip(tables, fits, strict=True) if fit == max(fits)]
    if len(tables) > 1:
        names = " and at ".join(SEPARATORS[each.separator] for each in tables)
        raise InputError(f"{text.name}:{tables[0].header.line}: the file splits as well at {names}. Set `delimiter`.")
    return tables[0]


def _check_one_column(whole: _Candidate, split: list[_Candidate], text: TextFile, *, is_settled: bool) -> None:
    """Add a notice if a one-column file has separators in its rows, or refuse it if it may be a titled table."""
    for candidate in split:
        below = [record for record in candidate.records if record.line > whole.header.line]
        widths = {len(record.cells) for record in below}
        if is_settled or widths <= {1}:
            continue
        name = SEPARATORS[candidate.separator]
        is_table = len(widths) == 1 and len(below) > 1 and not any(record.is_spaced for record in below)
        if is_table and whole.header.likeness is not NameLikeness.IDENTIFIERS:
            raise _title_or_header(text, whole.header, below[0])
        text.findings.note(f"{text.name} has one column, so the {name} in its rows were read as text.")


def _report_titles(chosen: _Candidate, text: TextFile) -> None:
    """Add a notice for the title rows that are skipped, or refuse the file if the first may be the header."""
    if is_doubtful(chosen.records, chosen.index):
        raise _title_or_header(text, chosen.records[0], chosen.header)
    if chosen.index:
        rows = "1 title row was" if chosen.index == 1 else f"{chosen.index} title rows were"
        text.findings.note(
            f"{text.name}: {rows} skipped, and line {chosen.header.line} read as the header; `header_row` overrides it."
        )


def _title_or_header(text: TextFile, first: Record, second: Record) -> InputError:
    return InputError(
        f"{text.name}:{second.line}: this row has more cells than line {first.line} has names, so that line is either "
        f"a title or a header that leaves columns blank. Set `header_row` to {second.line} or {first.line}."
    )


def _is_spaced(chosen: _Candidate) -> bool:
    """Whether the separator is really ", ". A cell that needed quotes may go without the space."""
    if chosen.separator == "\t" or len(chosen.header.filled) < 2 or not chosen.header.is_spaced:
        return False
    cells = [cell for record in chosen.records[chosen.index + 1 :] for cell in record.cells[1:] if cell]
    unquoted = [cell for cell in cells if not any(each in cell for each in (chosen.separator, "\n", "\r"))]
    return any(cell[0] == " " for cell in cells) and all(cell[0] == " " or '"' in cell for cell in unquoted)


def _quotes_are_text(text: TextFile, header_line: int) -> bool:
    """Whether the quotes in a tab-separated file are ordinary characters.

    Spreadsheets wrap cells in quotes, and most scripts don't. They are text if each line is a whole row, and some cell
    starts with a quote that can't be wrapping it.
    """
    tabs = bare = opened = None
    for number, line in enumerate(islice(text.lines(), header_line - 1, None), header_line):
        if line.isspace():
            continue
        tabs = line.count("\t") if tabs is None else tabs
        if line.count("\t") != tabs:
            return False
        if '"' in line:
            for cell in line.rstrip("\r\n").split("\t"):
                if cell.startswith('"') and not _QUOTED.fullmatch(cell):
                    if cell.count('"') % 2:
                        opened = opened or number
                    else:
                        bare = bare or number
    if opened and tabs:
        raise InputError(
            f"{text.name}:{opened}: a cell has an unclosed quote on this line. Close it, or set `format`: "
            '"plain-tsv" if quotes are just text, or "csv" if they wrap cells.'
        )
    if bare and not opened:
        text.findings.note(f"{text.name}:{bare} has quotes that wrap no cell, so all its quotes were read as text.")
    return bool(bare and not opened)

"""CSV and TSV: a header, then rows of text."""

import csv
import re
from collections.abc import Iterator

from owed_loaders.errors import InputError
from owed_loaders.formats import marks
from owed_loaders.formats.dialect import Dialect
from owed_loaders.formats.text import Text
from owed_loaders.rows import MAX_SIZE, Located, Row, too_large

_Records = Iterator[tuple[int, list[str]]]
_TOTAL = re.compile(r"((grand|sub) ?)?totals?:?|(sum|average|mean):?", re.IGNORECASE)


def read(text: Text, dialect: Dialect) -> Iterator[Located]:
    records = _records(text, dialect)
    line, header = next(records, (1, []))
    names = [cell.strip() for cell in header]
    while names and not names[-1]:
        names.pop()
    named = list(filter(None, names))
    marks.check_names(named, f"{text.name}:{line}")
    return marks.restored(_rows(records, header, names, text), named)


def _records(text: Text, dialect: Dialect) -> _Records:
    """Each record that is not blank, with the line on which it starts."""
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
        mend = 'Wrap the whole cell in quotes, and write each quote inside it as "".'
        if dialect.separator == "\t":
            mend += ' If quotes are just text here, set `format` to "plain-tsv".'
        if "end of data" in str(error):
            raise InputError(f"{place}: this row has an unclosed quote. {mend}") from None
        where = f" on line {reached}, so this row may have an unclosed quote" if reached != line else ""
        raise InputError(f"{place}: text follows the quote that ends a cell{where}. {mend}") from None


def _rows(records: _Records, header: list[str], names: list[str], text: Text) -> Iterator[Located]:
    file, width, has_gaps = text.name, len(names), "" in names
    first_short, short, first_repeat, repeats = 0, 0, 0, 0
    line, cells = 0, list[str]()
    for line, cells in records:
        # Files that were joined bring their headers along, and their byte-order marks.
        if width > 1 and cells[-1] == header[-1] and [cells[0].lstrip("\ufeff"), *cells[1:]] == header:
            first_repeat, repeats = first_repeat or line, repeats + 1
            continue
        row: Row = dict(zip(names, cells, strict=False))
        if has_gaps or len(cells) != width:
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
    for index, cell in enumerate(cells):
        if (index < len(names) and names[index]) or not cell.strip():
            continue
        if index < header_width:
            raise InputError(
                f"{place}: column {index + 1} holds data, but its header is blank. Name the column or remove it. "
                "If the header is on another line, set `header_row`."
            )
        raise InputError(
            f"{place}: this row has {len(cells)} cells, but the header has {header_width}. Put quotes around a cell "
            "that holds the separator. If the header was misread, set `delimiter` or `header_row`."
        )

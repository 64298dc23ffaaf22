"""JSON Lines: one object a line."""

from collections.abc import Iterator

import msgspec

from owed_loaders.formats import json_values
from owed_loaders.formats.text import Text
from owed_loaders.rows import MAX_DEPTH, Located, Row

_decode = msgspec.json.Decoder(dict).decode
_encode = msgspec.json.Encoder().encode


def read(text: Text) -> Iterator[Located]:
    name = text.name
    for number, line in enumerate(text.lines(), 1):
        row = _quickly(line)
        if row is None:
            if not line.replace("\ufeff", "").strip():
                continue
            row = _carefully(line, name, number)
        yield Located(row, name, number)


def _quickly(line: str) -> Row | None:
    """The row, if the fast parser, which overlooks repeated keys, can be trusted with this line."""
    try:
        row: Row = _decode(line)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    if len(line) > 2 * MAX_DEPTH:
        kinds = list(map(type, row.values()))
        if list in kinds or dict in kinds:
            if line.count("[") + line.count("{") > MAX_DEPTH:
                return None
        elif line.count('"') == 2 * (len(row) + kinds.count(str)):  # Long text has fewer quotes than colons.
            return row
    # A key that is dropped takes its quotes and its colon with it. An escaped colon could make up for that.
    colons = line.count(":")
    if colons == len(row) or (colons == _encode(row).count(b":") and "\\u003" not in line):
        return row
    return None


def _carefully(line: str, name: str, number: int) -> Row:
    try:
        row = json_values.parse(line)
    except (ValueError, RecursionError) as error:
        raise json_values.explain(error, f"{name}:{number}") from None
    if not isinstance(row, dict):
        raise json_values.no_object(row, f"{name}:{number}")
    return row

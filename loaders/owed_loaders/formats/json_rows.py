"""Reads rows from JSON Lines and from JSON documents, without holding the whole file in memory.

Both readers refuse repeated keys and deep nesting, and replace what strict JSON can't hold (see `lenient_json.py`).
`parse_value` does the same for the JSON inside a table's cell.
"""

import json
import math
import re
from collections.abc import Iterator
from itertools import islice

import msgspec

from owed_loaders import lenient_json
from owed_loaders.errors import InputError
from owed_loaders.formats.text import TextFile, count_line_ends
from owed_loaders.rows import MAX_DEPTH, MAX_SIZE, Json, Located, Row, is_too_deep, too_deep, too_large

_decode = msgspec.json.Decoder(dict).decode
_encode = msgspec.json.Encoder().encode
_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?=\{)")
_LONGEST_TOKEN = 16
"""A syntax error this near the end of the window may only be a token that was cut in two."""
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_TYPE_NAMES = {list: "a list", str: "text", type(None): "null", bool: "true or false"}


def read_lines(text: TextFile) -> Iterator[Located]:
    """Yield the rows of a JSON Lines file, which has one object on each line."""
    name = text.name
    for number, line in enumerate(text.lines(), 1):
        row = _parse_line_fast(line)
        if row is None:
            if not line.replace("\ufeff", "").strip():
                continue
            row = _parse_line_checked(line, name, number)
        yield Located(row, name, number)


def _parse_line_fast(line: str) -> Row | None:
    """Parse a line with msgspec, which overlooks repeated keys. Return None if the line needs the checked parser."""
    try:
        row: Row = _decode(line)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    if len(line) > 2 * MAX_DEPTH:
        kinds = list(map(type, row.values()))
        if list in kinds or dict in kinds:
            if line.count("[") + line.count("{") > MAX_DEPTH:
                return None
        elif line.count('"') == 2 * (len(row) + kinds.count(str)):  # Every quote is accounted for, so no key is lost.
            return row
    # Dropping a repeated key loses a colon, so equal counts show that none was dropped, unless a colon was escaped.
    colons = line.count(":")
    if colons == len(row) or (colons == _encode(row).count(b":") and "\\u003" not in line):
        return row
    return None


def _parse_line_checked(line: str, name: str, number: int) -> Row:
    try:
        row = parse_value(line)
    except (ValueError, RecursionError) as error:
        raise explain_error(error, f"{name}:{number}") from None
    if not isinstance(row, dict):
        raise _not_an_object(row, f"{name}:{number}")
    return row


def read_document(text: TextFile, *, may_be_wrapper: bool) -> Iterator[Located]:
    """Yield the rows of a JSON array of objects, or of objects one after another, however the lines are broken.

    With `may_be_wrapper`, a file of one object that seems to contain the tasks is unpacked, or else refused.
    """
    window = _Window(text)
    if window.peek() == "[":
        yield from _array(window)
    else:
        yield from unpacked(_objects(window), refuses_wrapper=True) if may_be_wrapper else _objects(window)


def unpacked(tasks: Iterator[Located], *, refuses_wrapper: bool = False) -> Iterator[Located]:
    """Yield the tasks. If the only one is a whole table by columns, yield that table's rows in its place."""
    first = list(islice(tasks, 2))
    if len(first) == 1 and (rows := _rows_of_columns(first[0].row)):
        first = [Located(row, first[0].file, number, has_lines=False) for number, row in enumerate(rows, 1)]
    elif len(first) == 1 and refuses_wrapper:
        _refuse_wrapper(first[0])
    yield from first
    yield from tasks


def _rows_of_columns(table: Row) -> list[Row]:
    """The rows of `{column: {row number: value}}`, which pandas' `to_json` writes. Any other object has none."""
    columns = {name: cells for name, cells in table.items() if isinstance(cells, dict)}
    if len(columns) < len(table) or all(map(str.isdecimal, columns)):
        return []
    numbers = next(iter(columns.values())).keys()
    if not all(map(str.isdecimal, numbers)) or any(cells.keys() != numbers for cells in columns.values()):
        return []
    return [{name: cells[number] for name, cells in columns.items()} for number in numbers]


def _array(window: "_Window") -> Iterator[Located]:
    window.position += 1
    while window.peek() not in ("]", ""):
        yield window.next_row()
        while comma := _COMMA.match(window.text, window.position):
            window.position = comma.end()
            yield window.next_row()
        if window.peek() == ",":
            window.position += 1
        elif window.peek() not in ("]", ""):
            raise InputError(f"{window.place()}: broken JSON: a comma or ] must follow a task. Add it.")
    if not window.peek():
        raise InputError(f"{window.place()}: broken JSON: the array has no closing ]. The file may be cut short.")
    window.position += 1
    if window.peek():
        raise InputError(
            f"{window.place()}: more follows the end of the array. Write one array of objects, or one object a line."
        )


def _objects(window: "_Window") -> Iterator[Located]:
    while window.peek():
        yield window.next_row()


def _refuse_wrapper(task: Located) -> None:
    """Refuse a lone object that looks more like a wrapper around the tasks, or a table by columns, than a task."""
    row = task.row
    holders = [key for key, value in row.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if holders or (row and all(isinstance(value, list | dict) for value in row.values())):
        raise InputError(
            f"{task.place}: the file is one object, which may be a task or may hold the tasks in "
            f"{json.dumps((holders or list(row))[0])}. Save the tasks as an array, as pandas does with "
            '`to_json(orient="records")`, or set `format` to "jsonl" to read it as one task.'
        )


class _Window:
    """A sliding buffer over a file, which tracks the line and column of the parser's position."""

    def __init__(self, text: TextFile) -> None:
        self.text = ""
        self.position = 0
        self._name = text.name
        self._chunks = text.chunks()
        self._line = 1
        self._counted = 0
        self._columns_dropped = 0

    def peek(self) -> str:
        """Skip to the next character that is not blank and return it, or "" at the end of the file."""
        while True:
            if blank := _BLANK.match(self.text, self.position):
                self.position = blank.end()
            if self.position < len(self.text) or not self._extend():
                return self.text[self.position : self.position + 1]

    def next_row(self) -> Located:
        """Parse the object at the current position, reading more of the file until it is complete."""
        line = self._line_at(self.position)
        while True:
            try:
                row, end = _parse_at(self.text, self.position)
                break
            except json.JSONDecodeError as error:
                cut = error.pos > len(self.text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if cut and len(self.text) - self.position > MAX_SIZE:
                    raise too_large(self.place()) from None
                if not (cut and self._extend()):
                    raise self._syntax_error(error, line) from None
            except (ValueError, RecursionError) as error:
                raise explain_error(error, self.place()) from None
        if end - self.position > MAX_SIZE:
            raise too_large(self.place())
        if not isinstance(row, dict):
            raise _not_an_object(row, self.place())
        self.position = end
        return Located(row, self._name, line)

    def place(self) -> str:
        return f"{self._name}:{self._line_at(self.position)}"

    def _syntax_error(self, error: json.JSONDecodeError, starts: int) -> InputError:
        line = self._line_at(error.pos)
        if line != starts:
            error.msg = f"{error.msg.removesuffix(' at').removesuffix(' starting')}, in the task from line {starts}"
        return explain_error(error, f"{self._name}:{line}", self._column_at(error.pos) + 1)

    def _line_at(self, position: int) -> int:
        self._line += count_line_ends(self.text[self._counted : position])
        self._counted = position
        return self._line

    def _column_at(self, position: int) -> int:
        line_end = max(self.text.rfind("\n", 0, position), self.text.rfind("\r", 0, position))
        return position - line_end - 1 + (self._columns_dropped if line_end < 0 else 0)

    def _extend(self) -> bool:
        """Read more of the file, and return False at its end.

        It drops what is parsed and at least doubles the rest, so that a long row is parsed in linear time.
        """
        more: list[str] = []
        wanted = min(len(self.text) - self.position, MAX_SIZE // 4)
        for chunk in self._chunks:
            more.append(chunk)
            if (wanted := wanted - len(chunk)) <= 0:
                break
        if more:
            self._line_at(self.position)
            self._columns_dropped = self._column_at(self.position)
            self.text = "".join([self.text[self.position :], *more])
            self.position = self._counted = 0
        return bool(more)


class _RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Json]]) -> Row:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise _RepeatedKey(next(key for key, _ in pairs if found.pop(key, found) is found))
    return found


def _number(text: str) -> Json:
    number = float(text)
    return number if math.isfinite(number) else lenient_json.mended(number)


# The standard library's parser is the one that shows repeated keys, and where a value ends.
_scan = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number, parse_constant=_number).raw_decode


def _parse_at(text: str, start: int) -> tuple[Json, int]:
    """Return the value at `start` and where it ends. Raises ValueError or RecursionError, for `explain_error`."""
    value, end = _scan(text, start)
    if end - start > 2 * MAX_DEPTH:
        openings = text.count("[", start, end) + text.count("{", start, end)
        if openings > MAX_DEPTH and is_too_deep(value):
            raise RecursionError
    if _SURROGATE.search(text, start, end):
        value = lenient_json.mended(value)
    return value, end


def parse_value(text: str) -> Json:
    """Parse `text`, which must be one JSON value with nothing but blanks around it."""
    # A byte-order mark starts a line where files were joined.
    start = 0 if text[:1] == "{" else len(text) - len(text.lstrip().lstrip("\ufeff"))
    value, end = _parse_at(text, start)
    if end < len(text) and not text[end:].isspace():
        raise json.JSONDecodeError("More follows the end of the value", text, end)
    return value


def explain_error(error: ValueError | RecursionError, place: str, column: int | None = None) -> InputError:
    """Turn an error from parsing JSON into a message for the user."""
    if isinstance(error, RecursionError):
        return too_deep(place)
    if isinstance(error, _RepeatedKey):
        key = json.dumps(error.args[0][:80], ensure_ascii=False)
        return InputError(f"{place}: an object has the key {key} twice. Remove or rename one.")
    if isinstance(error, json.JSONDecodeError):
        why = error.msg.removesuffix(" at").removesuffix(" starting")
        return InputError(f"{place}: broken JSON at column {column or error.pos + 1}: {why}. Mend or remove it.")
    return InputError(f"{place}: a number has too many digits. Put it in quotes.")


def _not_an_object(value: Json, place: str) -> InputError:
    kind = _TYPE_NAMES.get(type(value), "a number")
    return InputError(f'{place}: a task must be a JSON object, and this is {kind}. Write it as {{"column": value}}.')

"""A JSON array of objects, or objects one after another, streamed however the lines fall."""

import json
import re
from collections.abc import Iterator
from itertools import islice

from owed_loaders.errors import InputError
from owed_loaders.formats import json_values
from owed_loaders.formats.text import Text, line_ends
from owed_loaders.rows import MAX_SIZE, Located, too_large

_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?=\{)")
_LONGEST_TOKEN = 16
"""A fault this near the end of the window may only be a token that was cut in two."""


def read(text: Text, *, may_be_wrapper: bool) -> Iterator[Located]:
    window = _Window(text)
    if window.peek() == "[":
        yield from _array(window)
        return
    tasks = _objects(window)
    first = list(islice(tasks, 2))
    if may_be_wrapper and len(first) == 1:
        _refuse_wrapper(first[0])
    yield from first
    yield from tasks


def _array(window: "_Window") -> Iterator[Located]:
    window.at += 1
    while window.peek() not in ("]", ""):
        yield window.task()
        while comma := _COMMA.match(window.text, window.at):
            window.at = comma.end()
            yield window.task()
        if window.peek() == ",":
            window.at += 1
        elif window.peek() not in ("]", ""):
            raise InputError(f"{window.place()}: broken JSON: a comma or ] must follow a task. Add it.")
    if not window.peek():
        raise InputError(f"{window.place()}: broken JSON: the array has no closing ]. The file may be cut short.")
    window.at += 1
    if window.peek():
        raise InputError(
            f"{window.place()}: more follows the end of the array. Write one array of objects, or one object a line."
        )


def _objects(window: "_Window") -> Iterator[Located]:
    while window.peek():
        yield window.task()


def _refuse_wrapper(task: Located) -> None:
    """A lone object is more often a wrapper around the tasks, or a table by columns, than a task."""
    row = task.row
    holders = [key for key, value in row.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if holders or (row and all(isinstance(value, list | dict) for value in row.values())):
        raise InputError(
            f"{task.place}: the file is one object, which may be a task or may hold the tasks in "
            f'{json.dumps((holders or list(row))[0])}. Save the tasks as an array, or set `format` to "jsonl" '
            "to read it as one task."
        )


class _Window:
    """The part of a file that is being parsed."""

    def __init__(self, text: Text) -> None:
        self.text = ""
        self.at = 0
        self._name = text.name
        self._pieces = text.pieces()
        self._line = 1
        self._counted = 0
        self._columns_dropped = 0

    def peek(self) -> str:
        """Move to the next character that is not blank and give it, or "" at the end of the file."""
        while True:
            if blank := _BLANK.match(self.text, self.at):
                self.at = blank.end()
            if self.at < len(self.text) or not self._extend():
                return self.text[self.at : self.at + 1]

    def task(self) -> Located:
        line = self._line_at(self.at)
        while True:
            try:
                row, end = json_values.parse_at(self.text, self.at)
                break
            except json.JSONDecodeError as error:
                cut = error.pos > len(self.text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if cut and len(self.text) - self.at > MAX_SIZE:
                    raise too_large(self.place()) from None
                if not (cut and self._extend()):
                    raise self._broken(error, line) from None
            except (ValueError, RecursionError) as error:
                raise json_values.explain(error, self.place()) from None
        if end - self.at > MAX_SIZE:
            raise too_large(self.place())
        if not isinstance(row, dict):
            raise json_values.no_object(row, self.place())
        self.at = end
        return Located(row, self._name, line)

    def place(self) -> str:
        return f"{self._name}:{self._line_at(self.at)}"

    def _broken(self, error: json.JSONDecodeError, starts: int) -> InputError:
        line = self._line_at(error.pos)
        if line != starts:
            error.msg = f"{error.msg.removesuffix(' at').removesuffix(' starting')}, in the task from line {starts}"
        return json_values.explain(error, f"{self._name}:{line}", self._column_at(error.pos) + 1)

    def _line_at(self, position: int) -> int:
        self._line += line_ends(self.text[self._counted : position])
        self._counted = position
        return self._line

    def _column_at(self, position: int) -> int:
        line_end = max(self.text.rfind("\n", 0, position), self.text.rfind("\r", 0, position))
        return position - line_end - 1 + (self._columns_dropped if line_end < 0 else 0)

    def _extend(self) -> bool:
        """Drop what is parsed and at least double the rest, so that a long task is parsed in linear time."""
        more: list[str] = []
        wanted = min(len(self.text) - self.at, MAX_SIZE // 4)
        for piece in self._pieces:
            more.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        if more:
            self._line_at(self.at)
            self._columns_dropped = self._column_at(self.at)
            self.text = "".join([self.text[self.at :], *more])
            self.at = self._counted = 0
        return bool(more)

"""Rows checked and set aside on disk, since a table's header depends on all of them."""

from array import array
from collections.abc import Iterable, Iterator
from typing import IO

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import MAX_DEPTH, MAX_SIZE, Row, is_too_deep, too_deep, too_large

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(dict).decode


class Spool:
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
        # A generator of its own, because closing one that delegates would close the file.
        return (line for line in self._file)

    def rows(self) -> Iterator[Row]:
        return map(_decode, self.lines())

    def _checked(self, row: Row) -> bytes:
        try:
            line = encode(row)
            # The encoder turns dates, NaN and the like into something else without a word.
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

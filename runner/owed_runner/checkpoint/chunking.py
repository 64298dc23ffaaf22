"""Cuts a file into chunks at places that its content decides, so that an edit changes only the chunks around it.

A chunk is a run of lines, and a line's checksum says whether one ends there. A long JSON value is a chunk of its own,
so it is also shared when the rest of its line changes, as a target or an lm-eval document's number does.

No reader depends on these rules. If they change, the next edit of each large file stores all of it once more.
"""

import io
import re
import zlib
from collections.abc import Iterable, Iterator

_USUAL = 32 << 10
"""The mean size of a chunk of short lines, in bytes."""
_SMALLEST, _LARGEST = 2 << 10, 1 << 20
_LONG_VALUE = 8 << 10
_BETWEEN_VALUES = re.compile(rb'"(?:[:,]"|[}\]])')
"""In compact JSON, what lies before and after a text. A match inside a text only makes a further cut."""


def chunks_of(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in chunks, which don't depend on where the blocks end."""
    chunk = bytearray()
    for line in _lines(blocks):
        rest = 0
        if len(line) >= _USUAL:
            for start, end in _long_values(line):
                chunk += line[rest:start]
                yield from _pieces(chunk)
                yield from _pieces(memoryview(line)[start:end])
                chunk, rest = bytearray(), end
        chunk += line[rest:]
        size = len(chunk)
        if size >= _LARGEST or (size >= _SMALLEST and zlib.crc32(line[rest:]) % _USUAL < len(line) - rest):
            yield from _pieces(chunk)
            chunk = bytearray()
    yield from _pieces(chunk)


def _lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished: list[bytes] = []
    for block in blocks:
        for line in io.BytesIO(block):
            unfinished.append(line)
            if line.endswith(b"\n"):
                yield b"".join(unfinished)
                unfinished.clear()
    yield b"".join(unfinished)


def _long_values(line: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    for between in _BETWEEN_VALUES.finditer(line):
        if between.start() - start >= _LONG_VALUE:
            yield start, between.start()
        start = between.end()


def _pieces(data: bytearray | memoryview) -> Iterator[bytes]:
    return (bytes(data[start : start + _LARGEST]) for start in range(0, len(data), _LARGEST))

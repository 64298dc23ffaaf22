"""JSON Lines in memory: a fraction of what a list of objects takes."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from typing import Final, NamedTuple

import msgspec
import pyarrow as pa

_BLOCK = 64 << 10
"""Small, since a line is read by unpacking its block."""
_PLAIN_BYTES = 8 << 20
_UNPACKED_BLOCKS = 16
_CODEC: Final = "lz4_raw"
_encode = msgspec.json.Encoder().encode_into


class _Packed(NamedTuple):
    data: bytes
    size: int


class Lines:
    """Past the first few MiB they are compressed, which all but drops a few-shot header that every task repeats.

    Once it is filled, any thread may read it.
    """

    def __init__(self) -> None:
        self._blocks: list[bytes | _Packed] = []
        self._open = bytearray()
        self._firsts = [0]
        """The first line of each block, the open one included."""
        self._ends = array("q")
        """Of each line, within its block."""
        self._size = 0
        self._unpacked: dict[int, bytes] = {}

    def append(self, value: object) -> None:
        _encode(value, block := self._open, -1)
        block.append(10)
        if len(block) >= 2 * _BLOCK and len(self._ends) > self._firsts[-1]:
            self._close(self._ends[-1])  # Or each of the lines before it would cost as much to read.
        self._ends.append(size := len(self._open))
        if size >= _BLOCK:
            self._close(size)

    def __getitem__(self, index: int) -> bytes:
        number = bisect_right(self._firsts, index) - 1
        if (block := self._unpacked.get(number)) is None:
            if len(self._unpacked) >= _UNPACKED_BLOCKS:
                self._unpacked = {}
            block = self._unpacked[number] = self._block(number)
        start = self._ends[index - 1] if index > self._firsts[number] else 0
        return block[start : self._ends[index] - 1]

    def blocks(self) -> Iterator[bytes]:
        """All of it, in pieces of whole lines."""
        return map(self._block, range(len(self._firsts)))

    def _close(self, size: int) -> None:
        block, self._open = self._open, self._open[size:]
        del block[size:]
        self._size += size
        plain = self._size <= _PLAIN_BYTES
        self._blocks.append(bytes(block) if plain else _Packed(pa.compress(block, _CODEC, asbytes=True), size))
        self._firsts.append(len(self._ends))

    def _block(self, number: int) -> bytes:
        block = self._blocks[number] if number < len(self._blocks) else bytes(self._open)
        return block if isinstance(block, bytes) else pa.decompress(*block, codec=_CODEC, asbytes=True)

"""Keeps a list of values in memory as JSON Lines, which takes a fraction of the space of Python objects."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from typing import Final, NamedTuple

import msgspec
import pyarrow as pa

_BLOCK = 64 << 10
"""The size of a block in bytes. It is small because reading one line unpacks its whole block."""
_PLAIN_BYTES = 8 << 20
_UNPACKED_BLOCKS = 16
_CODEC: Final = "lz4_raw"
_encode = msgspec.json.Encoder().encode_into


class _Compressed(NamedTuple):
    data: bytes
    size: int


class Lines:
    """An append-only list of JSON values, each read back as bytes.

    Past the first few MiB the blocks are compressed, so a few-shot header that every task repeats takes almost no
    space. Once it is filled, any thread may read it.
    """

    def __init__(self) -> None:
        self._blocks: list[bytes | _Compressed] = []
        self._open_block = bytearray()
        self._first_lines = [0]
        """The number of each block's first line, the open block included."""
        self._line_ends = array("q")
        """The offset at which each line ends, within its block."""
        self._size = 0
        self._unpacked: dict[int, bytes] = {}

    def __len__(self) -> int:
        return len(self._line_ends)

    def append(self, value: object) -> None:
        _encode(value, block := self._open_block, -1)
        block.append(10)
        if len(block) >= 2 * _BLOCK and len(self._line_ends) > self._first_lines[-1]:
            # A very long line gets its own block, so that reading the lines before it doesn't unpack it too.
            self._close_block(self._line_ends[-1])
        self._line_ends.append(size := len(self._open_block))
        if size >= _BLOCK:
            self._close_block(size)

    def __getitem__(self, index: int) -> bytes:
        number = bisect_right(self._first_lines, index) - 1
        if (block := self._unpacked.get(number)) is None:
            if len(self._unpacked) >= _UNPACKED_BLOCKS:
                self._unpacked = {}
            block = self._unpacked[number] = self._block(number)
        start = self._line_ends[index - 1] if index > self._first_lines[number] else 0
        return block[start : self._line_ends[index] - 1]

    def blocks(self) -> Iterator[bytes]:
        """All the lines in order, in chunks that each hold whole lines."""
        return map(self._block, range(len(self._first_lines)))

    def _close_block(self, size: int) -> None:
        """Store the first `size` bytes of the open block. The rest starts the next one."""
        block, self._open_block = self._open_block, self._open_block[size:]
        del block[size:]
        self._size += size
        plain = self._size <= _PLAIN_BYTES
        self._blocks.append(bytes(block) if plain else _Compressed(pa.compress(block, _CODEC, asbytes=True), size))
        self._first_lines.append(len(self._line_ends))

    def _block(self, number: int) -> bytes:
        block = self._blocks[number] if number < len(self._blocks) else bytes(self._open_block)
        return block if isinstance(block, bytes) else pa.decompress(*block, codec=_CODEC, asbytes=True)

"""Keeps a list of values as JSON Lines, which takes a fraction of the space of Python objects.

All the lists of a process share one allowance of memory. Beyond it they go to temporary files that have no name, so
nothing is left behind however the process ends.
"""

import os
import tempfile
import threading
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Final, NamedTuple

import msgspec
import pyarrow as pa

from owed_loaders.errors import no_temporary_space

_BLOCK = 64 << 10
"""The size of a block in bytes. It is small because reading one line unpacks its whole block."""
_PLAIN_BYTES = 8 << 20
_MEMORY_BYTES = 64 << 20
_FILE_BYTES = 256 << 20
"""A file's space is freed once no list has a block in it, so a process that lives long must start a new one."""
_UNPACKED_BLOCKS = 128
_CODEC: Final = "lz4_raw"
_encode = msgspec.json.Encoder().encode_into


class _SpillFile:
    """A temporary file that blocks are appended to. It is closed when the last of them is gone."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="owed-tasks-", buffering=0)  # noqa: SIM115
        self.size, self.process = 0, os.getpid()
        weakref.finalize(self, self.file.close).atexit = False


class _OnDisk(NamedTuple):
    spill: _SpillFile
    start: int
    size: int


class _Space:
    """The memory that this process's lists hold, and the file that takes what they can't."""

    def __init__(self) -> None:
        self.in_memory = 0
        self._latest: weakref.ref[_SpillFile] | None = None
        self._lock = threading.Lock()

    def write(self, data: bytes) -> _OnDisk:
        try:
            with self._lock:
                spill = self._latest() if self._latest else None
                # A forked process shares its parent's file, and would overwrite what the parent adds.
                if spill is None or spill.size >= _FILE_BYTES or spill.process != os.getpid():
                    self._latest = weakref.ref(spill := _SpillFile())
                place, written = _OnDisk(spill, spill.size, len(data)), 0
                spill.size += len(data)
            while written < len(data):
                written += os.pwrite(spill.file.fileno(), data[written:], place.start + written)
        except OSError as error:
            raise no_temporary_space("the tasks that don't fit in memory", error) from None
        return place


_space = _Space()


@dataclass(frozen=True, eq=False, slots=True)
class _Compressed:
    data: bytes | _OnDisk
    size: int

    def unpack(self) -> bytes:
        if isinstance(data := self.data, _OnDisk):
            data = os.pread(data.spill.file.fileno(), data.size, data.start)
        return pa.decompress(data, self.size, codec=_CODEC, asbytes=True)


_unpack_cached = lru_cache(_UNPACKED_BLOCKS)(_Compressed.unpack)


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
        self._in_memory = [0]
        """How much of the process's allowance it holds."""
        weakref.finalize(self, _release, self._in_memory, self._blocks).atexit = False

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
        start = self._line_ends[index - 1] if index > self._first_lines[number] else 0
        end = self._line_ends[index] - 1
        if number == len(self._blocks):
            return bytes(self._open_block[start:end])
        if isinstance(block := self._blocks[number], _Compressed):
            block = _unpack_cached(block) if block.size < 2 * _BLOCK else block.unpack()
        return block[start:end]

    def size_of(self, index: int) -> int:
        """The length of a line, without reading it."""
        is_first = index == self._first_lines[bisect_right(self._first_lines, index) - 1]
        return self._line_ends[index] - 1 - (0 if is_first else self._line_ends[index - 1])

    def blocks(self) -> Iterator[bytes]:
        """All the lines in order, in blocks that each hold whole lines."""
        for block in self._blocks:
            yield block if isinstance(block, bytes) else block.unpack()
        yield bytes(self._open_block)

    def _close_block(self, size: int) -> None:
        """Store the first `size` bytes of the open block. The rest starts the next one."""
        block, self._open_block = self._open_block, self._open_block[size:]
        del block[size:]
        self._size += size
        if self._size <= _PLAIN_BYTES and self._reserve(size):
            self._blocks.append(bytes(block))
        else:
            data = pa.compress(block, _CODEC, asbytes=True)
            self._blocks.append(_Compressed(data if self._reserve(len(data)) else _space.write(data), size))
        self._first_lines.append(len(self._line_ends))

    def _reserve(self, size: int) -> bool:
        """Take this many bytes of the allowance, if they are left."""
        if fits := _space.in_memory + size <= _MEMORY_BYTES:
            _space.in_memory += size
            self._in_memory[0] += size
        return fits


def _release(in_memory: list[int], blocks: list[bytes | _Compressed]) -> None:
    _space.in_memory -= in_memory[0]
    if any(isinstance(block, _Compressed) for block in blocks):
        _unpack_cached.cache_clear()  # The cache would keep the blocks' files open.

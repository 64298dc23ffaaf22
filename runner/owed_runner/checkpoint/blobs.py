"""Stores the files of bundles by content, and reads them back without holding a large one in memory.

A file is the blob blobs/DIGEST.gz, or else blobs/DIGEST.parts.gz lists the ranges of other blobs that make it up. A
large file is cut into chunks, and only those that no blob has yet are stored, a few MiB to a blob. A file's digest is
that of its bytes either way, so a bundle's digest doesn't depend on what the store held before.
"""

import contextlib
import gzip
import hashlib
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.store import Store
from owed_runner.checkpoint.chunking import chunks_of
from owed_runner.checkpoint.run import LARGE_RUNS, require_format

_FOLDER, _WHOLE, _PARTS = "blobs", ".gz", ".parts.gz"
_GZIP = 16 + zlib.MAX_WBITS
_SMALL_FILE = 4 << 20
"""A file of up to this many bytes is always stored whole, so that every release can read it."""
_BLOB_BYTES = 8 << 20
_BLOBS_IN_FLIGHT = 3
_DOWNLOAD_BYTES, _BLOCK_BYTES = 8 << 20, 1 << 20

BlockReader: TypeAlias = Callable[[], Iterable[bytes]]
"""Gives a file's bytes in blocks, from the start each time that it is called."""
_Chunks: TypeAlias = list[tuple[str, int]]
"""The digest and size of each of a blob's chunks, in order."""


class Content(NamedTuple):
    """The bytes of one file."""

    digest: str
    size: int
    read: BlockReader

    @classmethod
    def of(cls, read: BlockReader) -> Self:
        total, size = hashlib.sha256(), 0
        for block in read():
            total.update(block)
            size += len(block)
        return cls(total.hexdigest()[:32], size, read)


class _Range(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Some of a blob's bytes, counted once it is decompressed."""

    blob: str
    start: int
    size: int


class _Parts(msgspec.Struct, frozen=True):
    """The contents of blobs/DIGEST.parts.gz."""

    ranges: list[_Range]
    chunks: dict[str, _Chunks]
    """The chunks of each blob that no earlier list describes. A later file looks here for chunks to share."""


def damaged(store: Store, name: str) -> InputError:
    return InputError(
        f"{store.location}/{name} is missing or damaged, so the bundle can't be used. "
        "Delete it if it is there, and run the sweep file, which stores it again. No answer is lost."
    )


def digest_of(blocks: Iterable[bytes]) -> str:
    return Content.of(lambda: blocks).digest


class Blobs:
    """A run's blobs, as they are listed when this is made."""

    def __init__(self, store: Store) -> None:
        self.store, self._sizes = store, store.sizes(_FOLDER)

    def save(self, contents: Iterable[Content], replaced: Callable[[], Iterable[str]]) -> None:
        """Store the files that are not there yet. `replaced` gives the digests of their possible earlier versions."""
        missing = [each for each in contents if not self._holds(each.digest)]
        with ThreadPoolExecutor(8) as threads:
            small = (each for each in missing if each.size <= _SMALL_FILE)
            list(threads.map(lambda each: self.put(each.digest, each.read()), small))
            if large := [each for each in missing if each.size > _SMALL_FILE]:
                names = (name.removeprefix(f"{_FOLDER}/") for name in self._sizes if name.endswith(_PARTS))
                lists = threads.map(self._parts, [name.removesuffix(_PARTS) for name in names])
                packer = _Packer(self, filter(None, lists), replaced(), threads)
                for each in large:
                    packer.save(each)

    def download(self, digest: str, path: Path) -> None:
        """Write a file's bytes to `path`. Each blob is read once, however the file orders its chunks."""
        with open(path, "wb") as file:
            if self.has_blob(digest) or _name(digest, _PARTS) not in self._sizes:
                file.writelines(self.read(digest))
                return
        parts, size = self._parts(digest), 0
        by_blob: dict[str, list[tuple[_Range, int]]] = {}
        for each in parts.ranges if parts else ():
            by_blob.setdefault(each.blob, []).append((each, size))
            size += each.size
        with ThreadPoolExecutor(_BLOBS_IN_FLIGHT) as threads:
            list(threads.map(lambda blob: _copy_ranges(self.read(blob), by_blob[blob], path), by_blob))
        with open(path, "rb") as written:
            if hashlib.file_digest(written, "sha256").hexdigest()[:32] != digest:
                raise damaged(self.store, _name(digest, _PARTS))

    def has_blob(self, digest: str) -> bool:
        return _name(digest) in self._sizes

    def read(self, digest: str) -> Iterator[bytes]:
        """A blob's bytes in blocks. If they are not what was stored, it raises InputError at the end."""
        name, decompressor, total = _name(digest), zlib.decompressobj(_GZIP), hashlib.sha256()
        with contextlib.suppress(zlib.error):
            for start in range(0, self._sizes.get(name, 0), _DOWNLOAD_BYTES):
                data = self.store.get_range(name, start, min(_DOWNLOAD_BYTES, self._sizes[name] - start)) or b""
                while block := decompressor.decompress(data, _BLOCK_BYTES):
                    total.update(block)
                    yield block
                    data = decompressor.unconsumed_tail
        if not decompressor.eof or total.hexdigest()[:32] != digest:
            raise damaged(self.store, name)

    def put(self, digest: str, blocks: Iterable[bytes]) -> None:
        if not self.has_blob(digest):
            compressor = zlib.compressobj(1, wbits=_GZIP)
            data = b"".join([*map(compressor.compress, blocks), compressor.flush()])
            self.store.put(_name(digest), data)
            self._sizes[_name(digest)] = len(data)

    def is_complete(self, parts: _Parts) -> bool:
        return all(self.has_blob(each.blob) for each in parts.ranges)

    def _holds(self, digest: str) -> bool:
        return self.has_blob(digest) or ((parts := self._parts(digest)) is not None and self.is_complete(parts))

    def _parts(self, digest: str) -> _Parts | None:
        """A file's list of parts, or None if it has none that can be read."""
        if (name := _name(digest, _PARTS)) in self._sizes:
            with contextlib.suppress(OSError, EOFError, zlib.error, msgspec.DecodeError, UnicodeError):
                return msgspec.json.decode(gzip.decompress(self.store.get(name) or b""), type=_Parts)
        return None


class _Packer:
    """Stores large files as ranges of blobs, and packs the chunks that are new into further blobs."""

    def __init__(
        self, blobs: Blobs, lists: Iterable[_Parts], replaced: Iterable[str], threads: ThreadPoolExecutor
    ) -> None:
        self._blobs, self._threads = blobs, threads
        self._uploads: deque[Future[None]] = deque()
        self._places: dict[str, _Range] = {}
        """Where each stored chunk is, by its digest."""
        self._unlisted: dict[str, _Chunks] = {}
        """The blobs whose chunks the next list that uses them must describe."""
        listed = set()
        for parts in lists:
            for blob in filter(blobs.has_blob, parts.chunks):
                self._note(blob, parts.chunks[blob])
                listed.add(blob)
                if not blobs.is_complete(parts):  # That list is about to be replaced.
                    self._unlisted[blob] = parts.chunks[blob]
        for blob in sorted(set(filter(blobs.has_blob, replaced)) - listed):
            # A file that was stored whole is cut only now, and its blob serves as it is.
            with contextlib.suppress(InputError):
                self._unlisted[blob] = [(digest_of([each]), len(each)) for each in chunks_of(blobs.read(blob))]
                self._note(blob, self._unlisted[blob])

    def save(self, content: Content) -> None:
        """Store a large file. If it shares no chunk and fits in one blob, it needs no list and no newer format."""
        order, new, size = list[str](), dict[str, bytes](), 0
        for chunk in chunks_of(content.read()):
            order.append(digest := digest_of([chunk]))
            if digest in self._places or digest in new:
                continue
            if new and size + len(chunk) > _BLOB_BYTES:
                self._pack(new)
                new, size = {}, 0
            new[digest] = chunk
            size += len(chunk)
        if new:
            self._pack(new)
        while self._uploads:
            self._uploads.popleft().result()
        if not self._blobs.has_blob(content.digest):
            ranges = _joined(map(self._places.__getitem__, order))
            chunks = {each.blob: self._unlisted.pop(each.blob) for each in ranges if each.blob in self._unlisted}
            require_format(self._blobs.store, LARGE_RUNS)
            data = gzip.compress(msgspec.json.encode(_Parts(ranges, chunks)), 6, mtime=0)
            self._blobs.store.put(_name(content.digest, _PARTS), data)

    def _pack(self, chunks: dict[str, bytes]) -> None:
        blob = digest_of(chunks.values())
        self._unlisted[blob] = [(digest, len(chunk)) for digest, chunk in chunks.items()]
        self._note(blob, self._unlisted[blob])
        if len(self._uploads) >= _BLOBS_IN_FLIGHT:
            self._uploads.popleft().result()
        self._uploads.append(self._threads.submit(self._blobs.put, blob, chunks.values()))

    def _note(self, blob: str, chunks: _Chunks) -> None:
        start = 0
        for digest, size in chunks:
            self._places.setdefault(digest, _Range(blob, start, size))
            start += size


def _joined(ranges: Iterable[_Range]) -> list[_Range]:
    """The same bytes, with adjacent ranges of a blob merged."""
    joined: list[_Range] = []
    for each in ranges:
        if joined and (last := joined[-1]).blob == each.blob and last.start + last.size == each.start:
            joined[-1] = _Range(last.blob, last.start, last.size + each.size)
        else:
            joined.append(each)
    return joined


def _copy_ranges(blocks: Iterable[bytes], wanted: Sequence[tuple[_Range, int]], path: Path) -> None:
    """As a blob's blocks go by, write each wanted range at its offset in the file."""
    ahead = deque(sorted(wanted, key=lambda pair: pair[0].start))
    begun: list[tuple[_Range, int]] = []
    end = 0
    with open(path, "r+b") as file:
        for block in blocks:
            start, end = end, end + len(block)
            while ahead and ahead[0][0].start < end:
                begun.append(ahead.popleft())
            for each, offset in begun:
                first = max(start, each.start)
                file.seek(offset + first - each.start)
                file.write(memoryview(block)[first - start : each.start + each.size - start])
            begun = [(each, offset) for each, offset in begun if each.start + each.size > end]


def _name(digest: str, suffix: str = _WHOLE) -> str:
    return f"{_FOLDER}/{digest}{suffix}"

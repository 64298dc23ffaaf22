"""Stores and unpacks bundles. A bundle is a copy of a sweep with its tasks and plug-ins, from which a run can resume.

Its manifest, bundles/DIGEST.json, lists the files. Each file is stored once, by content, as blobs/DIGEST.gz.
"""

import gzip
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.store import Store
from owed_runner.plugins.files import File, lay_out

_MANIFESTS, _BLOBS = "bundles", "blobs"
_GZIP = 16 + zlib.MAX_WBITS

ChunkReader: TypeAlias = Callable[[], Iterable[bytes]]
"""Gives a file's bytes in chunks, from the start each time that it is called."""


class _Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    blob: str
    executable: bool = False


class _Manifest(msgspec.Struct, frozen=True):
    """The path of the sweep file, and every file by path."""

    sweep: str
    files: dict[str, _Entry]


class Bundle:
    """A bundle that is ready to be saved. Its `digest` is known before anything is stored."""

    def __init__(self, sweep: File, files: Sequence[File], tasks: Mapping[str, ChunkReader]) -> None:
        """`tasks` holds further files by path. They are read in chunks, since they may be too large to hold whole."""
        self._blobs: dict[str, ChunkReader] = {}
        entries = {file.path: self._add(_one_chunk(file.data), file.executable) for file in (sweep, *files)}
        entries |= {path: self._add(content) for path, content in tasks.items()}
        self._manifest = msgspec.json.format(msgspec.json.encode(_Manifest(sweep.path, entries), order="sorted"))
        self.digest = _hash([self._manifest])

    def save(self, store: Store) -> None:
        """Store the files that are not there yet, and then the manifest."""
        missing = self._blobs.keys() - store.sizes(_BLOBS).keys()
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda name: store.put(name, _compressed(self._blobs[name]())), missing))
        # The manifest goes last, so that a stored manifest always has its files.
        store.put(_manifest_name(self.digest), self._manifest)

    def _add(self, content: ChunkReader, executable: bool = False) -> _Entry:
        blob = _hash(content())
        self._blobs[_blob_name(blob)] = content
        return _Entry(blob, executable)


def is_stored(store: Store, digest: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", digest)) and store.get(_manifest_name(digest)) is not None


def unpack(store: Store, digest: str, root: Path) -> Path:
    """Write the bundle's files under `root`, and return the path of its sweep file."""
    name = _manifest_name(digest)
    manifest = msgspec.json.decode(_checked(store, name, digest, store.get(name)), type=_Manifest)

    def fetch(path: str) -> File:
        entry = manifest.files[path]
        name = _blob_name(entry.blob)
        return File(path, _checked(store, name, entry.blob, _decompressed(store.get(name))), entry.executable)

    with ThreadPoolExecutor(8) as threads:
        return lay_out(threads.map(fetch, manifest.files), root) / manifest.sweep


def _checked(store: Store, name: str, digest: str, data: bytes | None) -> bytes:
    if data is None or _hash([data]) != digest:
        raise InputError(
            f"{store.location}/{name} is missing or damaged, so the bundle can't be used. "
            "Delete it if it is there, and run the sweep file, which stores it again. No answer is lost."
        )
    return data


def _one_chunk(data: bytes) -> ChunkReader:
    return lambda: [data]


def _compressed(chunks: Iterable[bytes]) -> bytes:
    compressor = zlib.compressobj(1, wbits=_GZIP)
    return b"".join([*map(compressor.compress, chunks), compressor.flush()])


def _decompressed(data: bytes | None) -> bytes | None:
    try:
        return None if data is None else gzip.decompress(data)
    except (OSError, EOFError, zlib.error):
        return None


def _manifest_name(digest: str) -> str:
    return f"{_MANIFESTS}/{digest}.json"


def _blob_name(digest: str) -> str:
    return f"{_BLOBS}/{digest}.gz"


def _hash(chunks: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for chunk in chunks:
        total.update(chunk)
    return total.hexdigest()[:32]

"""Stores and unpacks bundles. A bundle is a copy of a sweep with its tasks and plug-ins, from which a run can resume.

Its manifest, bundles/DIGEST.json, lists the files. blobs.py stores each of them once, by content.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from owed_loaders.errors import InputError, no_temporary_space
from owed_loaders.store import Store
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.checkpoint.blobs import Blobs, BlockReader, Content, damaged, digest_of
from owed_runner.plugins.files import File, lay_out

_MANIFESTS = "bundles"


class _Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    blob: str
    """The digest of the file's bytes."""
    executable: bool = False


class _Manifest(msgspec.Struct, frozen=True):
    """The path of the sweep file, and every file by path."""

    sweep: str
    files: dict[str, _Entry]


class Bundle:
    """A bundle that is ready to be saved. Its `digest` is known before anything is stored."""

    def __init__(self, sweep: File, files: Sequence[File], tasks: Mapping[str, BlockReader]) -> None:
        """`tasks` holds further files by path. They are read in blocks, since they may be too large to hold whole."""
        self._contents: dict[str, Content] = {}
        entries = {file.path: self._add(_one_block(file.data), file.executable) for file in (sweep, *files)}
        entries |= {path: self._add(read) for path, read in tasks.items()}
        self._manifest = msgspec.json.format(msgspec.json.encode(_Manifest(sweep.path, entries), order="sorted"))
        self.digest = digest_of([self._manifest])

    def save(self, store: Store) -> None:
        """Store the files that are not there yet, and then the manifest. The store must be marked as a run."""
        Blobs(store).save(self._contents.values(), lambda: _files_of_latest(store) - self._contents.keys())
        # The manifest goes last, so that a stored manifest always has its files.
        store.put(_manifest_name(self.digest), self._manifest)

    def _add(self, read: BlockReader, executable: bool = False) -> _Entry:
        content = Content.of(read)
        self._contents[content.digest] = content
        return _Entry(content.digest, executable)


def is_stored(store: Store, digest: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", digest)) and store.get(_manifest_name(digest)) is not None


def unpack(store: Store, digest: str, root: Path) -> Path:
    """Write the bundle's files under `root`, a temporary folder, and return the path of its sweep file."""
    manifest, blobs = _read_manifest(store, digest), Blobs(store)
    try:
        folder = lay_out((File(path, b"", entry.executable) for path, entry in manifest.files.items()), root)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda path: blobs.download(manifest.files[path].blob, folder / path), manifest.files))
    except OSError as error:
        raise no_temporary_space(f"the bundle of {store.location}", error) from None
    return folder / manifest.sweep


def _files_of_latest(store: Store) -> set[str]:
    """The digests of the files in the latest attempt's bundle."""
    attempts = Attempts(store)
    attempts.refresh()
    with contextlib.suppress(InputError):  # A damaged manifest only means that less is shared.
        if entry := attempts.latest:
            return {each.blob for each in _read_manifest(store, entry.bundle).files.values()}
    return set()


def _read_manifest(store: Store, digest: str) -> _Manifest:
    data = store.get(_manifest_name(digest))
    if data is None or digest_of([data]) != digest:
        raise damaged(store, _manifest_name(digest))
    return msgspec.json.decode(data, type=_Manifest)


def _one_block(data: bytes) -> BlockReader:
    return lambda: [data]


def _manifest_name(digest: str) -> str:
    return f"{_MANIFESTS}/{digest}.json"

"""A store in a folder on disk."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from owed_loaders.errors import StoreError

_LOCK_TRIES, _LOCK_PAUSE = 200, 0.01


class FolderStore:
    """Keeps each object in a file, which is replaced by a rename. An object's version is its SHA-256."""

    def __init__(self, root: Path) -> None:
        self._location = str(root)
        self._root = root.absolute()

    @property
    def location(self) -> str:
        return self._location

    def sizes(self, folder: str) -> dict[str, int]:
        found = {}
        with self._translate_errors("list", folder), contextlib.suppress(FileNotFoundError):
            for entry in os.scandir(self._root / folder):
                with contextlib.suppress(FileNotFoundError):
                    if entry.is_file() and not entry.name.startswith("."):
                        found[f"{folder}/{entry.name}"] = entry.stat().st_size
        return dict(sorted(found.items()))

    def get(self, name: str) -> bytes | None:
        return self.get_range(name, 0, -1)

    def get_range(self, name: str, start: int, length: int) -> bytes | None:
        with (
            self._translate_errors("read", name),
            contextlib.suppress(FileNotFoundError),
            open(self._root / name, "rb") as file,
        ):
            file.seek(start)
            return file.read(length)
        return None

    def get_versioned(self, name: str) -> tuple[bytes, str] | None:
        data = self.get(name)
        return None if data is None else (data, _version(data))

    def put(self, name: str, data: bytes) -> None:
        with self._translate_errors("write", name), self._draft(name, data) as draft:
            draft.replace(self._root / name)

    def swap(self, name: str, data: bytes, version: str | None) -> str | None:
        with self._translate_errors("write", name), self._draft(name, data) as draft, self._locked():
            current = self.get_versioned(name)
            if (current[1] if current else None) != version:
                return None
            draft.replace(self._root / name)
            return _version(data)

    def delete(self, name: str) -> None:
        with self._translate_errors("delete", name):
            (self._root / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _draft(self, name: str, data: bytes) -> Iterator[Path]:
        """A hidden file beside the object's, with the data safely on disk."""
        draft = (self._root / name).with_name(f".{os.urandom(8).hex()}.draft")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the folder's lock, or go on without it. A swap is then only nearly atomic, which a lease tolerates.

        Some network file systems have no locks, and a process that is paused while it holds one never lets go.
        """
        with open(self._root / ".lock", "ab") as lock:
            with contextlib.suppress(OSError):
                for _ in range(_LOCK_TRIES):
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(_LOCK_PAUSE)
            yield

    @contextlib.contextmanager
    def _translate_errors(self, verb: str, name: str) -> Iterator[None]:
        """Turn an OSError into a StoreError that names the object and the store."""
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"can't {verb} {name} in the store {self.location}: {error.strerror}. "
                "Mend that, or name another folder with `store` or -o."
            ) from error


def _version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

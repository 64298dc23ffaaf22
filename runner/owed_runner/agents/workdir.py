"""A trial's folder: made fresh, compared before and after, and removed."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from owed_runner.models.outcome import Trace
from owed_runner.plugins.api import write_into
from owed_runner.tasks.files import EXECUTABLE

_MOST_NAMES = 10_000
_IGNORED = {"__pycache__", ".DS_Store"}


class Workdir:
    """The folder in which one trial works.

    It is named after the trial's key where it can be. An agent that shows its model the path then makes the same calls
    when it is run again, and those are found in the checkpoint.
    """

    def __init__(self, key: bytes) -> None:
        self.path = Path(tempfile.gettempdir()).resolve() / f"owed-trial-{key[:8].hex()}"
        if (lock := _claim(self.path)) is None:
            self.path = Path(tempfile.mkdtemp(prefix="owed-trial-")).resolve()
            lock = os.open(self.path, os.O_RDONLY)
        self.descriptor = lock
        self._given: Mapping[str, str] = {}
        self._prepared: Mapping[str, str] = {}

    def fill(self, files: Mapping[str, str], uploads: Path) -> None:
        """Write the task's files. `files` gives each one's digest, under which `uploads` holds it."""
        for name, digest in files.items():
            write_into(self.path, name, (uploads / digest).read_bytes(), digest.endswith(EXECUTABLE))
        self._given = self._prepared = files

    def note_setup(self) -> None:
        """Remember the folder as setup left it, to tell its files from the agent's later."""
        self._prepared = {name: digest for name, _ in self._walk() if (digest := self._digest(name))}

    def changes(self, room: int) -> Trace:
        """What has changed in the folder. Up to `room` bytes are kept, the agent's smallest files first."""
        found = dict(self._walk())
        same = {name for name in found.keys() & self._prepared.keys() if self._digest(name) == self._prepared[name]}
        files = self._read(sorted(found.keys() - same, key=lambda name: (found[name].st_size, name)), found, room)
        made = [name for name in sorted(same) if self._prepared[name] != self._given.get(name)]
        prepared = self._read(
            sorted(made, key=lambda name: found[name].st_size), found, room - sum(map(len, files.values()))
        )
        lost = sorted({*(found.keys() - same), *made} - files.keys() - prepared.keys())
        empty = [os.path.relpath(path, self.path) for path, *inside in os.walk(self.path) if not any(inside)]
        return Trace(
            files=dict(sorted(files.items())),
            prepared=prepared,
            executable=sorted(name for name in files | prepared if found[name].st_mode & 0o100),
            deleted=sorted(self._given.keys() - found.keys()),
            left_out=[name.encode(errors="replace").decode() for name in lost[:_MOST_NAMES]],
            folders=sorted(name for name in empty if name != "." and name.isprintable())[:_MOST_NAMES],
        )

    def remove(self) -> None:
        _remove(self.path)
        os.close(self.descriptor)

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        """The folder's files. No link is followed, not even one that has replaced the folder itself."""
        for parent, folders, files in () if self.path.is_symlink() else os.walk(self.path):
            folders[:] = set(folders) - _IGNORED
            for name in {*files, *folders} - _IGNORED:
                with contextlib.suppress(OSError):
                    if not stat.S_ISDIR((status := os.lstat(path := os.path.join(parent, name))).st_mode):
                        yield os.path.relpath(path, self.path), status

    def _digest(self, name: str) -> str | None:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(mode := os.lstat(self.path / name).st_mode):
                with open(self.path / name, "rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()[:32] + EXECUTABLE * bool(mode & 0o100)
        return None

    def _read(self, names: list[str], found: Mapping[str, os.stat_result], room: int) -> dict[str, bytes]:
        files = {}
        for name in names[:_MOST_NAMES]:
            if stat.S_ISREG(found[name].st_mode) and found[name].st_size <= room and name.isprintable():
                with contextlib.suppress(OSError), open(self.path / name, "rb") as file:
                    files[name] = file.read(found[name].st_size)
                    room -= found[name].st_size
        return files


def _claim(path: Path) -> int | None:
    """A locked descriptor of the folder, which is empty. None if it is another user's, or another run's."""
    for _ in range(2):
        try:
            fresh = not os.path.lexists(path)
            if fresh:
                os.mkdir(path, 0o700)
            lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:
            return None
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock).st_uid == os.getuid() and os.path.samestat(os.fstat(lock), os.lstat(path)):
                if fresh:
                    return lock
                _remove(path)  # It is left from a machine that went down.
        os.close(lock)
    return None


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.exists():  # Some of it was made read-only.
            path.chmod(0o700)
            for parent, folders, _ in os.walk(path):
                for folder in (Path(parent, name) for name in folders):
                    if not folder.is_symlink():
                        folder.chmod(0o700)
            shutil.rmtree(path, ignore_errors=True)

"""A trial's folder as a grader sees it: kept as bytes, and written out only if it is asked for."""

import contextlib
import os
import shutil
import weakref
from collections.abc import Collection, Mapping
from pathlib import Path


class TrialFolder:
    def __init__(
        self,
        files: Mapping[str, bytes] = {},
        executable: Collection[str] = (),
        empty: Collection[str] = (),
        at: Path | None = None,
    ):
        """`at` is a folder that already holds them."""
        self.files, self._executable, self._empty, self._path = files, executable, empty, at

    def path(self) -> Path:
        if self._path is None:
            from owed_runner.processes.child import scratch_folder

            self._path = scratch_folder("trial")
            weakref.finalize(self, shutil.rmtree, self._path, ignore_errors=True)
            for name, data in self.files.items():
                write_into(self._path, name, data, name in self._executable)
            for name in self._empty:
                with contextlib.suppress(OSError):  # A hidden file has that name.
                    os.makedirs(self._path / name, exist_ok=True)
        return self._path


def write_into(folder: Path, name: str, data: bytes, executable: bool) -> None:
    path = folder / name
    os.makedirs(path.parent, exist_ok=True)
    path.write_bytes(data)
    if executable:
        path.chmod(0o755)

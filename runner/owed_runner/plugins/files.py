"""The files that an identity covers: reading them once, hashing them, and writing a copy wherever they are used."""

import glob
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import msgspec

from owed_loaders.errors import InputError

LARGEST_FILE = 512 << 20
_IGNORED = {"__pycache__", ".DS_Store", ".git", ".ipynb_checkpoints"}


class File(msgspec.Struct, frozen=True):
    """A file's contents. `path` is relative to the sweep's folder, and starts with `..` if the file is outside it."""

    path: str
    data: bytes
    executable: bool = False

    @property
    def label(self) -> str:
        """The file's name in an identity, which must not show where the sweep's folder is."""
        return f"../{PurePosixPath(self.path).name}" if self.path.startswith("../") else self.path

    @property
    def digest(self) -> str:
        """A hash of the contents. For text, it is the same whichever line ends the file has."""
        return hashlib.sha256(_normalise_line_ends(self.data)).hexdigest()[:32]


def read_file(path: Path, folder: Path) -> File:
    """Read a file, naming it relative to `folder`, which is the sweep's."""
    relative = os.path.relpath(path, folder)
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{relative} is over {LARGEST_FILE >> 20} MiB, which is too large for a bundle.")
        return File(relative, path.read_bytes(), bool(path.stat().st_mode & 0o100))
    except OSError as error:
        raise InputError(f"{relative} can't be read ({error.strerror}). Paths start at {folder}.") from None


def matching(patterns: Iterable[str], folder: Path) -> list[Path]:
    """The files that `depends_on` names. A folder stands for all that is in it."""
    found: set[Path] = set()
    for pattern in map(os.path.expanduser, patterns):
        names = [pattern] if (folder / pattern).exists() else glob.glob(pattern, root_dir=folder, recursive=True)
        files = {file for name in names for file in _files_in(folder / name)}
        if not files:
            raise InputError(f'depends_on has "{pattern}", which matches no file. Paths start at {folder}.')
        found |= files
    return sorted(found)


def _files_in(path: Path) -> Iterable[Path]:
    if path.name in _IGNORED or path.parent.name in _IGNORED:
        return []
    if path.is_dir():
        return [file for child in path.iterdir() for file in _files_in(child)]
    return [Path(os.path.normpath(path))] if path.is_file() else []


def digests(files: Iterable[File]) -> dict[str, str]:
    """Each file's digest by its label. Files outside the sweep's folder can share a label, and then an entry."""
    found: dict[str, list[str]] = {}
    for file in files:
        found.setdefault(file.label, []).append(file.digest)
    return {label: " ".join(sorted(each)) for label, each in found.items()}


def _nesting(files: Iterable[File]) -> PurePosixPath:
    """The subfolder of a copy that stands for the sweep's folder: deep enough that no `..` climbs out of the copy."""
    return PurePosixPath(*["_"] * max((PurePosixPath(file.path).parts.count("..") for file in files), default=0))


def lay_out(files: Iterable[File], root: Path) -> Path:
    """Write the files under `root`, and return the folder that stands for the sweep's."""
    files = list(files)
    folder = root / _nesting(files)
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        path = Path(os.path.normpath(folder / file.path))
        if not path.is_relative_to(os.path.normpath(root)):
            raise InputError(f'"{file.path}" is not a path that a bundle can hold.')
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.data)
        path.chmod(0o755 if file.executable else 0o644)
    return folder


def _normalise_line_ends(data: bytes) -> bytes:
    if b"\r" not in data or b"\0" in data:
        return data
    try:
        data.decode()
    except UnicodeDecodeError:
        return data
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def is_in_an_environment(path: Path, folder: Path) -> bool:
    """Whether a path inside the sweep's folder belongs to a virtual or conda environment there."""
    inside = (folder / parent for parent in path.relative_to(folder).parents[:-1])
    return any((each / "pyvenv.cfg").exists() or (each / "conda-meta").exists() for each in inside)

"""Keeps what lm-eval is slow to build, together with all that it was built from.

An entry lists its inputs, each with a fingerprint that was taken before it was read. The entry is used only while every
fingerprint is the same, so the cache changes how long a plan takes and nothing else.
"""

import contextlib
import glob
import os
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec
import pyarrow as pa

from owed_runner.records import digests

Kind: TypeAlias = Literal["path", "listing", "tree", "pattern", "variable", "dataset"]
UNREACHABLE = "unreachable"
"""The fingerprint of a hub dataset while the hub doesn't answer."""
_HUB_TIMEOUT = 15
_UNUSED_SECONDS = 30 * 86400
_NOT_INPUTS = {"__pycache__", ".git", ".cache"}


class Input(msgspec.Struct, frozen=True, array_like=True):
    """Something that was read, or looked for."""

    kind: Kind
    name: str
    fingerprint: str

    @classmethod
    def of(cls, kind: Kind, name: str) -> "Input":
        return cls(kind, name, _FINGERPRINTS[kind](name))

    @property
    def is_current(self) -> bool:
        """While the hub is out of reach, the last commit that was seen is the latest that can be known."""
        now = Input.of(self.kind, self.name)
        return now == self or (self.kind == "dataset" and now.fingerprint == UNREACHABLE)


class _Entry(msgspec.Struct, frozen=True):
    inputs: list[Input]
    size: int
    compressed: bytes
    digest: bytes


def load(name: object) -> bytes | None:
    """What was saved under this name, unless an input has changed since."""
    path = _path_of(name)
    try:
        entry = msgspec.msgpack.decode(path.read_bytes(), type=_Entry)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None
    if entry.digest != digests.of_bytes(entry.compressed) or not all(each.is_current for each in entry.inputs):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return pa.Codec("zstd").decompress(entry.compressed, entry.size).to_pybytes()


def save(name: object, inputs: Iterable[Input], data: bytes) -> None:
    """Save it, and delete the entries that have not been used for a month. A cache that can't be written is skipped."""
    path, compressed = _path_of(name), pa.Codec("zstd").compress(data).to_pybytes()
    with contextlib.suppress(OSError, UnicodeError):
        entry = msgspec.msgpack.encode(_Entry(list(inputs), len(data), compressed, digests.of_bytes(compressed)))
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(entry)
        os.replace(file.name, path)
        for other in path.parent.iterdir():
            if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                other.unlink()


def folder() -> Path:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "owed")
    return Path(os.environ.get("OWED_CACHE_DIR") or usual, "lm-eval").absolute()


def _path_of(name: object) -> Path:
    """The name also covers which Python builds the entry, and owed's own code for that."""
    own = Path(__file__).parent
    identity = [name, sys.executable, os.environ.get("PYTHONPATH"), _of_tree(str(own))]
    return folder() / digests.of_bytes(repr(identity).encode()).hex()


def _of_path(path: str) -> str:
    """No program can set a file's time of change, so this also notices a copy that keeps its size and its date."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return "absent"
    if stat.S_ISDIR(found.st_mode):
        return "folder"
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _of_listing(path: str) -> str:
    try:
        return _digest(name for name in os.listdir(path) if name not in _NOT_INPUTS)
    except OSError:
        return "absent"


def _of_tree(root: str) -> str:
    paths = []
    for parent, folders, files in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if name not in _NOT_INPUTS]
        paths += [f"{parent}/{name}" for name in files]
    return _of_paths(paths)


def _of_pattern(pattern: str) -> str:
    return _of_paths([pattern, *glob.glob(pattern, recursive=True)])


def _of_paths(paths: Iterable[str]) -> str:
    return _digest(f"{path} {_of_path(path)}" for path in paths)


def _of_variable(name: str) -> str:
    return _digest([os.environ[name]]) if name in os.environ else "unset"


def _of_dataset(name: str) -> str:
    """The commit that `ID@REVISION` stands for on the hub."""
    from huggingface_hub import HfApi

    dataset, _, revision = name.partition("@")
    try:
        return str(HfApi().dataset_info(dataset, revision=revision, timeout=_HUB_TIMEOUT).sha)
    except Exception:  # The library and its HTTP client each have errors of their own.
        return UNREACHABLE


def _digest(texts: Iterable[str]) -> str:
    return digests.of_bytes(os.fsencode("\0".join(sorted(texts)))).hex()


_FINGERPRINTS: dict[Kind, Callable[[str], str]] = {
    "path": _of_path,
    "listing": _of_listing,
    "tree": _of_tree,
    "pattern": _of_pattern,
    "variable": _of_variable,
    "dataset": _of_dataset,
}

"""Writes the files that a user asks for, atomically, and turns a failure to write into an `InputError`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from owed_loaders.errors import InputError
from owed_loaders.urls import is_url


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` complete or not at all.

    It is written under a temporary name in the same folder, and then renamed. A symbolic link is followed, and a pipe
    or a device is written directly.
    """
    with writing(path):
        if path.exists() and not path.is_file():
            with open(path, "wb") as file:
                yield file
            return
        real = Path(os.path.realpath(path))
        real.parent.mkdir(parents=True, exist_ok=True)
        draft = real.with_name(f".{os.urandom(8).hex()}.draft")
        try:
            with open(draft, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if real.exists():
                draft.chmod(real.stat().st_mode)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report an `OSError` from the block as an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} can't be written ({error.strerror}). Choose another place.") from None


def check_writable(path: Path) -> None:
    """Raise now if `path` can't be written, so that this isn't found out only after long or costly work."""
    with writing(path):
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        if nearest.is_dir() == (nearest is path):
            what = "it is a folder" if nearest is path else f"{nearest} is not a folder"
            raise InputError(f"{path} can't be written ({what}). Choose another place.")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"{path} can't be written (Permission denied). Choose another place.")


def local_path(name: str | os.PathLike[str], flag: str) -> Path:
    """The path that was given for `flag`. A URL or an empty name is refused."""
    text = os.fspath(name)
    if not text or is_url(text):
        raise InputError(f'{flag} takes the path of a file on this machine, and "{text}" is not one.')
    return Path(text)

"""Reads a source on disk: a file, a folder or a glob."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from owed_loaders.errors import InputError, listing, short_reason, suggest
from owed_loaders.formats.detect import read_file
from owed_loaders.locations import saved_dataset
from owed_loaders.locations.dataset_folder import DatasetFolder, is_dataset_folder
from owed_loaders.locations.file_selection import choose_files, is_glob
from owed_loaders.rows import Located
from owed_loaders.spec import Findings, Source


def read(source: Source, folder: Path, findings: Findings) -> Iterator[Located]:
    name = source.location
    path = folder / os.path.expanduser(name)
    try:
        if path.is_dir() and saved_dataset.is_saved_dataset(os.listdir(path)):
            yield from saved_dataset.read(path, source)
            return
        if is_dataset_folder(path, source):
            yield from DatasetFolder(path, source, findings).open(source.one_subset)()
            return
        if source.subset is not None and path.is_dir():
            raise no_subsets(name)
        if source.format == "hf":
            raise InputError(f"{name} is not a folder that `save_to_disk` wrote. Correct the path or `format`.")
        for each, name in _files(path, source, folder, findings):
            with each.open("rb") as stream:
                empty = True
                for task in read_file(stream, name, source, findings):
                    empty = False
                    yield task
            if empty and each != path:
                findings.note(f"{name} holds no tasks.")
    except OSError as error:
        raise unreadable(name, folder, short_reason(error), path) from None


def unreadable(name: str, folder: Path, reason: str, path: Path) -> InputError:
    return InputError(f"{name} can't be read ({reason}). Paths start at {folder}.{_hint(path)}")


def no_subsets(name: str) -> InputError:
    return InputError(
        f"{name} has no subsets, so `subset` doesn't apply. Remove `subset`, or name a dataset on the hub, or a folder "
        "on disk whose README.md lists `configs`."
    )


def _files(path: Path, source: Source, folder: Path, findings: Findings) -> list[tuple[Path, str]]:
    """The files to read, each with the name that messages give it."""
    if path.is_dir():
        base, shown = path, Path(source.location)
        entries = sorted(os.listdir(path))
        names = [name for name in entries if not (path / name).is_dir()]
        if inner := [name for name in entries if (path / name).is_dir() and not name.startswith((".", "__"))]:
            findings.note(f"{source.location}: skipped the folders {listing(inner, 5)}; a glob with ** reads them.")
    elif os.path.lexists(path) or not is_glob(source.location):
        return [(path, source.location)]
    else:
        # The part that exists is taken literally, so a folder called "runs [old]" is not read as a pattern.
        base = next(parent for parent in path.parents if parent.is_dir())
        pattern = path.relative_to(base)
        shown = Path(*Path(source.location).parts[: -len(pattern.parts)])
        matches = glob.glob(str(pattern), root_dir=base, recursive=True)
        names = [name for name in matches if not (base / name).is_dir()]
        if not names:
            raise InputError(f"{source.location} matches no file. Paths start at {folder}.")
    return [(base / name, str(shown / name)) for name in choose_files(names, source, findings)]


def _hint(path: Path) -> str:
    """A suggestion to add to the error for a path that doesn't exist."""
    try:
        return "" if os.path.lexists(path) else _nearest(path)
    except OSError:
        return ""


def _nearest(path: Path) -> str:
    if not path.parent.is_dir():
        return "" if path.suffix else " A dataset on the Hugging Face hub is named hf:org/name."
    offer = suggest(path.name, sorted(os.listdir(path.parent)))
    return f" {offer}" if offer.startswith("Did") else ""

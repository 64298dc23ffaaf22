"""Sources on disk: a file, a folder or a glob."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from owed_loaders import file
from owed_loaders.errors import InputError, listing, suggest
from owed_loaders.places import choosing, saved_dataset
from owed_loaders.rows import Located
from owed_loaders.source import Findings, Source, cause


def read(source: Source, folder: Path, findings: Findings) -> Iterator[Located]:
    name = source.location
    path = folder / os.path.expanduser(name)
    try:
        if path.is_dir() and saved_dataset.is_one(os.listdir(path)):
            yield from saved_dataset.read(path, source)
            return
        if source.format == "hf":
            raise InputError(f"{name} is not a folder that `save_to_disk` wrote. Correct the path or `format`.")
        for each, name in _files(path, source, folder, findings):
            with each.open("rb") as stream:
                empty = True
                for task in file.read(stream, name, source, findings):
                    empty = False
                    yield task
            if empty and each != path:
                findings.note(f"{name} holds no tasks.")
    except OSError as error:
        raise InputError(f"{name} can't be read ({cause(error)}). Paths start at {folder}.{_hint(path)}") from None


def _files(path: Path, source: Source, folder: Path, findings: Findings) -> list[tuple[Path, str]]:
    """Each file to read, with its name for messages."""
    if path.is_dir():
        base, shown = path, Path(source.location)
        entries = sorted(os.listdir(path))
        names = [name for name in entries if not (path / name).is_dir()]
        if inner := [name for name in entries if (path / name).is_dir() and not name.startswith((".", "__"))]:
            findings.note(f"{source.location}: skipped the folders {listing(inner, 5)}; a glob with ** reads them.")
    elif os.path.lexists(path) or not choosing.is_glob(source.location):
        return [(path, source.location)]
    else:
        # The part that exists is taken as written, so a folder called "runs [old]" is no pattern.
        base = next(parent for parent in path.parents if parent.is_dir())
        pattern = path.relative_to(base)
        shown = Path(*Path(source.location).parts[: -len(pattern.parts)])
        matches = glob.glob(str(pattern), root_dir=base, recursive=True)
        names = [name for name in matches if not (base / name).is_dir()]
        if not names:
            raise InputError(f"{source.location} matches no file. Paths start at {folder}.")
    return [(base / name, str(shown / name)) for name in choosing.choose(names, source, findings)]


def _hint(path: Path) -> str:
    try:
        return "" if os.path.lexists(path) else _nearest(path)
    except OSError:
        return ""


def _nearest(path: Path) -> str:
    if not path.parent.is_dir():
        return "" if path.suffix else " A dataset on the Hugging Face hub is named hf:org/name."
    offer = suggest(path.name, sorted(os.listdir(path.parent)))
    return f" {offer}" if offer.startswith("Did") else ""

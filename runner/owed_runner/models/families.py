"""A glob in `model` makes a family: one model for each checkpoint that it matches."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from owed_loaders.errors import InputError
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_WILDCARD = re.compile(r"[*?[]")


def is_family(section: ModelSection, folder: Path) -> bool:
    wild = bool(section.engine and _WILDCARD.search(section.model))
    return wild and not os.path.exists(folder / os.path.expanduser(section.model))


def members(
    section: ModelSection, folder: Path, carried: Sequence[PinSection], recorded: Sequence[PinSection]
) -> dict[str, str]:
    """Each member's path by its label, oldest first.

    A bundle has the members that it was made with. Where the glob matches nothing, as on a machine that doesn't see
    the checkpoints, they are those of earlier attempts.
    """
    pattern = section.model
    paths = [pin.model for pin in carried if pin.family == pattern] or _on_disk(section, folder)
    paths = paths or [pin.model for pin in recorded if pin.family == pattern]
    if not paths:
        ready = f" that holds {section.ready_file}" if section.ready_file else ""
        raise InputError(f'model "{pattern}" matches no checkpoint{ready}. Paths start at {folder}.')
    chosen = sorted(set(paths), key=_in_natural_order)[-(section.latest or 0) :]
    return {_label(pattern, path): path for path in chosen}


def _on_disk(section: ModelSection, folder: Path) -> list[str]:
    def is_ready(path: Path) -> bool:
        if not path.is_dir():
            return path.suffix == ".gguf"
        return (path / section.ready_file).exists() if section.ready_file else any(map(Path.is_file, path.iterdir()))

    matches = glob.glob(os.path.expanduser(section.model), root_dir=folder)
    try:
        return [match.rstrip("/") for match in matches if is_ready(folder / match)]
    except OSError as error:
        raise InputError(f"{error.filename} can't be read ({error.strerror}).") from None


def _label(pattern: str, path: str) -> str:
    """The parts of the path from the glob's first wildcard to its last."""
    parts = PurePosixPath(os.path.expanduser(pattern)).parts
    wild = [position for position, part in enumerate(parts) if _WILDCARD.search(part)]
    return "/".join(PurePosixPath(path).parts[wild[0] : wild[-1] + 1])


def _in_natural_order(path: str) -> list[int | str]:
    """step900 comes before step1000."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"([0-9]+)", path))]

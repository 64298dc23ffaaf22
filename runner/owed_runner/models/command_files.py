"""The files that a command line names. They are part of the model's identity, and travel with it."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from owed_runner.plugins import imports
from owed_runner.plugins.files import File, is_in_an_environment, matching, read_file


def covered_files(arguments: Sequence[str], depends_on: Sequence[str], folder: Path) -> tuple[File, ...]:
    """Each argument that is a file in the sweep's folder, the modules that those import, and `depends_on`."""
    named = [path for argument in arguments if (path := _covered(argument, folder))] + matching(depends_on, folder)
    for flag, module in itertools.pairwise(arguments):
        named += imports.files_of(f"{module}.__main__", [folder]) if flag == "-m" else ()
    modules = imports.local_modules(named, [*(path.parent for path in named), folder])
    return tuple(read_file(path, folder) for path in sorted({*named, *modules}))


def portable(arguments: Iterable[str], folder: Path) -> list[str]:
    """The arguments with each covered file named from the sweep's folder, so that they hold wherever it is."""
    return [
        f"./{path.relative_to(folder)}"
        if os.path.isabs(argument) and (path := _covered(argument, folder))
        else argument
        for argument in arguments
    ]


def runnable(arguments: Iterable[str], folder: Path) -> list[str]:
    """The arguments for a start in a copy: a relative path to a program that is not copied points at the original."""
    return [
        str(path)
        if "/" in argument and (path := _file(argument, folder)) and not _covered(argument, folder)
        else argument
        for argument in portable(arguments, folder)
    ]


def _file(argument: str, folder: Path) -> Path | None:
    path = Path(os.path.normpath(folder / argument))
    return path if os.path.isfile(path) else None


def _covered(argument: str, folder: Path) -> Path | None:
    path = _file(argument, folder)
    # An engine writes its log, so that would move the key with every start.
    if path is None or not path.is_relative_to(folder) or path.suffix == ".log":
        return None
    # An environment's programs are infrastructure, and don't work from a copy.
    return None if is_in_an_environment(path, folder) else path

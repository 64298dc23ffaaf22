"""Finds the files that a command line names.

A file in the sweep's folder is *covered*: it is hashed into the model's identity, and copied to wherever the command
runs. Any other path that the command seems to read is *untracked*, and the plan warns that a change to it would go
unnoticed.
"""

import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from owed_runner.plugins import imports
from owed_runner.plugins.files import File, is_in_an_environment, matching, read_file

# A redirection, a quoted path, or a run of characters between a shell's or JSON's punctuation.
_WORD = re.compile(r""">|(?<=')[^'"=]*/[^'"=]*(?=')|(?<=")[^'"=]*/[^'"=]*(?=")|[^\s'"=,:;&|<>()]+""")
# A word after which a path is not an input: a redirection, `cd`, or a flag or variable for logs, output or caches.
_BEFORE_NO_INPUT = re.compile(
    r">|tee|cd|(--?|[A-Z_]+_)([\w-]*[-_])?(?i:logs?|logfile|out|output|cache|download|pid)\b.*"
)
_SYSTEM_FOLDERS = (
    "/bin",
    "/sbin",
    "/lib",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/local/bin",
    "/dev",
    "/proc",
    "/sys",
)


def covered_files(arguments: Sequence[str], depends_on: Sequence[str], folder: Path) -> tuple[File, ...]:
    """Read each argument that is a file in the sweep's folder, the modules that those import, and `depends_on`."""
    named = [path for argument in arguments if (path := _covered_path(argument, folder))] + matching(depends_on, folder)
    for flag, module in itertools.pairwise(arguments):
        named += imports.files_of(f"{module}.__main__", [folder]) if flag == "-m" else ()
    modules = imports.local_modules(named, [*(path.parent for path in named), folder])
    return tuple(read_file(path, folder) for path in sorted({*named, *modules}))


def portable(arguments: Iterable[str], folder: Path) -> list[str]:
    """Make the absolute paths of covered files relative to the sweep's folder, so that the folder can move."""
    return [
        f"./{path.relative_to(folder)}"
        if os.path.isabs(argument) and (path := _covered_path(argument, folder))
        else argument
        for argument in arguments
    ]


def runnable(arguments: Iterable[str], folder: Path) -> list[str]:
    """Rewrite the arguments to run in a copy of the covered files.

    A relative path to a file that is not copied, such as a program in a virtual environment, is pointed at the
    original.
    """
    return [
        str(path)
        if "/" in argument and (path := _existing_file(argument, folder)) and not _covered_path(argument, folder)
        else argument
        for argument in portable(arguments, folder)
    ]


def _existing_file(argument: str, folder: Path) -> Path | None:
    path = Path(os.path.normpath(folder / argument))
    return path if os.path.isfile(path) else None


def _covered_path(argument: str, folder: Path) -> Path | None:
    """The file that an argument names, if it is one to cover."""
    path = _existing_file(argument, folder)
    # An engine writes to its log, so covering that would change the key at every start.
    if path is None or not path.is_relative_to(folder) or path.suffix == ".log":
        return None
    # An environment's programs are infrastructure, and don't work from a copy.
    return None if is_in_an_environment(path, folder) else path


def untracked_files(
    arguments: Sequence[str], covered: Iterable[File], weights: Iterable[str], folder: Path
) -> list[str]:
    """The files and folders that the arguments seem to name, except covered files, weights and installed software.

    Each is written as `depends_on` would name it.
    """
    known = [_absolute(file.path, folder) for file in covered]
    fingerprinted = [_absolute(each, folder) for each in weights]
    found = set()
    for word in _possible_input_paths(arguments):
        path = _absolute(word, folder)
        if not (os.path.isfile(path) or ("/" in word and os.path.isdir(path))) or folder.is_relative_to(path):
            continue
        if any(each.is_relative_to(path) for each in known) or any(map(path.is_relative_to, fingerprinted)):
            continue
        if path.suffix != ".log" and not _is_installed(path):
            found.add(str(path.relative_to(folder)) if path.is_relative_to(folder) else word)
    return sorted(found)


def changed_in_place(untracked: Iterable[str], copies: Sequence[File]) -> Iterator[Path]:
    """The files under untracked absolute paths that differ from a bundle's copies of them.

    An absolute path leads the command to the original and not to the copy, so the two must still agree.
    """
    suffixes = [([part for part in Path(copy.path).parts if part != ".."], copy.digest) for copy in copies]
    for named in filter(Path.is_absolute, map(Path, untracked)):
        for path in filter(Path.is_file, [named, *named.rglob("*")]):
            digests = {digest for suffix, digest in suffixes if list(path.parts[-len(suffix) :]) == suffix}
            if digests and read_file(path, path.parent).digest not in digests:
                yield path


def _possible_input_paths(arguments: Sequence[str]) -> Iterator[str]:
    """Every word that may be a path, also inside a shell line or JSON, except those that the program writes to."""
    before = ""
    for argument in arguments:
        whole = [each for each in (argument, argument.partition("=")[2]) if " " in each]
        for word in (*whole, *_WORD.findall(argument)):
            if not _BEFORE_NO_INPUT.fullmatch(before):
                yield word
            before = word


def _absolute(word: str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(word)))


def _is_installed(path: Path) -> bool:
    """Whether a path is software: in a system folder, on the PATH, in a Python environment, or a binary program."""
    if any(map(path.is_relative_to, _SYSTEM_FOLDERS)) or str(path.parent) in os.get_exec_path():
        return True
    try:
        if is_in_an_environment(path / "_", Path(path.anchor)) or path.samefile(sys.executable):
            return True
        if not (path.is_file() and os.access(path, os.X_OK)):
            return False
        with path.open("rb") as program:
            return b"\0" in program.read(64)
    except OSError:
        return False

"""The files that a command line names. They are part of the model's identity, and travel with it."""

import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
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


_WORD = re.compile(r""">|(?<=')[^'"=]*/[^'"=]*(?=')|(?<=")[^'"=]*/[^'"=]*(?=")|[^\s'"=,:;&|<>()]+""")
_BEFORE_NO_INPUT = re.compile(
    r">|tee|cd|(--?|[A-Z_]+_)([\w-]*[-_])?(?i:logs?|logfile|out|output|cache|download|pid)\b.*"
)
_SYSTEM = ("/bin", "/sbin", "/lib", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local/bin", "/dev", "/proc", "/sys")


def unseen_files(arguments: Sequence[str], covered: Iterable[File], weights: Iterable[str], folder: Path) -> list[str]:
    """Each as `depends_on` would name it."""
    known = [_located(file.path, folder) for file in covered]
    fingerprinted = [_located(each, folder) for each in weights]
    found = set()
    for word in _words(arguments):
        path = _located(word, folder)
        if not (os.path.isfile(path) or ("/" in word and os.path.isdir(path))) or folder.is_relative_to(path):
            continue
        if any(each.is_relative_to(path) for each in known) or any(map(path.is_relative_to, fingerprinted)):
            continue
        if path.suffix != ".log" and not _is_installed(path):
            found.add(str(path.relative_to(folder)) if path.is_relative_to(folder) else word)
    return sorted(found)


def changed_in_place(unseen: Iterable[str], copies: Sequence[File]) -> Iterator[Path]:
    """An absolute path leads to the original and not to a bundle's copy, so the two must still agree."""
    tails = [([part for part in Path(copy.path).parts if part != ".."], copy.digest) for copy in copies]
    for named in filter(Path.is_absolute, map(Path, unseen)):
        for path in filter(Path.is_file, [named, *named.rglob("*")]):
            digests = {digest for tail, digest in tails if list(path.parts[-len(tail) :]) == tail}
            if digests and read_file(path, path.parent).digest not in digests:
                yield path


def _words(arguments: Sequence[str]) -> Iterator[str]:
    """What may be a path, also inside a shell's line or JSON, less what the program is told to write to."""
    before = ""
    for argument in arguments:
        whole = [each for each in (argument, argument.partition("=")[2]) if " " in each]
        for word in (*whole, *_WORD.findall(argument)):
            if not _BEFORE_NO_INPUT.fullmatch(before):
                yield word
            before = word


def _located(word: str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(word)))


def _is_installed(path: Path) -> bool:
    if any(map(path.is_relative_to, _SYSTEM)) or str(path.parent) in os.get_exec_path():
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

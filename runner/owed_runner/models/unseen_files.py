"""Files that a command line seems to read and that the model's identity doesn't cover, for the plan to warn of."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from owed_runner.plugins.files import File, is_in_an_environment, read_file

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

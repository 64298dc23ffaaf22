"""Finds a task's files: those that go into its trial's folder, and the hidden ones that only graders get."""

import codecs
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from owed_loaders.errors import InputError
from owed_loaders.rows import Located
from owed_runner.plugins.files import File, read_file
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.section import within
from owed_runner.sweep.templates import Template, texts_from

RESERVED_NAME = ".owed"
"""No task file may have this name, so a bundle can keep its own files under it."""
EXECUTABLE = "+x"
"""The suffix on the digest of an executable file."""
_IGNORED = {"__pycache__", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints", RESERVED_NAME}
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class SweepFolder:
    """Reads files from the sweep's folder, each once, and refuses any path that leads out of it."""

    def __init__(self, sweep_file: Path) -> None:
        self._root, self._sweep_file = Path(os.path.abspath(sweep_file.parent)), sweep_file.name
        self._real_root = Path(os.path.realpath(self._root))
        self._listings: dict[str, dict[str, str]] = {}
        self._digests: dict[str, str] = {}
        self.used: dict[str, File] = {}
        """Every file that was read, by path. A bundle must hold these."""
        self.contents: dict[str, bytes] = {}
        """The bytes of those files, by digest."""

    def digest(self, path: str) -> str:
        """The digest of a file's exact bytes, followed by `EXECUTABLE` if it is executable."""
        if path not in self._digests:
            file = self.used[path] = read_file(self._root / path, self._root)
            self._digests[path] = hashlib.sha256(file.data).hexdigest()[:32] + EXECUTABLE * file.executable
            self.contents[self._digests[path]] = file.data
        return self._digests[path]

    def text(self, path: str) -> str:
        """A file's text, with Windows line ends made plain."""
        if not (self._root / path).is_file():
            raise InputError(f'"{path}" is not a file. Paths start at {self._root}.')
        data = self.contents[self.digest(path)]
        try:
            text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f'"{path}" is not UTF-8 text. Save it as that.') from None
        return text.replace("\r\n", "\n")

    def confined(self, written: str) -> str:
        """Normalise a relative path. It is an error if it leaves the folder, even through a link."""
        path = os.path.normpath(written)
        if "\0" in path or len(path) > 4000:
            raise InputError(f"{written[:80]!r} is not a path.")
        if os.path.isabs(path) or path.partition("/")[0] == "..":
            raise InputError(f'"{written}" is outside the sweep\'s folder. Move it there, and give a relative path.')
        if not Path(os.path.realpath(self._root / path)).is_relative_to(self._real_root):
            raise InputError(f'"{path}" is a link that leads out of the sweep\'s folder. Put a copy in its place.')
        return path

    def listing(self, written: str) -> dict[str, str]:
        """Expand a file, folder or glob. The result maps each file's name in a trial's folder to its path here."""
        if written not in self._listings:
            try:
                self._listings[written] = dict(self._list(self.confined(written)))
            except OSError as error:
                raise InputError(f'"{written[:200]}" can\'t be read ({error.strerror}).') from None
        return self._listings[written]

    def _list(self, path: str) -> Iterator[tuple[str, str]]:
        if path == ".":
            raise InputError("it names the sweep's own folder, which holds the targets. Name a folder inside it.")
        if (self._root / path).exists():
            base, matches = path if (self._root / path).is_dir() else os.path.dirname(path), [path]
        else:
            base = "/".join(itertools.takewhile(lambda part: not glob.has_magic(part), PurePosixPath(path).parts))
            matches = sorted(glob.glob(path, root_dir=self._root, recursive=True))
        if not matches:
            raise InputError(f'"{path}" does not exist. Paths start at {self._root}.')
        for match in matches:
            yield from ((os.path.relpath(file, base or "."), file) for file in self._files_in(match, ()))

    def _files_in(self, path: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        """The files at or under `path`. `ancestors` holds the real paths of the folders above, to catch link loops."""
        path = self.confined(path)
        if not _IGNORED.isdisjoint(PurePosixPath(path).parts) or path == self._sweep_file:
            return
        if not path.isprintable():
            raise InputError(f"{path!r} has a name that can't be stored. Rename it.")
        if (self._root / path).is_file():
            yield path
        elif (self._root / path).is_dir():
            if (real := os.path.realpath(self._root / path)) in ancestors:
                raise InputError(f'"{path}" is a link to a folder above it. Remove it.')
            if not ancestors:  # So that a bundle has the folder, even if it is empty.
                self.used[f"{path}/{RESERVED_NAME}"] = File(f"{path}/{RESERVED_NAME}", b"")
            for name in sorted(os.listdir(self._root / path)):
                yield from self._files_in(f"{path}/{name}", (*ancestors, real))
        else:
            raise InputError(f'"{path}" is a broken link, or no plain file. Remove it.')


class TaskFiles:
    """Applies a benchmark's `files` and `hidden` to each task, and provides the `read()` of its templates."""

    def __init__(self, section: BenchmarkSection, place: str, folder: SweepFolder) -> None:
        self._place, self._folder = place, folder
        self._sources = {os.path.normpath(each) for each in (section.source, section.patches) if each}
        self.templates = [Template(text, f"{place}.files") for text in section.files or ()]
        self._patterns = [Template(text, f"{place}.hidden") for text in section.hidden or ()]
        self._constant_patterns = [each.text for each in self._patterns if not each.columns]
        self.hid_any = not self._patterns
        """False for as long as `hidden` is set and has matched no file, which deserves a warning."""

    def digests_for(self, task: Located) -> tuple[dict[str, str], dict[str, str]]:
        """The digests of a task's visible files and those of its hidden files, each by name."""
        paths: dict[str, str] = {}
        written, patterns = texts_from(self.templates, task), texts_from(self._patterns, task)
        with within(f"{self._place}.files fails on {task.place}"):
            for name, path in (
                pair for each in written if each.strip() for pair in self._folder.listing(each.strip()).items()
            ):
                if paths.setdefault(name, path) != path:
                    raise InputError(f'"{path}" and "{paths[name]}" would both be {name} in its folder. Rename one.')
            for name in {str(parent) for each in paths for parent in PurePosixPath(each).parents} & paths.keys():
                raise InputError(f"{name} would be both a file and a folder. Rename one.")
            hidden = {
                name for name, path in paths.items() if _matches(patterns, name) or _matches_from_root(patterns, path)
            }
            for name in sorted(paths.keys() - hidden):
                if paths[name] in self._sources:
                    raise InputError(
                        f'it has "{paths[name]}", which holds the targets. Move that, or list it in hidden.'
                    )
            digests = {name: self._folder.digest(path) for name, path in sorted(paths.items())}
        self.hid_any |= bool(hidden)
        return {name: each for name, each in digests.items() if name not in hidden}, {
            name: digests[name] for name in sorted(hidden)
        }

    def read_for_model(self, path: object) -> str:
        """`read()` in a template that the model sees. It refuses a hidden file."""
        if _matches(self._constant_patterns, inside := self._folder.confined(str(path))):
            raise InputError(f'"{path}" matches hidden, so no model may be shown it.')
        return self._folder.text(inside)

    def read_for_grader(self, path: object) -> str:
        """`read()` in `target` and `gold`, which may read a hidden file."""
        return self._folder.text(self._folder.confined(str(path)))


def _matches(patterns: Sequence[str], path: str) -> bool:
    """Whether a pattern matches the path at any depth. One that matches a folder matches everything in it."""
    return any(re.search(f"(?:^|/){_as_regex(pattern)}(?:/|$)", path) for pattern in patterns if pattern)


def _matches_from_root(patterns: Sequence[str], path: str) -> bool:
    """Whether a pattern with a slash in it matches the path, starting from the sweep's folder."""
    return any(re.match(f"{_as_regex(pattern)}(?:/|$)", path) for pattern in patterns if "/" in pattern.strip("/"))


def _as_regex(pattern: str) -> str:
    parts = re.split(r"(\*\*/|\*\*|[*?]|\[[^]\\]+\])", pattern.removeprefix("./").strip("/"))
    return "".join(
        _WILDCARDS.get(part, part.replace("[!", "[^")) if position % 2 else re.escape(part)
        for position, part in enumerate(parts)
    )

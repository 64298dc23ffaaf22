"""A task's files: those that go into its trial's folder, and the hidden ones that only graders get."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from owed_loaders.errors import InputError
from owed_loaders.rows import Located
from owed_runner.solving.folder import Folder
from owed_runner.solving.values import texts_from
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.templates import Template
from owed_runner.sweep.validation import within

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class TaskFiles:
    def __init__(self, section: BenchmarkSection, place: str, folder: Folder) -> None:
        self._place, self._folder = place, folder
        self._sources = {os.path.normpath(each) for each in (section.source, section.patches) if each}
        self.templates = [Template(text, f"{place}.files") for text in section.files or ()]
        self._patterns = [Template(text, f"{place}.hidden") for text in section.hidden or ()]
        self._fixed = [each.text for each in self._patterns if not each.columns]
        self.hid_any = not self._patterns

    def of(self, task: Located) -> tuple[dict[str, str], dict[str, str]]:
        """The digests of its visible files and of its hidden ones, by name."""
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
                name
                for name, path in paths.items()
                if _matches(patterns, name) or _matches_from_the_top(patterns, path)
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

    def read_for_a_model(self, path: object) -> str:
        if _matches(self._fixed, inside := self._folder.confined(str(path))):
            raise InputError(f'"{path}" matches hidden, so no model may be shown it.')
        return self._folder.text(inside)

    def read_for_a_grader(self, path: object) -> str:
        return self._folder.text(self._folder.confined(str(path)))


def _matches(patterns: Sequence[str], path: str) -> bool:
    """At any depth. A folder that matches hides all that is in it."""
    return any(re.search(f"(?:^|/){_as_regex(pattern)}(?:/|$)", path) for pattern in patterns if pattern)


def _matches_from_the_top(patterns: Sequence[str], path: str) -> bool:
    """A pattern may also be written from the sweep's folder."""
    return any(re.match(f"{_as_regex(pattern)}(?:/|$)", path) for pattern in patterns if "/" in pattern.strip("/"))


def _as_regex(pattern: str) -> str:
    parts = re.split(r"(\*\*/|\*\*|[*?]|\[[^]\\]+\])", pattern.removeprefix("./").strip("/"))
    return "".join(
        _WILDCARDS.get(part, part.replace("[!", "[^")) if position % 2 else re.escape(part)
        for position, part in enumerate(parts)
    )

"""The `Extractor` protocol, and its implementations for built-in functions, regular expressions and plug-ins."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, cast

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.models.reply import Reply
from owed_runner.plugins.code import Code
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.tasks.rendered import Rendered

Extracted: TypeAlias = str | PluginFailure | None
"""The text to grade, or None if the reply has none, or how the extractor failed."""


class Extractor(Protocol):
    """Takes from each reply the part that is graded."""

    @property
    def identity(self) -> dict[str, Json]:
        """Everything that shapes its results. It is part of each grade's key."""

    @property
    def code(self) -> Code | None:
        """The user's plug-in that it runs, if any."""

    def extract(
        self, replies: Sequence[Reply], tasks: Sequence[Rendered], processes: Processes, timeout: float
    ) -> Sequence[Extracted]:
        """Return one result for each reply. `timeout` is the seconds that each may take.

        `tasks` has each reply's task, perhaps without its messages. An extractor must never read its targets.
        """


class TextExtractor(msgspec.Struct, frozen=True):
    """A built-in extractor whose function takes a reply's text. Raise `version` when any result changes."""

    kind: str
    version: int
    function: Callable[[str], str | None]
    code: None = None

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": self.kind, "version": self.version}

    def extract(
        self, replies: Sequence[Reply], tasks: Sequence[Rendered], processes: Processes, timeout: float
    ) -> Sequence[Extracted]:
        return map_with_timeout(self.function, (reply.text for reply in replies), timeout)


class ReplyExtractor(msgspec.Struct, frozen=True):
    """A built-in extractor whose function takes the whole reply. Raise `version` when any result changes."""

    kind: str
    version: int
    function: Callable[[Reply], str | None]
    code: None = None

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": self.kind, "version": self.version}

    def extract(
        self, replies: Sequence[Reply], tasks: Sequence[Rendered], processes: Processes, timeout: float
    ) -> Sequence[Extracted]:
        return map_with_timeout(self.function, replies, timeout)


@dataclass(frozen=True)
class RegexExtractor:
    """Takes the last or the first match of the sweep's pattern, or that match's first group if the pattern has one."""

    pattern: str
    match: Literal["first", "last"] = "last"
    code: None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"regex is not a valid pattern: {error}.") from None

    @property
    def identity(self) -> dict[str, Json]:
        options = {} if self.match == "last" else {"match": self.match}
        return {"kind": "regex", "version": 1, "pattern": self.pattern, **options}

    def extract(
        self, replies: Sequence[Reply], tasks: Sequence[Rendered], processes: Processes, timeout: float
    ) -> Sequence[Extracted]:
        # A pattern can backtrack forever, so it runs in a process that can be killed.
        process = processes.of(f"{__name__}:find_match", "extractor")
        searches = [(self.pattern, self.match, reply.text) for reply in replies]
        return cast("list[Extracted]", process.map(searches, timeout))


def find_match(search: tuple[str, str, str]) -> str | None:
    """Do one search for a `RegexExtractor`, in its separate process."""
    pattern, which, text = search
    matches = re.finditer(pattern, text)
    for match in matches if which == "first" else deque(matches, maxlen=1):
        return match[1] if match.re.groups else match[0]
    return None


class PythonExtractor(msgspec.Struct, frozen=True):
    """Calls a user's function, `extract(output: str) -> str | None`, in a process of its own."""

    code: Code

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "python", **self.code.identity}

    def extract(
        self, replies: Sequence[Reply], tasks: Sequence[Rendered], processes: Processes, timeout: float
    ) -> Sequence[Extracted]:
        outputs = [reply.text for reply in replies]
        return cast("list[Extracted]", processes.of(self.code, "extractor").map(outputs, timeout))

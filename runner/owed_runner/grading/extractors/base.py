"""What an extractor is: from a reply's text to the part that is graded, or None if it has none."""

from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_within
from owed_runner.models.reply import Reply
from owed_runner.plugins.code import Code
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure


class Extractor(Protocol):
    @property
    def identity(self) -> dict[str, Json]: ...

    @property
    def code(self) -> Code | None: ...

    def extract(
        self, replies: Sequence[Reply], processes: Processes, timeout: float
    ) -> Sequence[str | PluginFailure | None]: ...


class TextExtractor(msgspec.Struct, frozen=True):
    """One of ours, which needs no process of its own. Raise `version` when any result changes."""

    kind: str
    version: int
    function: Callable[[str], str | None]
    code: None = None

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": self.kind, "version": self.version}

    def extract(
        self, replies: Sequence[Reply], processes: Processes, timeout: float
    ) -> Sequence[str | PluginFailure | None]:
        return map_within(self.function, (reply.text for reply in replies), timeout)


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
        self, replies: Sequence[Reply], processes: Processes, timeout: float
    ) -> Sequence[str | PluginFailure | None]:
        return map_within(self.function, replies, timeout)

"""The last match of a pattern, and its first group if it has one."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.reply import Reply
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure


@dataclass(frozen=True)
class RegexExtractor:
    pattern: str
    code: None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except (re.error, OverflowError) as error:
            raise InputError(f"regex is not a valid pattern: {error}.") from None

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "regex", "version": 1, "pattern": self.pattern}

    def extract(
        self, replies: Sequence[Reply], processes: Processes, timeout: float
    ) -> Sequence[str | PluginFailure | None]:
        # A pattern can backtrack for ever, so it runs where it can be killed.
        process = processes.of(f"{__name__}:last_match", "extractor")
        searches = [(self.pattern, reply.text) for reply in replies]
        return cast("list[str | PluginFailure | None]", process.map(searches, timeout))


def last_match(pattern_and_text: tuple[str, str]) -> str | None:
    for match in deque(re.finditer(*pattern_and_text), maxlen=1):
        return match[1] if match.re.groups else match[0]
    return None

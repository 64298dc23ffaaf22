"""The one envelope in which calls, answers and grades are stored."""

from enum import StrEnum
from typing import Literal, TypeAlias

import msgspec

from owed_runner.records import digests


class Status(StrEnum):
    """In order of precedence: among the records of one key, the earliest here counts."""

    OK = "ok"
    FAILED = "failed"
    """Final, and against the model: its prompt was too long, or was filtered."""
    TIMEOUT = "timeout"
    """Against the model, and final until the benchmark's timeout is raised."""
    INFRA_ERROR = "infra_error"
    """Still owed."""
    GRADER_ERROR = "grader_error"
    """The grade is still owed."""

    @property
    def code(self) -> int:
        """Its number in a column in memory. Segments hold the word."""
        return _CODES[self]


_CODES = {status: code for code, status in enumerate(Status)}
ABSENT = len(Status)
"""The code of a key that has no record."""


Kind: TypeAlias = Literal["call", "answer", "grade"]


class Record(msgspec.Struct, frozen=True, gc=False):
    """Narrow fields, which are all that plans and summaries read, and a JSON payload."""

    key: bytes
    kind: Kind
    status: Status
    payload: bytes
    digest: bytes = bytes(digests.SIZE)
    """Of all in an answer that a grader can see. In a grade, of what was extracted, for a majority vote."""
    score: float = 0.0
    passed: bool = False
    truncated: bool = False
    unparsed: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0
    limit: float = 0.0
    """The seconds that a timeout was given."""

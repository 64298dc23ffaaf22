"""The one envelope in which calls, answers and grades are stored."""

from typing import Literal, TypeAlias

import msgspec

from owed_runner.records import digests
from owed_runner.records.status import Status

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

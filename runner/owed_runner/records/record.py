"""The record: the one form in which calls, answers and grades are stored."""

from enum import StrEnum
from typing import Literal, TypeAlias

import msgspec

from owed_runner.records import digests


class Status(StrEnum):
    """How a call, answer or grade ended. If a key has several records, the status that is listed first here wins."""

    OK = "ok"
    FAILED = "failed"
    """Final, and counted against the model: for example, its prompt was too long, or was filtered."""
    TIMEOUT = "timeout"
    """Counted against the model, and final until the benchmark's timeout is raised, or for a grade the grader's."""
    INFRA_ERROR = "infra_error"
    """The infrastructure failed, so the result is still owed."""
    GRADER_ERROR = "grader_error"
    """The grader failed, so the grade is still owed."""

    @property
    def code(self) -> int:
        """The number that stands for this status in an in-memory column. Segments store the word."""
        return _CODES[self]


_CODES = {status: code for code, status in enumerate(Status)}
ABSENT = len(Status)
"""The status code for a key that has no record."""


Kind: TypeAlias = Literal["call", "answer", "grade"]


class Record(msgspec.Struct, frozen=True, gc=False):
    """One stored result: a JSON payload, and the small fields that plans and summaries read without loading it."""

    key: bytes
    kind: Kind
    status: Status
    payload: bytes
    digest: bytes = bytes(digests.SIZE)
    """For an answer, the digest of all that a grader can see of it.

    For a grade, the digest of the extracted answer, which a majority vote compares.
    """
    score: float = 0.0
    passed: bool = False
    truncated: bool = False
    unparsed: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0
    limit: float = 0.0
    """For a timeout, the seconds that were allowed.

    For a prompt that was too long, or a reply that the context cut short, the context length: see
    models/context_length.py, also for likelihoods. For any other record it is 0.
    """
    has_tokens: bool = False
    """Whether its reply can be cut or continued, as `Reply.has_tokens` says."""
    parent: int = 0
    """If its reply was continued or cut from that of another record: that record's `record_ids`. Otherwise 0."""
    kept_tokens: int = 0
    """How many of its completion tokens were bought earlier, and not by its own call. For a cut reply, that is all."""
    used_fallback: bool = False
    """For a grade, whether `extract_fallback` found the answer that was graded."""

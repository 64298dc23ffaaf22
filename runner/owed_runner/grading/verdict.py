"""One check's verdict on one answer, and its form as a stored record."""

from typing import Any

import msgspec

from owed_runner.records import digests
from owed_runner.records.record import Record, Status

UNKNOWN_VOTE = bytes(digests.SIZE)
"""The vote of a grade that has none stored: a grader error, or a grade from a release before majority votes."""
NO_VOTE = digests.text_digest("")
"""The vote of an unparsed reply, which a majority leaves out."""


class GradePayload(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The part of a grade that is stored as JSON. The rest has columns of its own."""

    extracted: str | None = None
    whole: bool = False
    """True if the whole output was extracted. `extracted` is then None, so that the text is not stored twice."""
    reason: str | None = None
    error: str | None = None
    """Set if the extractor or the grader failed. The grade is then still owed."""
    served_model: str | None = None
    """The name that a judge's server gave for its model."""
    values: dict[str, Any] | None = None
    """Of an lm-eval benchmark: the document's value of each figure, which lm-eval aggregates."""


class Verdict(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The result of one check on one answer."""

    payload: GradePayload
    score: float = 0.0
    passed: bool = False
    unparsed: bool = False
    vote: bytes = UNKNOWN_VOTE
    """The digest of the answer in canonical form. Answers with equal digests count as one in a majority vote."""
    used_fallback: bool = False
    timed_out_after: float = 0.0
    """If the reply made built-in code run out of time twice, the seconds that were allowed."""

    def record(self, key: bytes) -> Record:
        status = Status.TIMEOUT if self.timed_out_after else Status.OK
        return Record(
            key,
            "grade",
            status if self.payload.error is None else Status.GRADER_ERROR,
            msgspec.json.encode(self.payload),
            self.vote,
            self.score,
            self.passed,
            unparsed=self.unparsed,
            limit=self.timed_out_after,
            used_fallback=self.used_fallback,
        )


read_grade_payload = msgspec.json.Decoder(GradePayload).decode

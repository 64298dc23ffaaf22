"""One check's verdict on one answer, and the record that keeps it."""

import msgspec

from owed_runner.records import digests
from owed_runner.records.record import Record, Status

UNKNOWN_VOTE, NO_VOTE = bytes(digests.SIZE), digests.text_digest("")


class GradePayload(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The payload of a grade's record."""

    extracted: str | None = None
    whole: bool = False
    """What was extracted is the whole output, which is not stored a second time."""
    reason: str | None = None
    error: str | None = None


class Verdict(msgspec.Struct, frozen=True, array_like=True, gc=False):
    payload: GradePayload
    score: float = 0.0
    passed: bool = False
    unparsed: bool = False
    vote: bytes = UNKNOWN_VOTE
    """The digest of its answer in canonical form, by which a majority vote is counted."""

    def record(self, key: bytes) -> Record:
        status = Status.OK if self.payload.error is None else Status.GRADER_ERROR
        payload = msgspec.json.encode(self.payload)
        return Record(key, "grade", status, payload, self.vote, self.score, self.passed, unparsed=self.unparsed)


read_grade_payload = msgspec.json.Decoder(GradePayload).decode

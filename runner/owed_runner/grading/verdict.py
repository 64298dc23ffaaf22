"""One check's verdict on one answer, and the record that keeps it."""

import msgspec

from owed_runner.records import digests
from owed_runner.records.record import Record
from owed_runner.records.status import Status

UNKNOWN, ABSTAINS = bytes(digests.SIZE), digests.text_digest("")


class Remarks(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The payload of a grade's record."""

    extracted: str | None = None
    whole: bool = False
    """What was extracted is the whole output, which is not stored a second time."""
    reason: str | None = None
    error: str | None = None


class Verdict(msgspec.Struct, frozen=True, array_like=True, gc=False):
    remarks: Remarks
    score: float = 0.0
    passed: bool = False
    unparsed: bool = False
    ballot: bytes = UNKNOWN
    """The digest of its answer in canonical form, by which a majority vote is counted."""

    def record(self, key: bytes) -> Record:
        status = Status.OK if self.remarks.error is None else Status.GRADER_ERROR
        payload = msgspec.json.encode(self.remarks)
        return Record(key, "grade", status, payload, self.ballot, self.score, self.passed, unparsed=self.unparsed)


read_remarks = msgspec.json.Decoder(Remarks).decode

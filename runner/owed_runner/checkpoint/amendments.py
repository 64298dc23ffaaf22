"""amendments.json: how the records of an earlier release are read today.

Segments never change. So where `audit.py` finds that a record was misjudged, an amendment is laid over it whenever the
run is opened. The file only saves auditing again: without it the same amendments are found anew.
"""

import msgspec
import numpy as np
from msgspec.structs import replace

from owed_loaders.store import Store
from owed_runner.checkpoint.segments import Narrow
from owed_runner.models import finish_reasons
from owed_runner.models.outcome import Payload, read_payload
from owed_runner.models.reasoning import split_reasoning
from owed_runner.records.record import Status

RULES = 1
"""Raise this when `audit.py` or `split_reasoning` would read an old record differently, to audit runs again."""
_NAME = "amendments.json"


class Amendment(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What is known today of the record that one attempt stored under one key."""

    attempt: int
    key: bytes
    flaw: str | None = None
    """Why the record is not a valid answer and is owed again, as words that follow "3 trials"."""
    unknown_ending: str | None = None
    """If the flaw is an unknown finish reason: that reason, which a sweep can accept."""
    failure: str | None = None
    """The error, if it was stored as an answer and is a failure."""
    digest: bytes | None = None
    """Its new digest, if its reply is read differently: see `reread`."""
    truncated: bool = False
    context_length: int = 0
    """The model's context length at the time, if the record depends on it."""

    @property
    def changes_result(self) -> bool:
        return bool(self.flaw or self.failure or self.digest)

    def payload(self, stored: bytes) -> bytes:
        """The record's payload as it reads today."""
        if not (self.failure or self.digest):
            return stored
        payload = read_payload(stored)
        failed = replace(payload, reply=None, errors=(*payload.errors, self.failure)) if self.failure else None
        return msgspec.json.encode(failed or reread(payload))


class Amendments(msgspec.Struct, frozen=True):
    """All that an audit of these attempts found."""

    attempts: frozenset[int] = frozenset()
    found: tuple[Amendment, ...] = ()
    rules: int = RULES


def load(store: Store) -> Amendments:
    """The stored amendments, or none if the file is missing, damaged or made by other rules."""
    try:
        stored = msgspec.json.decode(store.get(_NAME) or b"", type=Amendments)
    except (msgspec.DecodeError, UnicodeError):
        return Amendments()
    return stored if stored.rules == RULES else Amendments()


def save(store: Store, amendments: Amendments) -> None:
    store.put(_NAME, msgspec.json.encode(amendments, order="deterministic") + b"\n")


def reread(payload: Payload) -> Payload:
    """The payload with its reply's reasoning taken out of the text, and a truncation under its one name."""
    if (reply := payload.reply) is None:
        return payload
    text, thoughts = split_reasoning(reply.text)
    reason = finish_reasons.LENGTH if finish_reasons.is_cut(reply.finish_reason) else reply.finish_reason
    if (text, reason) == (reply.text, reply.finish_reason):
        return payload
    reasoning = "\n".join(filter(None, [reply.reasoning, *thoughts])) or None
    return replace(payload, reply=replace(reply, text=text, reasoning=reasoning, finish_reason=reason))


class Overlay:
    """Lays one run's amendments over its segments."""

    def __init__(self, amendments: Amendments) -> None:
        self._by_record = {(each.attempt, each.key): each for each in amendments.found}
        self._by_row: dict[str, dict[int, Amendment]] = {}
        """By segment. One that has been merged away stays here, since references to its rows stay valid."""

    def __bool__(self) -> bool:
        return bool(self._by_record)

    def rows(self, segment: str) -> dict[int, Amendment]:
        """The amendments of a segment that has been through `table`, by row."""
        return self._by_row.get(segment, {})

    def table(self, segment: str, stored: Narrow) -> Narrow:
        """A segment's narrow columns as they read today."""
        if self._by_record and segment not in self._by_row:
            found = map(self._by_record.get, zip(stored["attempt"].tolist(), stored["key"].tolist(), strict=True))
            self._by_row[segment] = {row: each for row, each in enumerate(found) if each}
        if not self.rows(segment):
            return stored
        table = stored | {name: np.copy(stored[name]) for name in ("status", "digest", "truncated", "limit")}
        for row, each in self.rows(segment).items():
            if each.failure:
                table["status"][row] = Status.FAILED.code
            if each.digest:
                table["digest"][row], table["truncated"][row] = each.digest, each.truncated
            if each.context_length:
                table["limit"][row] = each.context_length
        return table

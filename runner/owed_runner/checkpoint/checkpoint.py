"""A run's records: the union of its segments, and of the good records of any runs that it reuses."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from owed_loaders.store import Store
from owed_runner.checkpoint import segments
from owed_runner.checkpoint.narrow import DTYPES, KINDS, Narrow
from owed_runner.checkpoint.segment_cache import SegmentCache
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.record import ABSENT, Status


class Index:
    """Records in order of precedence. Every column ends in a blank entry, which position -1 (no record) selects."""

    def __init__(self, tables: Sequence[Narrow], reused: Sequence[bool]) -> None:
        """`tables` holds the narrow columns of each segment, and `reused` says which are another run's."""

        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([np.zeros(0, DTYPES[name]), *(table[name] for table in tables)])

        counts = [len(table["key"]) for table in tables]
        codes, foreign = joined("status"), np.repeat(np.array(reused, bool), counts)
        attempt, sequence, limit = map(joined, ("attempt", "sequence", "limit"))
        order = np.argsort(
            (attempt.astype(np.int64) << 31 | sequence) + (foreign.astype(np.int64) << 62), kind="stable"
        )
        order = order[np.argsort(codes[order], kind="stable")]
        order = order[(~foreign | (codes == Status.OK.code))[order]]
        timeouts = np.flatnonzero(codes[order] == Status.TIMEOUT.code)
        order[timeouts] = order[timeouts][np.argsort(-limit[order[timeouts]], kind="stable")]

        def ordered(values: NDArray[Any], blank: object = 0) -> NDArray[Any]:
            column = np.empty(len(order) + 1, values.dtype)
            np.take(values, order, out=column[:-1], mode="clip")
            column[-1] = blank
            return column

        self.segment: Positions = ordered(np.repeat(np.arange(len(tables), dtype=np.int32), counts))
        self.row: Positions = ordered(np.concatenate([np.arange(count, dtype=np.int32) for count in [0, *counts]]))
        self.key: Keys = joined("key")[order]
        self.digest: Keys = ordered(joined("digest"), bytes(keys.SIZE))
        self.status: NDArray[np.int8] = ordered(codes, ABSENT)
        self.is_call: Mask = ordered(joined("kind") == KINDS.index("call"))
        self.is_answer: Mask = ordered(joined("kind") == KINDS.index("answer"))
        self.score: NDArray[np.float64] = ordered(joined("score"))
        self.limit: NDArray[np.float64] = ordered(limit)
        self.passed: Mask = ordered(joined("passed"))
        self.truncated: Mask = ordered(joined("truncated"))
        self.unparsed: Mask = ordered(joined("unparsed"))
        self.prompt_tokens: NDArray[np.int32] = ordered(joined("prompt_tokens"))
        self.completion_tokens: NDArray[np.int32] = ordered(joined("completion_tokens"))
        self.attempt: NDArray[np.int32] = ordered(np.where(foreign, 0, attempt).astype(np.int32))
        self.sequence: NDArray[np.int32] = ordered(sequence)
        self.is_reused: Mask = ordered(foreign)

    def find(self, wanted: Sequence[Keys]) -> list[Positions]:
        """The record that counts for each key, or -1. Each call sorts the whole index, so ask for all at once."""
        if not wanted:
            return []
        found = keys.find(np.concatenate(wanted), self.key)
        return np.split(found, np.cumsum([len(each) for each in wanted])[:-1])

    def latest(self, wanted: Keys) -> Positions:
        """Each key's newest record, which need not be the one that counts. -1 if it has none."""
        newest_first = np.append(np.lexsort((-self.sequence[:-1], -self.attempt[:-1])), -1)
        latest: Positions = newest_first[keys.find(wanted, self.key[newest_first[:-1]])]
        return latest

    def has(self, status: Status, positions: Positions) -> Mask:
        matches: Mask = self.status[positions] == status.code
        return matches


class RecordRef(msgspec.Struct, frozen=True, gc=False):
    """Where a record's payload is."""

    segment: str
    row: int
    source: int = 0


class Checkpoint:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.own_segments = SegmentCache(store)
        self._shelves = [self.own_segments]
        self._indexed: list[tuple[int, str]] = []
        self.index = Index([], [])

    def reuse(self, other: Store) -> None:
        """Let another run's answers and grades count, where this one has none. It is read once, and never written."""
        self._shelves.append(SegmentCache(other))
        self._shelves[-1].refresh()
        self._reindex()

    def refresh(self) -> bool:
        """Read the segments that are new, and say whether `index` changed."""
        self.own_segments.refresh()
        return self._reindex()

    def refs(self, positions: Positions) -> list[RecordRef]:
        located = zip(self.index.segment[positions].tolist(), self.index.row[positions].tolist(), strict=True)
        return [RecordRef(self._indexed[segment][1], row, self._indexed[segment][0]) for segment, row in located]

    def payloads(self, places: Sequence[RecordRef]) -> list[bytes | None]:
        """Each payload, or None where its segment turns out to be damaged."""
        by_segment: dict[tuple[int, str], list[int]] = {}
        for position, place in enumerate(places):
            by_segment.setdefault((place.source, place.segment), []).append(position)
        found: list[bytes | None] = [None] * len(places)
        for (shelf, name), positions in by_segment.items():
            payloads = self._shelves[shelf].payloads(name, [places[position].row for position in positions])
            for position, payload in zip(positions, payloads, strict=True):
                found[position] = payload
        return found

    def payloads_at(self, found: Positions) -> list[bytes | None]:
        """The same by position in the index, with None for -1."""
        payloads: list[bytes | None] = [None] * len(found)
        stored = np.flatnonzero(found >= 0)
        for position, payload in zip(stored.tolist(), self.payloads(self.refs(found[stored])), strict=True):
            payloads[position] = payload
        return payloads

    def copy_reused(self, positions: Positions) -> int:
        """Copy those of these records that are another run's, so that this one stands alone. Gives their number."""
        if len(self._shelves) == 1:
            return 0
        borrowed = np.unique(positions[self.index.is_reused[positions]])
        borrowed = borrowed[np.argsort(self.index.segment[borrowed], kind="stable")]
        sequence, copied = int(self.index.sequence[self.index.attempt == 0].max()), 0
        for group in (
            np.split(borrowed, np.flatnonzero(np.diff(self.index.segment[borrowed])) + 1) if len(borrowed) else ()
        ):
            shelf, name = self._indexed[self.index.segment[group[0]]]
            rows = self.index.row[group].tolist()
            payloads = self._shelves[shelf].payloads(name, rows)
            if None not in payloads:
                sequence, copied = sequence + 1, copied + len(rows)
                # No attempt of this run bought them, so they carry the number 0.
                records = {column: values[rows] for column, values in self._shelves[shelf].tables[name].items()}
                records["attempt"][:], records["sequence"][:] = 0, sequence
                table = segments.table_of(records, [payload or b"" for payload in payloads])
                self.store.put(*segments.encode(table, 0, sequence))
        return copied

    def _reindex(self) -> bool:
        names = [(number, name) for number, shelf in enumerate(self._shelves) for name in shelf.usable]
        if names == self._indexed:
            return False
        tables = [self._shelves[number].tables[name] for number, name in names]
        self._indexed, self.index = names, Index(tables, [number > 0 for number, _ in names])
        return True

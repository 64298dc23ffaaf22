"""A run's records: the union of its segments, and of the good records of any runs that it reuses."""

from collections.abc import Sequence

import msgspec
import numpy as np

from owed_loaders.store import Store
from owed_runner.checkpoint import segments
from owed_runner.checkpoint.index import Index
from owed_runner.checkpoint.segment_cache import SegmentCache
from owed_runner.records.keys import Positions


class RecordRef(msgspec.Struct, frozen=True, gc=False):
    """Where a record's payload is."""

    segment: str
    row: int
    shelf: int = 0


class Checkpoint:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.own = SegmentCache(store)
        self._shelves = [self.own]
        self._indexed: list[tuple[int, str]] = []
        self.index = Index([], [])

    def reuse(self, other: Store) -> None:
        """Let another run's answers and grades count, where this one has none. It is read once, and never written."""
        self._shelves.append(SegmentCache(other))
        self._shelves[-1].refresh()
        self._reindex()

    def refresh(self) -> bool:
        """Read the segments that are new, and say whether `index` changed."""
        self.own.refresh()
        return self._reindex()

    def places(self, positions: Positions) -> list[RecordRef]:
        located = zip(self.index.segment[positions].tolist(), self.index.row[positions].tolist(), strict=True)
        return [RecordRef(self._indexed[segment][1], row, self._indexed[segment][0]) for segment, row in located]

    def payloads(self, places: Sequence[RecordRef]) -> list[bytes | None]:
        """Each payload, or None where its segment turns out to be damaged."""
        by_segment: dict[tuple[int, str], list[int]] = {}
        for position, place in enumerate(places):
            by_segment.setdefault((place.shelf, place.segment), []).append(position)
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
        for position, payload in zip(stored.tolist(), self.payloads(self.places(found[stored])), strict=True):
            payloads[position] = payload
        return payloads

    def adopt(self, positions: Positions) -> int:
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

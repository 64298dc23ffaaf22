"""A run's records: the union of its segments."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.checkpoint import segments
from owed_runner.checkpoint.index import Index
from owed_runner.checkpoint.retry import READ_PATIENCE, patiently
from owed_runner.records.keys import Positions

_MARKS = "damaged"
_CACHE_BYTES = 64 << 20
log = logging.getLogger("owed")


class Place(NamedTuple):
    """Where a record's payload is."""

    segment: str
    row: int


class Checkpoint:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._tables: dict[str, pa.Table] = {}
        self._damaged: set[str] = set()
        self._unmarked: set[str] = set()
        self._indexed: list[str] = []
        self._cache: OrderedDict[str, pa.Table] = OrderedDict()
        self._lock = threading.Lock()
        self.index = Index([])

    def refresh(self) -> bool:
        """Read the segments that are new, and say whether `index` changed."""
        for _ in range(5):
            try:
                self._read_listed()
                break
            except segments.Vanished:
                continue
        else:
            raise StoreError(f"segments keep vanishing from {self.store.location}. Is something deleting them?")
        names = sorted(self._tables.keys() - self._damaged)
        if names == self._indexed:
            return False
        self._indexed, self.index = names, Index([self._tables[name] for name in names])
        return True

    def places(self, positions: Positions) -> list[Place]:
        located = zip(self.index.segment[positions].tolist(), self.index.row[positions].tolist(), strict=True)
        return [Place(self._indexed[segment], row) for segment, row in located]

    def payloads(self, places: Sequence[Place]) -> list[bytes | None]:
        """Each payload, or None where its segment turns out to be damaged."""
        by_segment: dict[str, list[int]] = {}
        for position, place in enumerate(places):
            by_segment.setdefault(place.segment, []).append(position)
        found: list[bytes | None] = [None] * len(places)
        for name, positions in by_segment.items():
            if (table := self._payload_table(name)) is not None:
                column = table["payload"].cast(pa.large_binary()).take([places[each].row for each in positions])
                for position, payload in zip(positions, column.to_pylist(), strict=True):
                    found[position] = payload
        return found

    def add(self, name: str, table: pa.Table) -> None:
        """Take in a segment that this process has just committed, so that it is not read back."""
        with self._lock:
            self._tables[name] = table.select(segments.NARROW)
        self._remember(name, table.select(["payload"]))

    def mark_damage(self) -> None:
        """A plan reads no payload, so damage that was found in one is noted for it in the store."""
        while self._unmarked:
            self.store.put(self._unmarked.pop().replace(segments.FOLDER, _MARKS, 1), b"")

    def _read_listed(self) -> None:
        sizes = {name: size for name, size in self.store.sizes(segments.FOLDER).items() if name.endswith(".parquet")}
        for mark in self.store.sizes(_MARKS):
            if (name := mark.replace(_MARKS, segments.FOLDER, 1)) in sizes:
                self._note_damage(name, "an earlier attempt could not read it")
        self._tables = {name: table for name, table in self._tables.items() if name in sizes}
        new = [name for name in sizes if name not in self._tables and name not in self._damaged]
        with ThreadPoolExecutor(16) as threads:
            tables = list(threads.map(lambda name: self._read(name, sizes[name], segments.NARROW), new))
        self._tables |= {name: table for name, table in zip(new, tables, strict=True) if table is not None}

    def _read(self, name: str, size: int, columns: list[str]) -> pa.Table | None:
        try:
            return patiently(lambda: segments.read(self.store, name, size, columns), READ_PATIENCE)
        except segments.Damaged as damage:
            self._note_damage(name, str(damage))
            return None

    def _note_damage(self, name: str, why: str) -> None:
        if name not in self._damaged:
            self._damaged.add(name)
            log.warning("%s/%s is damaged (%s). Its work is owed again.", self.store.location, name, why)

    def _payload_table(self, name: str) -> pa.Table | None:
        with self._lock:
            if name in self._cache:
                self._cache.move_to_end(name)
                return self._cache[name]
        if name in self._damaged:
            return None
        try:
            table = self._read(name, 0, ["payload"])
        except segments.Vanished:
            raise StoreError(f"{self.store.location}/{name} vanished while in use. Run the command again.") from None
        if table is None:
            self._unmarked.add(name)
        else:
            self._remember(name, table)
        return table

    def _remember(self, name: str, table: pa.Table) -> None:
        with self._lock:
            self._cache[name] = table
            size = sum(each.nbytes for each in self._cache.values())
            while size > _CACHE_BYTES and len(self._cache) > 1:
                size -= self._cache.popitem(last=False)[1].nbytes

"""The segments in one store: listed, read, cached, and found again after they are merged."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.checkpoint import segments
from owed_runner.checkpoint.retry import READ_PATIENCE, patiently

_MARKS = "damaged"
_CACHE_BYTES = 96 << 20
log = logging.getLogger("owed")


class _Span(NamedTuple):
    """Enough of a segment that has gone to find its rows in the one that it was merged into."""

    attempt: int
    sequence: int
    length: int
    first_key: bytes
    last_key: bytes


class Shelf:
    """Safe to use from several threads."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.tables: dict[str, pa.Table] = {}
        """The narrow columns of each segment."""
        self.damaged: set[str] = set()
        self.read_patience = READ_PATIENCE
        self._unmarked: set[str] = set()
        self._gone: dict[str, _Span] = {}
        self._moved: dict[str, tuple[str, int]] = {}
        self._cache: OrderedDict[str, pa.Table] = OrderedDict()
        self._lock, self._listing = threading.Lock(), threading.Lock()

    @property
    def usable(self) -> list[str]:
        with self._lock:
            return sorted(self.tables.keys() - self.damaged)

    def refresh(self) -> None:
        """A listing that a merge overtakes can miss both parts and whole, so the next must show no new merge."""
        with self._listing:
            for _ in range(10):
                try:
                    self._read_listed()
                except segments.Vanished:
                    continue
                unseen = self._list().keys() - self.tables.keys() - self.damaged
                if not any(map(segments.is_merged, unseen)):
                    return
        raise StoreError(f"segments keep vanishing from {self._store.location}. Is something deleting them?")

    def add(self, name: str, table: pa.Table) -> None:
        """Take in a segment that this process has just committed, so that it is not read back."""
        with self._lock:
            self.tables[name] = table.select(segments.NARROW)
        self._remember(name, table.select(["payload"]))

    def payloads(self, name: str, rows: Sequence[int]) -> list[bytes | None]:
        """All None if the segment turns out to be damaged."""
        offset = 0
        while True:
            try:
                table = self._payload_table(name)
                break
            except segments.Vanished:
                name, further = self._successor(name)
                offset += further
        if table is None:
            return [None] * len(rows)
        return table["payload"].cast(pa.large_binary()).take([offset + row for row in rows]).to_pylist()

    def mark_damage(self) -> None:
        """A plan reads no payload, so damage that was found in one is noted for it in the store."""
        while self._unmarked:
            self._store.put(self._unmarked.pop().replace(segments.FOLDER, _MARKS, 1), b"")

    def _list(self) -> dict[str, int]:
        return patiently(lambda: segments.listed(self._store), self.read_patience)

    def _read_listed(self) -> None:
        known, sizes = list(self.tables), self._list()
        for mark in patiently(lambda: self._store.sizes(_MARKS), self.read_patience):
            if (name := mark.replace(_MARKS, segments.FOLDER, 1)) in sizes:
                self._note_damage(name, "an earlier attempt could not read it")
        new = [name for name in sizes if name not in self.tables and name not in self.damaged]
        with ThreadPoolExecutor(16) as threads:
            tables = list(threads.map(lambda name: self._read(name, sizes[name], segments.NARROW), new))
        with self._lock:
            self.tables |= {name: table for name, table in zip(new, tables, strict=True) if table is not None}
            for name in set(known) - sizes.keys():
                if len(table := self.tables.pop(name)):
                    first, last = table.slice(0, 1).to_pylist()[0], table["key"][len(table) - 1].as_py()
                    self._gone[name] = _Span(first["attempt"], first["sequence"], len(table), first["key"], last)

    def _successor(self, name: str) -> tuple[str, int]:
        """The segment that holds this one's rows, and where they start in it."""
        if name not in self._moved:
            if name not in self._gone:
                self.refresh()
            found = self._find(self._gone[name]) if name in self._gone else None
            if found is None:
                raise StoreError(f"{self._store.location}/{name} vanished while in use. Run the command again.")
            self._moved[name] = found
        return self._moved[name]

    def _find(self, span: _Span) -> tuple[str, int] | None:
        with self._lock:
            merged = [(name, table) for name, table in self.tables.items() if segments.is_merged(name)]
        for name, table in merged:
            same = (table["attempt"].to_numpy() == span.attempt) & (table["sequence"].to_numpy() == span.sequence)
            for start in map(int, np.flatnonzero(same[: len(table) - span.length + 1])):
                if (table["key"][start].as_py(), table["key"][start + span.length - 1].as_py()) == span[3:]:
                    return name, start
        return None

    def _read(self, name: str, size: int, columns: list[str]) -> pa.Table | None:
        try:
            return patiently(lambda: segments.read(self._store, name, size, columns), self.read_patience)
        except segments.Damaged as damage:
            self._note_damage(name, str(damage))
            return None

    def _note_damage(self, name: str, why: str) -> None:
        if name not in self.damaged:
            self.damaged.add(name)
            log.warning("%s/%s is damaged (%s). Its work is owed again.", self._store.location, name, why)

    def _payload_table(self, name: str) -> pa.Table | None:
        with self._lock:
            if name in self._cache:
                self._cache.move_to_end(name)
                return self._cache[name]
        if name in self._gone:
            raise segments.Vanished(name)
        if name in self.damaged:
            return None
        if (table := self._read(name, 0, ["payload"])) is None:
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

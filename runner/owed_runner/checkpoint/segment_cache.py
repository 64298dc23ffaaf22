"""Keeps track of the segments in one store, while a writer adds to them and compaction merges them."""

import contextlib
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from owed_loaders.errors import StoreError
from owed_loaders.store import Store, is_url
from owed_runner.checkpoint import segments
from owed_runner.checkpoint.columns import Texts
from owed_runner.checkpoint.retry import READ_RETRY_SECONDS, with_retries
from owed_runner.checkpoint.segments import Narrow

_MARKERS = "damaged"
_CACHE_BYTES, _CACHE_SEGMENTS = 6 << 20, 2
"""The cache of payloads holds up to this many bytes, but always has room for this many segments."""
log = logging.getLogger("owed")


class _Span(NamedTuple):
    """Enough about a deleted segment to find its rows in the one that it was merged into."""

    attempt: int
    sequence: int
    length: int
    first_key: bytes
    last_key: bytes


class SegmentCache:
    """Holds the narrow columns of every segment in a store, and the payloads of those used last.

    It is safe to use from several threads.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.tables: dict[str, Narrow] = {}
        """The narrow columns of each segment."""
        self.metadata: dict[str, dict[bytes, bytes]] = {}
        """The Parquet metadata of each segment that was read and has any."""
        self.damaged: set[str] = set()
        self.read_retry_seconds = READ_RETRY_SECONDS
        self._unmarked: set[str] = set()
        """Segments with damaged payloads, for which `mark_damage` has not yet stored a marker."""
        self._gone: dict[str, _Span] = {}
        """Segments that were read and are no longer listed."""
        self._moved: dict[str, tuple[str, int]] = {}
        """For a segment that is gone: the merged segment that holds its rows, and where they start."""
        self._cache: OrderedDict[str, Texts] = OrderedDict()
        self._lock, self._listing, self._reading = threading.Lock(), threading.Lock(), threading.Lock()

    @property
    def usable(self) -> list[str]:
        """The names of the segments that have been read and are not damaged."""
        with self._lock:
            return sorted(self.tables.keys() - self.damaged)

    def refresh(self) -> None:
        """Read the segments that are new, and drop those that are gone.

        A listing made during a merge can miss both the parts and the merged segment. So this lists again, and starts
        over if that shows a merged segment which it has not seen.
        """
        with self._listing:
            for tried in range(10):
                time.sleep(0.02 * tried)
                try:
                    self._read_listed()
                except segments.Vanished:
                    continue
                unseen = self._list().keys() - self.tables.keys() - self.damaged
                if not any(map(segments.is_merged, unseen)):
                    return
        raise StoreError(f"segments keep vanishing from {self._store.location}. Is something deleting them?")

    def add(self, name: str, records: Narrow, table: pa.Table) -> None:
        """Take in a segment that this process has just committed, so that it need not be read back."""
        with self._lock:
            self.tables[name] = records
        self._remember(name, Texts(table["payload"]))

    def payloads(self, name: str, rows: Sequence[int]) -> list[bytes | None]:
        """Fetch the payloads of these rows, even if the segment has been merged since. All None if it is damaged."""
        offset = 0
        while True:
            try:
                table = self._payload_column(name)
                break
            except segments.Vanished:
                name, further = self._successor(name)
                offset += further
        if table is None:
            return [None] * len(rows)
        return table.take(np.asarray(rows, np.int64) + offset)

    def mark_damage(self) -> None:
        """Store a marker for each segment whose payloads were found to be damaged.

        A plan reads no payloads, so without the marker it would not know that the segment's work is owed again.
        """
        while self._unmarked:
            self._store.put(self._unmarked.pop().replace(segments.FOLDER, _MARKERS, 1), b"")

    def _list(self) -> dict[str, int]:
        return with_retries(lambda: segments.listed(self._store), self.read_retry_seconds)

    def _read_listed(self) -> None:
        known, sizes = list(self.tables), self._list()
        for marker in with_retries(lambda: self._store.sizes(_MARKERS), self.read_retry_seconds):
            if (name := marker.replace(_MARKERS, segments.FOLDER, 1)) in sizes:
                self._note_damage(name, "an earlier attempt could not read it")
        new = [name for name in sizes if name not in self.tables and name not in self.damaged]

        def read(name: str) -> Narrow | None:
            table = self._read(name, sizes[name], segments.NARROW)
            if table is not None and table.schema.metadata:
                self.metadata[name] = table.schema.metadata
            return None if table is None else segments.narrow_of_table(table)

        with ThreadPoolExecutor(8 if is_url(self._store.location) else 2) as threads:
            tables = list(threads.map(read, new))
        with self._lock:
            self.tables |= {name: table for name, table in zip(new, tables, strict=True) if table is not None}
            for name in set(known) - sizes.keys():
                if len(keys := (table := self.tables.pop(name))["key"]):
                    ends = (keys[0].tobytes(), keys[-1].tobytes())
                    self._gone[name] = _Span(table["attempt"][0], table["sequence"][0], len(keys), *ends)

    def _successor(self, name: str) -> tuple[str, int]:
        """Return the merged segment that holds this one's rows, and where they start in it."""
        if name not in self._moved:
            if name not in self._gone:
                self.refresh()
            found = self._find_in_merged(self._gone[name]) if name in self._gone else None
            if found is None:
                raise StoreError(f"{self._store.location}/{name} vanished while in use. Run the command again.")
            self._moved[name] = found
        return self._moved[name]

    def _find_in_merged(self, span: _Span) -> tuple[str, int] | None:
        with self._lock:
            merged = [(name, table) for name, table in self.tables.items() if segments.is_merged(name)]
        for name, table in merged:
            same = (table["attempt"] == span.attempt) & (table["sequence"] == span.sequence)
            for start in map(int, np.flatnonzero(same[: max(0, len(same) - span.length + 1)])):
                if (table["key"][start].tobytes(), table["key"][start + span.length - 1].tobytes()) == span[3:]:
                    return name, start
        return None

    def _read(self, name: str, size: int, columns: list[str]) -> pa.Table | None:
        try:
            return with_retries(lambda: segments.read(self._store, name, size, columns), self.read_retry_seconds)
        except segments.Damaged as damage:
            self._note_damage(name, str(damage))
            return None

    def _note_damage(self, name: str, why: str) -> None:
        if name not in self.damaged:
            self.damaged.add(name)
            log.warning("%s/%s is damaged (%s). Its work is owed again.", self._store.location, name, why)

    def _payload_column(self, name: str) -> Texts | None:
        """Return a segment's payloads. Threads that miss the cache take turns, as most want the same segment."""
        with self._lock:
            texts = self._cache.get(name)
        with contextlib.nullcontext() if texts else self._reading:
            return self._cached_or_read(name)

    def _cached_or_read(self, name: str) -> Texts | None:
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
            return None
        self._remember(name, texts := Texts(table["payload"]))
        return texts

    def _remember(self, name: str, table: Texts) -> None:
        """Cache a segment's payloads, and evict those that were used longest ago."""
        with self._lock:
            self._cache[name] = table
            size = sum(each.nbytes for each in self._cache.values())
            while size > _CACHE_BYTES and len(self._cache) > _CACHE_SEGMENTS:
                size -= self._cache.popitem(last=False)[1].nbytes

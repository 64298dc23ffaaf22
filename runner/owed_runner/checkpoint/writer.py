"""Commits an attempt's records. About twice a second, all that have arrived become one segment."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

from owed_loaders.errors import StoreError
from owed_runner.checkpoint import attempts, segments
from owed_runner.checkpoint.checkpoint import Checkpoint, RecordRef
from owed_runner.checkpoint.lease import Lease
from owed_runner.checkpoint.retry import WRITE_RETRY_SECONDS, with_retries
from owed_runner.records.record import Record

INTERVAL = 0.55
"""Seconds between commits."""
_MAX_LAG = 1.0
"""The writer is lagging once a record has waited this many seconds."""
_RETRY_SECONDS_WHEN_STOPPING = 10.0
_LATE = 1 << 30
"""Added to a sequence number, it gives one that no attempt reaches."""

OnCommit: TypeAlias = Callable[[list[RecordRef]], None]


class Writer:
    """The only writer of an attempt's records. It belongs to one event loop, on which `run` must be running."""

    def __init__(self, checkpoint: Checkpoint, attempt: int, lease: Lease) -> None:
        self._checkpoint, self._lease = checkpoint, lease
        self._attempt = attempt
        self._sequence = self._bytes = self._count = 0
        self._batches: list[tuple[Sequence[Record], OnCommit]] = []
        self._oldest_waiting: float | None = None
        self._oldest_in_commit: float | None = None
        self._wake = asyncio.Event()
        self._closing = False
        self._give_up_at = float("inf")

    @property
    def is_lagging(self) -> bool:
        """Whether records have waited too long, or too many bytes are waiting.

        No new calls are sent while this is true, which bounds both memory and what a crash can lose.
        """
        oldest = self._oldest_in_commit or self._oldest_waiting
        return segments.is_large(self._bytes, self._count) or (
            oldest is not None and time.monotonic() - oldest > _MAX_LAG
        )

    def add(self, records: Sequence[Record], on_commit: OnCommit) -> None:
        """Queue records for the next commit. Once they are stored, `on_commit` is called with where they are."""
        self._batches.append((records, on_commit))
        self._count += len(records)
        self._bytes += sum(len(record.payload) for record in records)
        if segments.is_large(self._bytes, self._count):
            self._wake.set()
        self._oldest_waiting = self._oldest_waiting or time.monotonic()

    async def flush(self) -> None:
        """Wait until all that was added so far is committed."""
        done = asyncio.Event()
        self.add([], lambda _: done.set())
        await done.wait()

    def commit_now(self) -> None:
        """Start the next commit without waiting for the interval, as when few more records are coming."""
        self._wake.set()

    def shorten_retries(self) -> None:
        """Wait only a few more seconds for a store that is down, because the attempt is being stopped."""
        self._give_up_at = min(self._give_up_at, time.monotonic() + _RETRY_SECONDS_WHEN_STOPPING)

    def close(self) -> None:
        """Make `run` commit what is left, and return."""
        self._closing = True
        self._wake.set()

    async def run(self) -> None:
        """Commit until closed. Raises StoreError if the store stays down."""
        due = time.monotonic() + INTERVAL
        while self._batches or not self._closing:
            if not self._closing:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), due - time.monotonic())
            self._wake.clear()
            due = time.monotonic() + INTERVAL
            await self._commit_waiting()

    async def _commit_waiting(self) -> None:
        batches, self._batches, self._bytes, self._count = self._batches, [], 0, 0
        self._oldest_in_commit, self._oldest_waiting = self._oldest_waiting, None
        records = [record for batch, _ in batches for record in batch]
        try:
            name = await asyncio.to_thread(self._commit, records) if records else ""
        except StoreError as error:
            lost = len(records) + sum(len(batch) for batch, _ in self._batches)
            raise StoreError(f"{error} {lost:,} results could not be saved, and are still owed.") from error
        self._oldest_in_commit, row = None, 0
        for batch, on_commit in batches:
            on_commit(list(map(RecordRef, itertools.repeat(name), range(row, row + len(batch)))))
            row += len(batch)

    def _commit(self, records: Sequence[Record]) -> str:
        """Store the records as one segment, and return its name. It blocks, so it runs in a thread."""
        self._sequence += 1
        return with_retries(
            lambda: self._put(records), WRITE_RETRY_SECONDS, lambda: time.monotonic() > self._give_up_at
        )

    def _put(self, records: Sequence[Record]) -> str:
        attempt, sequence = self._rank()
        narrow = segments.narrow_of_records(records, attempt, sequence)
        table = segments.table_of(narrow, [record.payload for record in records])
        name, data = segments.encode(table, attempt, sequence)
        self._checkpoint.store.put(name, data)
        self._checkpoint.own_segments.add(name, narrow, table)
        return name

    def _rank(self) -> tuple[int, int]:
        """The attempt and sequence to store a commit under.

        Of two answers to a trial, the earlier attempt's counts. So once another attempt has taken over, what this one
        still commits is filed after all of that one's records, and displaces no answer that it has graded and reported.
        """
        if not self._lease.is_confirmed and (latest := attempts.latest_number(self._checkpoint.store)) > self._attempt:
            return latest, _LATE + self._sequence
        return self._attempt, self._sequence

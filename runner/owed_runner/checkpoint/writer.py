"""Commits an attempt's records. About twice a second, all that have arrived become one segment.

Every few seconds, the new tokens of the long replies that are in flight become one object of partial replies too.
"""

import asyncio
import contextlib
import copy
import itertools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from owed_loaders.errors import StoreError
from owed_runner.checkpoint import attempts, committed_usage, segments
from owed_runner.checkpoint.checkpoint import Checkpoint, RecordRef
from owed_runner.checkpoint.lease import Lease
from owed_runner.checkpoint.partial_replies import PartialCommit
from owed_runner.checkpoint.partial_writer import PartialWriter
from owed_runner.checkpoint.retry import WRITE_RETRY_SECONDS, with_retries
from owed_runner.records.record import Record
from owed_runner.records.usage import Usage

INTERVAL = 0.55
"""Seconds between commits."""
PARTIAL_INTERVAL = 2.5
"""The fewest seconds between commits of partial replies."""
_MAX_LAG = 1.0
"""The writer is lagging once a record has waited this many seconds."""
_RETRY_SECONDS_WHEN_STOPPING = 10.0
_LATE = 1 << 30
"""Added to the sequence number of a late commit, so that it sorts after all of an attempt's own commits."""
log = logging.getLogger("owed")

T = TypeVar("T")
OnCommit: TypeAlias = Callable[[list[RecordRef]], None]


class Writer:
    """The only writer of an attempt's records. It belongs to one event loop, on which `run` must be running."""

    def __init__(self, checkpoint: Checkpoint, attempt: int, lease: Lease, usage: Mapping[str, Usage]) -> None:
        """`usage` is the attempt's running total. Each commit stores a copy of it."""
        self._checkpoint, self._lease, self._usage = checkpoint, lease, usage
        self._attempt = attempt
        self.partial = PartialWriter(checkpoint.partial_replies, checkpoint.store, attempt)
        self._saving_partial: asyncio.Task[None] | None = None
        self._partial_due = 0.0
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
            self._start_partial_commit()
            await self._commit_waiting()
        if self._saving_partial:
            await self._saving_partial
        await self._save_partial(self.partial.next_commit(self._usage_now, is_last=True, may_merge=False))

    def _start_partial_commit(self) -> None:
        """Commit partial replies in the background, so that a large commit doesn't delay the commits of records."""
        if self._closing or time.monotonic() < self._partial_due:
            return
        if self._saving_partial:
            if not self._saving_partial.done():
                return
            self._saving_partial.result()
        self._partial_due = time.monotonic() + PARTIAL_INTERVAL
        commit = self.partial.next_commit(self._usage_now, is_last=False, may_merge=self._lease.is_confirmed)
        self._saving_partial = asyncio.create_task(self._save_partial(commit))

    async def _save_partial(self, commit: PartialCommit | None) -> None:
        """A failure here loses no answer, so it doesn't end the attempt."""
        if commit:
            try:
                await asyncio.to_thread(self._with_retries, lambda: self.partial.put(commit))
            except StoreError as error:
                log.warning("The tokens of the replies in flight could not be saved: %s", error)
                self.partial.note_failure()
        if self.partial.has_obsolete_objects:
            with contextlib.suppress(StoreError):  # It is tried again after the next commit, and at the attempt's end.
                await asyncio.to_thread(self.partial.delete, lambda: self._lease.is_confirmed and not self._closing)

    def _usage_now(self) -> dict[str, Usage]:
        return {name: copy.copy(used) for name, used in self._usage.items()}

    async def _commit_waiting(self) -> None:
        batches, self._batches, self._bytes, self._count = self._batches, [], 0, 0
        self._oldest_in_commit, self._oldest_waiting = self._oldest_waiting, None
        records = [record for batch, _ in batches for record in batch]
        try:
            name = await asyncio.to_thread(self._commit, records, self._usage_now()) if records else ""
        except StoreError as error:
            lost = len(records) + sum(len(batch) for batch, _ in self._batches)
            raise StoreError(f"{error} {lost:,} results could not be saved, and are still owed.") from error
        self.partial.forget(records)
        self._oldest_in_commit, row = None, 0
        for batch, on_commit in batches:
            on_commit(list(map(RecordRef, itertools.repeat(name), range(row, row + len(batch)))))
            row += len(batch)

    def _commit(self, records: Sequence[Record], usage: Mapping[str, Usage]) -> str:
        """Store the records as one segment, and return its name. It blocks, so it runs in a thread."""
        self._sequence += 1
        began = time.time()  # A retry must write the same bytes.
        return self._with_retries(lambda: self._put(records, usage, began))

    def _with_retries(self, write: Callable[[], T]) -> T:
        return with_retries(write, WRITE_RETRY_SECONDS, lambda: time.monotonic() > self._give_up_at)

    def _put(self, records: Sequence[Record], usage: Mapping[str, Usage], began: float) -> str:
        attempt, sequence = self._rank()
        narrow = segments.narrow_of_records(records, attempt, sequence, began)
        table = segments.table_of(narrow, [record.payload for record in records])
        metadata = committed_usage.as_metadata(usage) if attempt == self._attempt else {}
        name, data = segments.encode(table, attempt, sequence, metadata)
        self._checkpoint.store.put(name, data)
        self._checkpoint.own_segments.add(name, narrow, table)
        return name

    def _rank(self) -> tuple[int, int]:
        """The attempt and sequence to store a commit under.

        Of two answers to a trial, the earlier attempt's counts. So once another attempt has taken over, this attempt's
        late commits sort after all the newer attempt's records, and displace no answer that the newer attempt has
        graded and reported.
        """
        if not self._lease.is_confirmed and (latest := attempts.latest_number(self._checkpoint.store)) > self._attempt:
            return latest, _LATE + self._sequence
        return self._attempt, self._sequence

"""Reads a run's records: those of its own segments, and the good ones of any runs that it reuses.

`Index` holds everything but the payloads in memory, and says which record counts for a key. `Checkpoint` keeps the
index up to date, and fetches payloads.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from owed_loaders.store import Store
from owed_runner.checkpoint import segments
from owed_runner.checkpoint.amendments import Amendment, Amendments, Overlay
from owed_runner.checkpoint.discards import Discards, RecordId
from owed_runner.checkpoint.partial_replies import PartialReplies
from owed_runner.checkpoint.segment_cache import SegmentCache
from owed_runner.checkpoint.segments import DTYPES, KINDS, Narrow
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.record import ABSENT, Status


class RecordRef(msgspec.Struct, frozen=True, gc=False):
    """Where a record's payload is. It stays valid when the index is rebuilt, and when the segment is merged."""

    segment: str
    row: int
    source: int = 0
    """Whose segment it is: 0 for this run's, or n for that of the nth run that it reuses."""


class Cutoff(NamedTuple):
    """Where a run's records ended at some time in the past."""

    attempt: int
    copies: int
    """The sequence of the last commit of copies from other runs."""


class Index:
    """The narrow columns (all but the payload) of every record, sorted so that a key's first record is what counts.

    A record is named by its position in the columns, and -1 means that there is none. Every column but `key` ends in a
    blank entry, so that it can be indexed with -1 too.
    """

    def __init__(
        self,
        tables: Sequence[Narrow],
        sources: Sequence[int],
        amended: Sequence[Mapping[int, Amendment]] = (),
        left_out: Sequence[Mask] = (),
        discards: Sequence[Discards] = (),
    ) -> None:
        """`tables` holds the narrow columns of each segment, and `sources` says whose it is, as `RecordRef` does.

        `amended` gives each segment's amendments by row. The tables must already show them. `left_out` marks each
        segment's records that don't count at all, such as those that each source's `discards` set aside.
        """
        self.discards, *self._reused_discards = discards or [Discards()]

        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([np.zeros(0, DTYPES[name]), *(table[name] for table in tables)])

        counts = [len(table["key"]) for table in tables]
        codes, is_reused = joined("status"), np.repeat(np.array(sources, bool), counts)
        attempt, sequence, limit = map(joined, ("attempt", "sequence", "limit"))
        # Stable sorts, from the weakest criterion to the strongest: age (this run's own first), then status.
        order = np.argsort(
            (attempt.astype(np.int64) << 31 | sequence) + (is_reused.astype(np.int64) << 62), kind="stable"
        )
        if max(sources, default=0) > 1:  # By age, the shorter of two runs' draws would tend to be the one that counts.
            order = order[np.argsort(np.repeat(sources, counts)[order], kind="stable")]
        order = order[np.argsort(codes[order], kind="stable")]
        # Of another run's records, only the good ones count. Among timeouts, the largest limit comes first.
        order = order[(~is_reused | (codes == Status.OK.code))[order]]
        if left_out:
            order = order[~np.concatenate(left_out)[order]]
        timeouts = np.flatnonzero(codes[order] == Status.TIMEOUT.code)
        order[timeouts] = order[timeouts][np.argsort(-limit[order[timeouts]], kind="stable")]

        def ordered(values: NDArray[Any], blank: object = 0) -> NDArray[Any]:
            column = np.empty(len(order) + 1, values.dtype)
            np.take(values, order, out=column[:-1], mode="clip")
            column[-1] = blank
            return column

        def optional(name: str) -> NDArray[Any]:
            if not any(name in table for table in tables):  # Then it takes no memory.
                return np.broadcast_to(np.zeros(1, DTYPES[name]), len(order) + 1)
            zeros = np.zeros(max(counts), DTYPES[name])
            return ordered(np.concatenate([table.get(name, zeros[: len(table["key"])]) for table in tables]))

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
        self.attempt: NDArray[np.int32] = ordered(np.where(is_reused, 0, attempt).astype(np.int32))
        self.sequence: NDArray[np.int32] = ordered(sequence)
        self.is_reused: Mask = ordered(is_reused)
        self.has_tokens: Mask = optional("has_tokens")
        self.parent: NDArray[np.int64] = optional("parent")
        self.kept_tokens: NDArray[np.int32] = optional("kept_tokens")
        self.time: NDArray[np.float64] = optional("time")
        """When it was committed, in Unix seconds, or 0 if the first release wrote it."""
        self.used_fallback: Mask = optional("used_fallback")
        self.has_parents = any("parent" in table for table in tables)

        self.amendments: dict[int, Amendment] = {}
        """By position."""
        for position in np.flatnonzero(np.isin(self.segment[:-1], np.flatnonzero(list(map(len, amended))))).tolist():
            if amendment := amended[self.segment[position]].get(int(self.row[position])):
                self.amendments[position] = amendment
        self.is_flawed: Mask = np.zeros(len(self.status), np.bool_)
        """Whether an earlier release wrongly stored the record as final."""
        self.is_flawed[[position for position, each in self.amendments.items() if each.flaw]] = True

    @cached_property
    def is_conditional(self) -> Mask:
        """The records that may not count, whatever their status: flawed ones, and those tied to a context length."""
        met_context: Mask = (self.limit != 0) & (self.status <= Status.FAILED.code)
        return self.is_flawed | met_context

    @cached_property
    def has_conditional(self) -> bool:
        return bool(self.is_conditional.any())

    @cached_property
    def rivals(self) -> Positions:
        """Every record of the keys that have a conditional one, in order."""
        return np.flatnonzero(keys.find(self.key, self.key[self.is_conditional[:-1]]) >= 0)

    def find(self, wanted: Sequence[Keys]) -> list[Positions]:
        """For each array of keys, return the positions of the records that count, with -1 for a key that has none.

        Each call sorts the whole index, so ask for all the keys at once.
        """
        if not wanted:
            return []
        found = keys.find(np.concatenate(wanted), self.key)
        return [found[start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(map(len, wanted))])]

    def find_all(self, wanted: Sequence[Keys]) -> Iterator[tuple[Positions, Positions]]:
        """Pair each array's keys with every final record of an answer that they have, whether or not it counts.

        For each array it gives the positions of those keys in it, and the positions of their records.
        """
        if not wanted:
            return
        records = np.flatnonzero(self.is_answer & (self.status <= Status.TIMEOUT.code))
        stored = self.key[records]
        groups = keys.find(stored, stored)
        sizes = np.append(np.bincount(groups, minlength=len(stored)), 0)
        grouped, starts = records[np.argsort(groups, kind="stable")], np.cumsum(sizes) - sizes
        found = keys.find(np.concatenate(wanted), stored)
        for firsts in np.split(found, np.cumsum([len(each) for each in wanted])[:-1]):
            asked = np.repeat(np.arange(len(firsts)), sizes[firsts])
            yield asked, grouped[starts[firsts[asked]] + np.arange(len(asked)) - np.searchsorted(asked, asked)]

    def ids(self, positions: Positions) -> NDArray[np.int64]:
        """Return the number by which `parent` names each of these records."""
        return keys.record_ids(self.key[positions], self.digest[positions])

    def discard_ids(self, positions: Positions) -> list[RecordId]:
        """Return the id by which a discard names each of these records."""
        return list(map(RecordId, *(column[positions].tolist() for column in (self.key, self.attempt, self.digest))))

    def was_shortened(self, positions: Positions) -> Mask:
        """Return which of these records were cut from a longer reply, so that nothing was bought for them."""
        kept = self.kept_tokens[positions]
        shortened: Mask = (self.parent[positions] != 0) & (kept > 0) & (kept == self.completion_tokens[positions])
        return shortened

    def latest(self, wanted: Keys) -> Positions:
        """Return the position of each key's newest record, or -1. That need not be the record that counts."""
        newest_first = np.append(np.lexsort((-self.sequence[:-1], -self.attempt[:-1])), -1)
        latest: Positions = newest_first[keys.find(wanted, self.key[newest_first[:-1]])]
        return latest

    def final_attempts(self, wanted: Keys) -> Positions:
        """For each of these distinct keys, the last attempt in which its call ended for good, or -1.

        A reply that is never owed again counts for every later attempt too.
        """
        owners = keys.find(self.key, wanted)
        final = np.flatnonzero((owners >= 0) & (self.status[:-1] <= Status.TIMEOUT.code))
        is_settled = self.has(Status.OK, final) & ~self.is_conditional[final]
        attempts = np.full(len(wanted), -1, np.int64)
        np.maximum.at(attempts, owners[final], np.where(is_settled, np.iinfo(np.int32).max, self.attempt[final]))
        return attempts

    def is_biased(self, trials: Keys, answers: Positions) -> Mask:
        """Which trials had an answer discarded for how it came out: here, or in the run that gives their answer."""
        found = self.discards.biased(trials)
        for discards in self._reused_discards:
            found |= self.is_reused[answers] & discards.biased(trials)
        return found

    def restarted_at(self, trial: bytes) -> str | None:
        """The time of the trial's last discard, in this run or in one that it reuses."""
        discards = (self.discards, *self._reused_discards)
        return max((found.time for each in discards if (found := each.latest_of(trial))), default=None)

    def has(self, status: Status, positions: Positions) -> Mask:
        """Return which of these records have this status."""
        matches: Mask = self.status[positions] == status.code
        return matches


class Checkpoint:
    """A run's records. `index` is empty until the first `refresh`, and is replaced whenever the segments change."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.cutoff: Cutoff | None = None
        """If it is set before the first `refresh`, later records are left out."""
        self.attempt_starts: Mapping[int, float] = {}
        """When each attempt began, in Unix seconds."""
        self.own_segments = SegmentCache(store)
        self.partial_replies = PartialReplies(store, self._final_attempts)
        self._sources = [self.own_segments]
        self._overlays = [Overlay(Amendments())]
        """One for each source, as in `_discards`."""
        self._discards = [Discards()]
        self._last_copy_written = 0
        self._indexed: list[tuple[int, str]] = []
        """The source and name of each segment, by its number in `index.segment`."""
        self.index = Index([], [])

    def reuse(self, other: "Checkpoint") -> None:
        """Let another run's answers and grades count where this one has none. It is read once, and never written."""
        self._sources.append(other.own_segments)
        self._overlays.append(other._overlays[0])
        self._discards.append(other._discards[0])
        self._reindex()

    @property
    def discards(self) -> Discards:
        return self._discards[0]

    def set_discards(self, discards: Discards) -> None:
        """Leave out the records that these discards set aside, in place of any earlier ones."""
        self._discards[0], self._indexed = discards, []
        self._reindex()

    def times(self, positions: Positions) -> NDArray[np.float64]:
        """When each record was stored, in Unix seconds, or NaN. For one without a time, its attempt's start."""
        times = np.array(self.index.time[positions])
        attempts = self.index.attempt[positions][times == 0].tolist()
        times[times == 0] = [self.attempt_starts.get(attempt, np.nan) for attempt in attempts]
        return times

    @property
    def last_copy(self) -> int:
        """The sequence of the last commit of copies from other runs, or 0."""
        tables = map(self.own_segments.tables.__getitem__, self.own_segments.usable)
        read = (int(each["sequence"][each["attempt"] == 0].max(initial=0)) for each in tables)
        return max([self._last_copy_written, *read])

    def amend(self, amendments: Amendments) -> None:
        """Read this run's records with these amendments, in place of any earlier ones."""
        earlier, self._overlays[0] = self._overlays[0], Overlay(amendments)
        if amendments.found or earlier:
            self._indexed = []
            self._reindex()

    def refresh(self) -> bool:
        """Read the segments that are new, and say whether `index` or the partial replies changed."""
        self.own_segments.refresh()
        return self._reindex() | self.partial_replies.refresh()

    def refs(self, positions: Positions) -> list[RecordRef]:
        """Turn positions in the current index into references to their payloads."""
        located = zip(self.index.segment[positions].tolist(), self.index.row[positions].tolist(), strict=True)
        return [RecordRef(self._indexed[segment][1], row, self._indexed[segment][0]) for segment, row in located]

    def payloads(self, refs: Sequence[RecordRef]) -> list[bytes | None]:
        """Fetch each payload, or None where its segment turns out to be damaged."""
        by_segment: dict[tuple[int, str], list[int]] = {}
        for position, ref in enumerate(refs):
            by_segment.setdefault((ref.source, ref.segment), []).append(position)
        found: list[bytes | None] = [None] * len(refs)
        for (source, name), positions in by_segment.items():
            payloads = self._sources[source].payloads(name, [refs[position].row for position in positions])
            amended = self._overlays[source].rows(name)
            for position, payload in zip(positions, payloads, strict=True):
                amendment = amended and amended.get(refs[position].row)
                found[position] = amendment.payload(payload) if amendment and payload else payload
        return found

    def payloads_at(self, found: Positions) -> list[bytes | None]:
        """Fetch payloads by their positions in the index, with None for -1."""
        payloads: list[bytes | None] = [None] * len(found)
        stored = np.flatnonzero(found >= 0)
        for position, payload in zip(stored.tolist(), self.payloads(self.refs(found[stored])), strict=True):
            payloads[position] = payload
        return payloads

    def copy_reused(self, positions: Positions) -> int:
        """Copy into this run any of these records that belong to another run, and return how many there were.

        This run then no longer depends on the other.
        """
        if len(self._sources) == 1:
            return 0
        reused = np.unique(positions[self.index.is_reused[positions]])
        reused = reused[np.argsort(self.index.segment[reused], kind="stable")]
        sequence, copied = self.last_copy, 0
        by_segment = np.split(reused, np.flatnonzero(np.diff(self.index.segment[reused])) + 1) if len(reused) else ()
        for group in by_segment:
            source, name = self._indexed[self.index.segment[group[0]]]
            rows = self.index.row[group].tolist()
            payloads = self.payloads_at(group)
            if None not in payloads:
                sequence, copied = sequence + 1, copied + len(rows)
                # No attempt of this run made them, so they get the attempt number 0.
                records = {column: values[rows] for column, values in self._table(source, name).items()}
                records["attempt"][:], records["sequence"][:] = 0, sequence
                table = segments.table_of(records, [payload or b"" for payload in payloads])
                self.store.put(*segments.encode(table, 0, sequence))
                self._last_copy_written = sequence
        return copied

    def _reindex(self) -> bool:
        names = [(number, name) for number, cache in enumerate(self._sources) for name in cache.usable]
        if names == self._indexed:
            return False
        tables = [self._table(number, name) for number, name in names]
        amended = [self._overlays[number].rows(name) for number, name in names]
        sources = [number for number, _ in names]
        left_out = list(map(self._left_out, sources, tables)) if self.cutoff or any(self._discards) else []
        self._indexed, self.index = names, Index(tables, sources, amended, left_out, self._discards)
        return True

    def _left_out(self, source: int, table: Narrow) -> Mask:
        found = self._discards[source].hides(table, is_reused=False)
        if source:
            found |= self.discards.hides(table, is_reused=True)
        elif self.cutoff:
            found |= table["attempt"] > self.cutoff.attempt
            found |= (table["attempt"] == 0) & (table["sequence"] > self.cutoff.copies)
        return found

    def _final_attempts(self, wanted: Keys) -> Positions:
        """A partial reply is obsolete once its call has ended for good, or its trial has been discarded."""
        ended = self.index.final_attempts(wanted)
        return np.maximum(ended, self.discards.last_attempts(wanted)) if self.discards else ended

    def _table(self, source: int, name: str) -> Narrow:
        return self._overlays[source].table(name, self._sources[source].tables[name])

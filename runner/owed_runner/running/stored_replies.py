"""Making one cell's answers out of replies that were bought under other token limits: cutting and continuing them."""

import asyncio
import itertools
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.models import context_length, continuation
from owed_runner.models.outcome import Outcome, Payload, read_payload
from owed_runner.planning.draws import ReuseAction, reuse_actions
from owed_runner.planning.limit_variants import ReplyGroup
from owed_runner.planning.plan import CellWork
from owed_runner.records import keys
from owed_runner.records.keys import Positions
from owed_runner.records.record import Record, Status

_CHUNK = 256
"""How many stored replies are in memory at once."""


class _Start(NamedTuple):
    token_ids: Sequence[int]
    parent: int


class StoredReplies:
    """Reads the replies in `CellState.sources`, and makes the records of their cuts and continuations."""

    def __init__(self, work: CellWork, checkpoint: Checkpoint) -> None:
        self._work, self._state, self._checkpoint = work, work.state, checkpoint
        self._starts: dict[bytes, _Start] = {}
        self.unreadable = np.zeros(len(work.state), np.bool_)
        """The trials whose stored replies turned out to be damaged. They stay owed."""

    async def load_starts(self) -> None:
        """Read the stored tokens from which the cell's replies are continued."""
        if self._work.kept_tokens:
            await asyncio.to_thread(self._load_starts)

    def partial_origins(self) -> Iterator[tuple[bytes, bytes, int, bool]]:
        """Each key whose start is taken from a partial reply, with what `PartialWriter.note_origin` needs."""
        for trial, origin in self._work.starts.partial_keys.items():
            if start := self._starts.get(key := self._state.answer_keys[trial].tobytes()):
                yield key, origin, len(start.token_ids), bool(start.parent)

    def start_of(self, key: bytes) -> tuple[int, ...]:
        return tuple(self._starts[key].token_ids) if key in self._starts else ()

    def record(self, outcome: Outcome) -> Record:
        """The record of an outcome that was bought. Its `parent` is the stored reply that the call continued, if any.

        A reply that restarted from nothing has no parent. A failed call keeps its parent, since the failure is how that
        draw ended.
        """
        record = outcome.record("answer")
        start = self._starts.pop(outcome.key, None)
        if not start or (outcome.status is Status.OK and not outcome.kept_tokens):
            return record
        # After an engine's restart, a call also keeps tokens that this attempt bought.
        kept = min(len(start.token_ids), outcome.kept_tokens)
        return msgspec.structs.replace(record, parent=start.parent, kept_tokens=kept)

    def cuts(self) -> Iterator[list[tuple[int, Record]]]:
        """The trials whose answers are cut from stored replies, with those answers, a chunk at a time. It blocks."""
        for group in self._state.selections:
            trials = group.trials[group.trials < len(self._state)]
            for chunk in self._read(trials[self._work.cut[trials]]):
                yield [(trial, self._cut(group, trial, payload, parent)) for trial, payload, parent in chunk]

    def answer_from(self, longer: Record, limit: float, group: ReplyGroup, trial: int) -> Record | None:
        """A trial's answer, given a record that was just bought with a higher `limit`. It may be that same record.

        The rules are the planner's, so that a later plan finds the same answer. None if the record gives none.
        """
        if longer.status is Status.FAILED and longer.limit and not longer.parent:
            return longer  # Its prompt is too long.
        if longer.status is not Status.OK or not (longer.has_tokens or group.is_greedy or limit == group.limit):
            return None
        (action,) = reuse_actions(
            group,
            limits=np.array([limit]),
            tokens=np.array([longer.completion_tokens]),
            truncated=np.array([longer.truncated]),
            has_tokens=np.array([longer.has_tokens]),
            contexts=np.array([longer.limit]),
            can_continue=False,
        )
        if action == ReuseAction.CUT:
            parent = int(keys.record_ids(keys.column(longer.key), keys.column(longer.digest))[0])
            return self._cut(group, trial, read_payload(longer.payload), parent)
        return longer if action == ReuseAction.KEEP else None

    def _cut(self, group: ReplyGroup, trial: int, payload: Payload, parent: int) -> Record:
        limit, key = int(group.limit), self._state.answer_keys[trial].tobytes()
        if payload.reply and payload.reply.completion_tokens > limit:
            payload = continuation.shortened(payload, limit, group.model, group.identity.sampling)
        needed = context_length.at_least(payload.reply.context_needed if payload.reply else 0)
        record = Outcome(key, Status.OK, payload, needed).record("answer")
        return msgspec.structs.replace(record, parent=parent, kept_tokens=record.completion_tokens)

    def _load_starts(self) -> None:
        work, state, partial_replies = self._work, self._state, self._checkpoint.partial_replies
        continued = np.flatnonzero(work.buy & (state.sources >= 0))
        for trial, payload, parent in itertools.chain.from_iterable(self._read(continued)):
            assert payload.reply is not None
            self._starts[state.answer_keys[trial].tobytes()] = _Start(array("I", payload.reply.token_ids), parent)
        for trial, partial_key in work.starts.partial_keys.items():
            if work.buy[trial] and not self.unreadable[trial]:
                key = state.answer_keys[trial].tobytes()
                tokens = array("I", partial_replies.token_ids(partial_key)[: work.starts.lengths[trial]])
                earlier, parent = self._starts.get(key, _Start(array("I"), 0))
                if tokens[: len(earlier)] == earlier:  # Otherwise the partial reply is another draw.
                    self._starts[key] = _Start(tokens, parent)

    def _read(self, trials: Positions) -> Iterator[list[tuple[int, Payload, int]]]:
        """Each trial with the payload and the id of its source, in the order in which they are stored."""
        index, sources = self._state.index, self._state.sources
        trials = trials[np.argsort(index.segment[sources[trials]], kind="stable")]
        for start in range(0, len(trials), _CHUNK):
            chunk = trials[start : start + _CHUNK]
            payloads = self._checkpoint.payloads_at(sources[chunk])
            self.unreadable[chunk] = [each is None for each in payloads]
            found = zip(chunk.tolist(), payloads, index.ids(sources[chunk]).tolist(), strict=True)
            yield [(trial, read_payload(payload), parent) for trial, payload, parent in found if payload]

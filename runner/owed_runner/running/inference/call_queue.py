"""The calls that one model is owed, from when they are queued until they have ended."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from owed_runner.models.outcome import Outcome, Payload
from owed_runner.models.request import Call
from owed_runner.records.record import Status

_NARROWING = 8
"""After each crash, the calls that were in the engine are tried in groups this many times smaller."""
_CRASHES_ALONE = 2
"""A call fails for good once it has crashed the engine this often with no other call in it."""
_TAKEN_BYTES = 4 << 20
"""A replica takes about this much at once, at most. Sending calls to it makes several copies of them."""


def prompt_bytes(call: Call) -> int:
    """Roughly the size of a call's messages."""
    messages = call.request.messages
    return len(messages) if isinstance(messages, bytes) else sum(len(each.text) for each in messages)


@dataclass(eq=False)
class CallBatch:
    """Calls that one caller has queued together, and waits for."""

    calls: Iterator[list[Call]]
    """In groups that share a prefix, so that one replica should get a whole group. Each is made when it is needed."""
    left: int
    deliver: Callable[[list[Outcome]], None]
    unmade: int = 0
    """How many calls `calls` has yet to give. If the iterator ends early, the rest are not bought."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)


SentCalls: TypeAlias = dict[bytes, tuple[Call, CallBatch]]
"""The calls that one replica has, by key."""


@dataclass
class _Suspicion:
    """What is known of a call that was in an engine when it crashed."""

    group_size: int = 1
    """How many calls, itself included, may next be in its engine at once."""
    crashes_alone: int = 0


class CallQueue:
    """Hands calls to the replicas of one model, and takes them back from a replica that is lost.

    Calls that were in an engine when it crashed go last, in ever smaller groups, until the one to blame is alone.
    """

    def __init__(self) -> None:
        self.owed = 0
        """The calls that have not ended."""
        self.unsent = 0
        """The owed calls that no replica has been sent."""
        self._open: set[CallBatch] = set()
        self._unstarted: deque[CallBatch] = deque()
        self._groups: dict[int, deque[tuple[Call, CallBatch]]] = {}
        """The unsent calls of each replica's current group, by the id of its `SentCalls`."""
        self._returned: deque[tuple[Call, CallBatch]] = deque()
        self._suspects: deque[tuple[Call, CallBatch]] = deque()
        self._suspicion: dict[bytes, _Suspicion] = {}
        self._lost_tries: dict[bytes, tuple[str, ...]] = {}

    def add(self, batch: CallBatch) -> None:
        self.owed += batch.left
        self.unsent += batch.left
        batch.unmade = batch.left
        self._open.add(batch)
        self._unstarted.append(batch)

    def take(self, most: int, sent: SentCalls) -> list[Call]:
        """The next calls for one replica, which are added to its `sent`.

        A replica with a suspect call gets no others.
        """
        if most <= 0 or (self._suspicion and next(iter(sent), None) in self._suspicion):
            return []
        taken, size = [], 0
        for pair in itertools.islice(self._next_for(self._groups.setdefault(id(sent), deque())), most):
            taken.append(pair)
            if (size := size + prompt_bytes(pair[0])) >= _TAKEN_BYTES:
                break
        if not taken and not sent:
            while self._suspects and len(taken) < (
                most := min(most, self._suspicion[self._suspects[0][0].key].group_size)
            ):
                taken.append(self._suspects.popleft())
        self.unsent -= len(taken)
        sent.update((pair[0].key, pair) for pair in taken)
        return [call for call, _ in taken]

    def is_last_try(self, call: Call) -> bool:
        """Whether one more crash would make this call fail for good."""
        return call.key in self._suspicion and self._suspicion[call.key].crashes_alone >= _CRASHES_ALONE - 1

    def allow_one_more_crash(self, call: Call) -> None:
        self._suspicion[call.key].crashes_alone -= 1

    def settle(self, outcomes: Sequence[Outcome], sent: SentCalls) -> None:
        """Deliver outcomes to those who queued their calls."""
        by_batch: dict[CallBatch, list[Outcome]] = {}
        for outcome in outcomes:
            by_batch.setdefault(sent.pop(outcome.key)[1], []).append(self._with_lost_tries(outcome))
        for batch, own in by_batch.items():
            batch.deliver(own)
            self._count_ended(batch, len(own))

    def note_loss(self, begun: Iterable[bytes], why: str) -> None:
        """Add a lost replica to the errors of the calls that it had begun."""
        for key in begun:
            self._lost_tries[key] = (*self._lost_tries.get(key, ()), why)

    def note_crash(self, begun: Sequence[bytes]) -> list[Outcome]:
        """Suspect the calls that were in an engine when it crashed, and give the outcomes of any that now fail."""
        for key in begun:
            suspicion = self._suspicion.setdefault(key, _Suspicion())
            suspicion.group_size = max(1, len(begun) // _NARROWING)
            suspicion.crashes_alone += len(begun) == 1
        culprits = [key for key in begun if self._suspicion[key].crashes_alone >= _CRASHES_ALONE]
        return [
            Outcome(key, Status.FAILED, Payload(None, 0, ("this prompt alone crashed the engine twice",)))
            for key in culprits
        ]

    def give_back(self, sent: SentCalls) -> None:
        """Queue again all that a replica had when it ended."""
        for key, pair in sent.items():
            (self._suspects if key in self._suspicion else self._returned).append(pair)
        self._returned += self._groups.pop(id(sent), ())
        self.unsent += len(sent)
        sent.clear()

    def abandon(self) -> None:
        """Wake every caller that is waiting, since no replica will take their calls."""
        for batch in self._open:
            batch.ended.set()
        self._open.clear()

    def _next_for(self, own: deque[tuple[Call, CallBatch]]) -> Iterator[tuple[Call, CallBatch]]:
        """The calls in the order in which a replica takes them. Each leaves the queue only as it is yielded."""
        while self._returned:
            yield self._returned.popleft()
        while own or self._unstarted:
            if own:
                yield own.popleft()
            elif (group := next(self._unstarted[0].calls, None)) is None:
                batch = self._unstarted.popleft()
                self.unsent -= batch.unmade
                self._count_ended(batch, batch.unmade)
            else:
                self._unstarted[0].unmade -= len(group)
                own.extend(zip(group, itertools.repeat(self._unstarted[0])))
        # An idle replica is worse than a missed cache, so it takes from the far end of the others' groups.
        for other in self._groups.values():
            while other:
                yield other.pop()

    def _count_ended(self, batch: CallBatch, calls: int) -> None:
        batch.left -= calls
        self.owed -= calls
        if not batch.left:
            self._open.discard(batch)
            batch.ended.set()

    def _with_lost_tries(self, outcome: Outcome) -> Outcome:
        if not self._lost_tries or (lost := self._lost_tries.pop(outcome.key, None)) is None:
            return outcome
        self._suspicion.pop(outcome.key, None)
        payload = outcome.payload
        return replace(outcome, payload=replace(payload, tries=payload.tries + len(lost), errors=lost + payload.errors))

"""The calls that one model is owed, from when they are ordered until they have ended."""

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
_CRASHES_ALONE = 2


@dataclass(eq=False)
class CallBatch:
    calls: Iterator[list[Call]]
    """In stretches that one replica should have. They are made only when they are needed."""
    left: int
    deliver: Callable[[list[Outcome]], None]
    ended: asyncio.Event = field(default_factory=asyncio.Event)


Sent: TypeAlias = dict[bytes, tuple[Call, CallBatch]]
"""The calls that one replica has, by key."""


@dataclass
class _Suspicion:
    company: int = 1
    """How many calls, itself included, may next be in its engine at once."""
    crashes_alone: int = 0


class CallQueue:
    """Calls that were in an engine when it died go last, in ever smaller groups, until the one to blame is alone."""

    def __init__(self) -> None:
        self.owed = 0
        self.unsent = 0
        self._open: set[CallBatch] = set()
        self._fresh: deque[CallBatch] = deque()
        self._stretches: dict[int, deque[tuple[Call, CallBatch]]] = {}
        """What each replica has yet to be sent of its stretch."""
        self._returned: deque[tuple[Call, CallBatch]] = deque()
        self._suspects: deque[tuple[Call, CallBatch]] = deque()
        self._suspicion: dict[bytes, _Suspicion] = {}
        self._lost_tries: dict[bytes, tuple[str, ...]] = {}

    def add(self, order: CallBatch) -> None:
        self.owed += order.left
        self.unsent += order.left
        self._open.add(order)
        self._fresh.append(order)

    def take(self, most: int, sent: Sent) -> list[Call]:
        """The next calls, which are noted in `sent`."""
        if most <= 0 or (self._suspicion and next(iter(sent), None) in self._suspicion):
            return []
        taken = [self._returned.popleft() for _ in range(min(most, len(self._returned)))]
        own = self._stretches.setdefault(id(sent), deque())
        while len(own) < most - len(taken) and self._fresh:
            if (stretch := next(self._fresh[0].calls, None)) is None:
                self._fresh.popleft()
            else:
                own.extend(zip(stretch, itertools.repeat(self._fresh[0])))
        taken += [own.popleft() for _ in range(min(most - len(taken), len(own)))]
        # An idle replica is worse than a missed cache, so it takes from the far end of the others' stretches.
        for other in self._stretches.values():
            taken += [other.pop() for _ in range(min(most - len(taken), len(other)))]
        if not taken and not sent:
            while self._suspects and len(taken) < (
                most := min(most, self._suspicion[self._suspects[0][0].key].company)
            ):
                taken.append(self._suspects.popleft())
        self.unsent -= len(taken)
        sent.update((pair[0].key, pair) for pair in taken)
        return [call for call, _ in taken]

    def is_on_trial(self, call: Call) -> bool:
        """Whether one more crash would be held against it."""
        return call.key in self._suspicion and self._suspicion[call.key].crashes_alone >= _CRASHES_ALONE - 1

    def settle(self, outcomes: Sequence[Outcome], sent: Sent) -> None:
        by_order: dict[CallBatch, list[Outcome]] = {}
        for outcome in outcomes:
            by_order.setdefault(sent.pop(outcome.key)[1], []).append(self._with_lost_tries(outcome))
        for order, own in by_order.items():
            order.deliver(own)
            order.left -= len(own)
            self.owed -= len(own)
            if not order.left:
                self._open.discard(order)
                order.ended.set()

    def note_loss(self, begun: Iterable[bytes], why: str) -> None:
        for key in begun:
            self._lost_tries[key] = (*self._lost_tries.get(key, ()), why)

    def suspect(self, begun: Sequence[bytes]) -> list[Outcome]:
        """These calls were in an engine when it died. Gives the failure of one that has now twice done it alone."""
        for key in begun:
            suspicion = self._suspicion.setdefault(key, _Suspicion())
            suspicion.company = max(1, len(begun) // _NARROWING)
            suspicion.crashes_alone += len(begun) == 1
        guilty = [key for key in begun if self._suspicion[key].crashes_alone >= _CRASHES_ALONE]
        return [
            Outcome(key, Status.FAILED, Payload(None, 0, ("this prompt alone crashed the engine twice",)))
            for key in guilty
        ]

    def give_back(self, sent: Sent) -> None:
        for key, pair in sent.items():
            (self._suspects if key in self._suspicion else self._returned).append(pair)
        self._returned += self._stretches.pop(id(sent), ())
        self.unsent += len(sent)
        sent.clear()

    def abandon(self) -> None:
        for order in self._open:
            order.ended.set()
        self._open.clear()

    def _with_lost_tries(self, outcome: Outcome) -> Outcome:
        if not self._lost_tries or (lost := self._lost_tries.pop(outcome.key, None)) is None:
            return outcome
        self._suspicion.pop(outcome.key, None)
        payload = outcome.payload
        return replace(outcome, payload=replace(payload, tries=payload.tries + len(lost), errors=lost + payload.errors))

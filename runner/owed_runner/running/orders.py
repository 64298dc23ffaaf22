"""The calls that one model is owed, from when they are ordered until they have ended."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call


@dataclass(eq=False)
class Order:
    calls: Iterator[Call]
    """Made only as they are sent, so that memory follows what is in flight."""
    left: int
    deliver: Callable[[list[Outcome]], None]
    ended: asyncio.Event = field(default_factory=asyncio.Event)


Sent: TypeAlias = dict[bytes, tuple[Call, Order]]
"""The calls that one replica has, by key."""


class Orders:
    def __init__(self) -> None:
        self.owed = 0
        self._open: set[Order] = set()
        self._unsent: deque[Order] = deque()
        self._returned: deque[tuple[Call, Order]] = deque()

    def add(self, order: Order) -> None:
        self.owed += order.left
        self._open.add(order)
        self._unsent.append(order)

    def take(self, most: int, sent: Sent) -> list[Call]:
        """The next calls, which are noted in `sent`."""
        taken = [self._returned.popleft() for _ in range(min(most, len(self._returned)))]
        while len(taken) < most and self._unsent:
            order = self._unsent[0]
            taken += [(call, order) for call in itertools.islice(order.calls, most - len(taken))]
            if len(taken) < most:
                self._unsent.popleft()
        sent.update((pair[0].key, pair) for pair in taken)
        return [call for call, _ in taken]

    def settle(self, outcomes: Sequence[Outcome], sent: Sent) -> None:
        by_order: dict[Order, list[Outcome]] = {}
        for outcome in outcomes:
            by_order.setdefault(sent.pop(outcome.key)[1], []).append(outcome)
        for order, own in by_order.items():
            order.deliver(own)
            order.left -= len(own)
            self.owed -= len(own)
            if not order.left:
                self._open.discard(order)
                order.ended.set()

    def give_back(self, calls: Iterable[tuple[Call, Order]]) -> None:
        self._returned.extend(calls)

    def abandon(self) -> None:
        for order in self._open:
            order.ended.set()
        self._open.clear()

"""Keeping the tokens of one model's replies as they arrive, so that a call which is sent again continues from them."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from owed_runner.checkpoint.partial_writer import PartialWriter
from owed_runner.models import continuation
from owed_runner.models.model import Model
from owed_runner.models.outcome import NewTokens, Outcome
from owed_runner.models.request import Call, Request
from owed_runner.records.record import Status
from owed_runner.running.budget import Budget
from owed_runner.running.inference.served_name import ServedName


@dataclass(slots=True)
class _Generated:
    """The tokens that have arrived for one call since it was last sent."""

    uncounted: int = 0
    counted: int = 0


class RepliesInFlight:
    """Passes new tokens to the writer, gives them back as a call's `start`, and counts each of them once.

    Tokens enter the usage when they are committed, or else when their call ends or loses its replica. So an attempt
    that is killed has counted the tokens that the next attempt continues from.
    """

    def __init__(self, model: Model, partial: PartialWriter, budget: Budget, served_name: ServedName) -> None:
        self._model, self._partial, self._budget, self._served_name = model, partial, budget, served_name
        self._generated: dict[bytes, _Generated] = {}
        self._afresh: set[bytes] = set()

    def continued(self, call: Call) -> Call:
        """The call as it is to be sent: with the partial reply under its key, if that is longer than its `start`."""
        if call.key in self._afresh:
            return replace(call, start=())
        may_restart = not call.start or call.key in self._partial.only_interrupted
        if self._partial.length(call.key) > len(call.start):
            request = call.request
            if isinstance(request, Request) and not continuation.why_not_continued(self._model, request.sampling):
                call = replace(call, start=self._partial.token_ids(call.key))
        if not call.start:
            return call
        if name := self._partial.served_model(call.key):
            self._served_name.expect(name)
        self._partial.begin_with(call.key, call.start)
        return replace(call, may_restart=may_restart)

    def was_continued(self, call: Call) -> bool:
        return bool(call.start or self._partial.length(call.key)) and call.key not in self._afresh

    def begin_afresh(self, key: bytes) -> None:
        """Discard a call's tokens, and never send it with a `start` again."""
        self._afresh.add(key)
        self._partial.drop(key)

    def add(self, arrived: Iterable[NewTokens]) -> None:
        for new in arrived:
            self._generated.setdefault(new.key, _Generated()).uncounted += len(new.token_ids)
            if self._served_name.accepts(new):
                self._partial.add(new, functools.partial(self._count, new.key))

    def end(self, call: Call, outcome: Outcome) -> None:
        """Count a call that has ended. Its tokens stay until the record of a final outcome is committed."""
        if outcome.status is Status.OK:
            self._partial.note_whole(call.key)
        self._leave_flight(call.key)
        self._budget.count(self._model, call, outcome)

    def interrupt(self, keys: Iterable[bytes]) -> None:
        """Count the tokens of calls whose replica has ended before they did."""
        for key in keys:
            self._leave_flight(key)

    def _leave_flight(self, key: bytes) -> None:
        if key in self._generated:
            self._count(key)
            self._budget.count_left_flight(self._model, self._generated.pop(key).counted)

    def _count(self, key: bytes) -> None:
        if generated := self._generated.get(key):
            self._budget.count_in_flight(self._model, generated.uncounted)
            generated.counted, generated.uncounted = generated.counted + generated.uncounted, 0

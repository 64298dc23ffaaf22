"""The only way to spend: find a call's reply in the checkpoint, or buy it and commit it."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from owed_loaders.rows import Json
from owed_runner.checkpoint.checkpoint import RecordRef
from owed_runner.models import context_length
from owed_runner.models.outcome import Outcome, Payload, read_payload
from owed_runner.models.request import AnyRequest, Call, Request
from owed_runner.records import keys
from owed_runner.records.record import Status
from owed_runner.running.context import AttemptContext
from owed_runner.running.inference.pool import ReplicaPool
from owed_runner.solvers.base import CallResult


class CallCache:
    """Gives solvers and judges their replies. It implements `ModelCalls` of `solvers/base.py`.

    Answers are bought in bulk, since the planner has already looked for them. Every other call is looked up here, and
    is shared by all its callers, even while it is in flight.
    """

    def __init__(self, pools: Mapping[str, ReplicaPool], context: AttemptContext) -> None:
        self._pools, self._context = pools, context
        self._in_flight: dict[bytes, asyncio.Event] = {}
        self._bought: dict[bytes, RecordRef | Payload] = {}
        """A payload stays in memory only until it is committed."""
        self._endings: dict[bytes, tuple[Status, float]] = {}
        """The status and limit of each call that was bought, unless it gave a whole reply."""

    async def buy(
        self, server: str, calls: Iterator[list[Call]], count: int, deliver: Callable[[list[Outcome]], None]
    ) -> None:
        def note_and_deliver(outcomes: list[Outcome]) -> None:
            for outcome in outcomes:
                if outcome.status is not Status.OK:
                    what = f"{server}: a call ended in {outcome.status}"
                    self._context.problems.note(what, outcome.payload.errors[-1])
                elif outcome.payload.reply and outcome.payload.reply.finish_reason is None:
                    what = f"{server}: a reply has no finish_reason"
                    self._context.problems.note(what, "it counts as whole, though the server may have cut it off")
            deliver(outcomes)

        await self._pools[server].buy(calls, count, note_and_deliver)

    async def ask_in_trial(
        self, server: str, request: AnyRequest, scope: Sequence[Json] | bytes, timeout: float | None
    ) -> CallResult | None:
        """The call's seconds count against its trial, and the trial decides what a failure means."""
        key = scope if isinstance(scope, bytes) else self._key(server, request, scope)
        call = Call(key, request, timeout, timed=True, recoverable=True)
        return await self._find_or_buy(server, call, lambda _: None)

    def restarted_at(self, trial: bytes) -> str | None:
        return self._context.checkpoint.index.restarted_at(trial)

    async def ask_judge(
        self, server: str, request: Request, scope: Sequence[Json], timeout: float
    ) -> CallResult | None:
        """Find or buy a grader's call. None if the attempt stopped before it was made."""

        def count(outcome: Outcome) -> None:
            self._context.totals.judged += outcome.status is not Status.INFRA_ERROR

        return await self._find_or_buy(server, Call(self._key(server, request, scope), request, timeout), count)

    def _key(self, server: str, request: AnyRequest, scope: Sequence[Json]) -> bytes:
        return keys.call_key(self._pools[server].model.identity, request.content(), scope)

    async def _find_or_buy(self, server: str, call: Call, on_commit: Callable[[Outcome], None]) -> CallResult | None:
        key, context = call.key, self._pools[server].model.context_length
        for limit, ref in self._stored.get(key, ()):
            if not context_length.has_changed(limit, context) and (payload := await self._read(ref)):
                return CallResult(payload, bought=False, limit=limit)
        if key in self._in_flight:
            await self._in_flight[key].wait()
        elif key not in self._bought:
            self._in_flight[key] = asyncio.Event()
            try:
                await self.buy(server, iter([[call]]), 1, lambda outcomes: self._commit(outcomes[0], on_commit))
            finally:
                self._in_flight.pop(key).set()
        if (found := self._bought.get(key)) is None and not self._context.problems.has_stopped(server):
            return None
        payload = await self._read(found) if isinstance(found, RecordRef) else found
        if payload is None:
            return CallResult(Payload(errors=(f"{server} has stopped",)), True, Status.INFRA_ERROR)
        return CallResult(payload, True, *self._endings.get(key, (Status.OK, 0)))

    def _commit(self, outcome: Outcome, on_commit: Callable[[Outcome], None]) -> None:
        self._bought[outcome.key] = outcome.payload
        if outcome.status is not Status.OK or outcome.limit:
            self._endings[outcome.key] = outcome.status, outcome.limit

        def committed(refs: list[RecordRef]) -> None:
            self._bought[outcome.key] = refs[0]
            on_commit(outcome)

        self._context.writer.add([outcome.record("call")], committed)

    async def _read(self, ref: RecordRef) -> Payload | None:
        (payload,) = await asyncio.to_thread(self._context.checkpoint.payloads, [ref])
        return None if payload is None else read_payload(payload)

    @cached_property
    def _stored(self) -> dict[bytes, list[tuple[float, RecordRef]]]:
        """The calls with a reply that the checkpoint held when this was first needed.

        Each of a key's records comes with its `limit`, since a reply may hold only for some context lengths.
        """
        checkpoint = self._context.checkpoint
        index = checkpoint.index
        calls = np.flatnonzero(index.is_call & (index.status == Status.OK.code) & ~index.is_flawed)
        stored: dict[bytes, list[tuple[float, RecordRef]]] = {}
        for position, ref in zip(calls.tolist(), checkpoint.refs(calls), strict=True):
            stored.setdefault(index.key[position].tobytes(), []).append((float(index.limit[position]), ref))
        return stored

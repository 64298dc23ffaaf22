"""The only way to spend: find the reply in the checkpoint, or buy it and commit it."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from owed_loaders.rows import Json
from owed_runner.checkpoint.checkpoint import Checkpoint, RecordRef
from owed_runner.checkpoint.writer import Writer
from owed_runner.models.outcome import Outcome, Payload, read_payload
from owed_runner.models.request import Call, Request
from owed_runner.records import keys
from owed_runner.records.record import Kind, Record, Status
from owed_runner.running.inference.pool import ReplicaPool
from owed_runner.running.problems import Problems
from owed_runner.running.progress import Progress


@dataclass(frozen=True)
class CallResult:
    payload: Payload
    fresh: bool
    """Whether this attempt bought it."""
    status: Status = Status.OK


class CallCache:
    def __init__(
        self,
        pools: Mapping[str, ReplicaPool],
        checkpoint: Checkpoint,
        writer: Writer,
        progress: Progress,
        problems: Problems,
    ) -> None:
        self._pools, self._checkpoint, self._writer = pools, checkpoint, writer
        self._progress, self._problems = progress, problems
        self._buying: dict[bytes, asyncio.Event] = {}
        self._bought: dict[bytes, RecordRef | Payload] = {}
        self._failures: dict[bytes, Status] = {}

    async def buy(
        self,
        model: str,
        calls: Iterator[list[Call]],
        count: int,
        committed: Callable[[list[Record], list[RecordRef]], None],
    ) -> None:
        """Buy answers in bulk. The planner has already looked for these in the checkpoint."""

        def deliver(outcomes: list[Outcome]) -> None:
            records = self._records(model, outcomes, "answer")
            self._writer.add(records, lambda places: committed(records, places))

        await self._pools[model].buy(calls, count, deliver)

    async def ask(
        self, model: str, request: Request, scope: Sequence[Json], timeout: float | None = None, by_agent: bool = False
    ) -> CallResult | None:
        """One call, which its askers share, also while it is in flight. None if the attempt stopped before it."""
        key = keys.call_key(self._pools[model].model.identity, request.content(), scope)
        if key in self._stored and (payload := await self._read(self._stored[key])):
            return CallResult(payload, fresh=False)
        if key in self._buying:
            await self._buying[key].wait()
        elif key not in self._bought:
            self._buying[key] = asyncio.Event()
            try:
                calls = iter([[Call(key, request, timeout, timed=by_agent)]])
                await self._pools[model].buy(calls, 1, lambda done: self._keep(model, done[0], not by_agent))
            finally:
                self._buying.pop(key).set()
        if (found := self._bought.get(key)) is None and model not in self._progress.stopped:
            return None
        payload = await self._read(found) if isinstance(found, RecordRef) else found
        if payload is None:
            return CallResult(Payload(errors=(f"{model} has stopped",)), True, Status.INFRA_ERROR)
        return CallResult(payload, True, self._failures.get(key, Status.OK))

    def _keep(self, model: str, outcome: Outcome, judged: bool) -> None:
        """Its payload stays in memory only until it is committed."""
        self._bought[outcome.key] = outcome.payload
        if outcome.status is not Status.OK:
            self._failures[outcome.key] = outcome.status

        def committed(places: list[RecordRef]) -> None:
            self._bought[outcome.key] = places[0]
            self._progress.judged += judged and outcome.status is not Status.INFRA_ERROR

        self._writer.add(self._records(model, [outcome], "call"), committed)

    def _records(self, model: str, outcomes: Sequence[Outcome], kind: Kind) -> list[Record]:
        for outcome in outcomes:
            if outcome.status is not Status.OK:
                self._problems.note(f"{model}: a call ended in {outcome.status}", outcome.payload.errors[-1])
        return [outcome.record(kind) for outcome in outcomes]

    async def _read(self, place: RecordRef) -> Payload | None:
        (payload,) = await asyncio.to_thread(self._checkpoint.payloads, [place])
        return None if payload is None else read_payload(payload)

    @cached_property
    def _stored(self) -> dict[bytes, RecordRef]:
        index = self._checkpoint.index
        # Backwards, so that the record that counts is the one that stays.
        calls = np.flatnonzero(index.is_call & (index.status == Status.OK.code))[::-1]
        return dict(zip(index.key[calls].tolist(), self._checkpoint.refs(calls), strict=True))

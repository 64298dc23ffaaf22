"""A GPU actor: it holds one replica's GPUs, owns its engine, and pumps requests into it."""

import asyncio
import time
from collections.abc import Sequence

from owed_cluster.engine import EngineFailed, EngineProcess
from owed_runner.models.client import Client
from owed_runner.models.outcome import Outcome
from owed_runner.models.pump import Pump
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving
from owed_runner.records.status import Status
from owed_runner.running.executor import News

_LONGEST_POLL = 0.1
_DRAIN_SECONDS = 1.0


class GpuActor:
    """An endpoint that is already up gets the same actor, with no engine and no GPU."""

    def __init__(self, serving: Serving) -> None:
        self._serving = serving
        self._engine: EngineProcess | None = None
        self._pump: Pump | None = None
        self._closed = False

    async def place(self) -> News:
        return News()

    async def start(self) -> News:
        serving = self._serving
        if self._closed:  # Calls to an actor can overtake each other.
            return News(lost="it was closed")
        if serving.launch:
            self._engine = EngineProcess(serving.launch, serving.secrets)
            try:
                await self._engine.start()
            except EngineFailed as failure:
                return News(stopped=str(failure))
        base_url = self._engine.base_url if self._engine else serving.base_url
        assert base_url is not None
        self._pump = Pump(Client(serving, base_url), serving.concurrency)
        return News()

    async def exchange(self, calls: Sequence[Call]) -> News:
        assert self._pump is not None
        self._pump.submit(calls)
        outcomes = await self._pump.collect(_LONGEST_POLL)
        if self._engine and (death := self._engine.death()):
            return News(_final(outcomes), lost=death)
        return News(outcomes, stopped=self._pump.stopped)

    async def drain(self) -> News:
        assert self._pump is not None
        self._pump.halt()
        deadline, outcomes = time.monotonic() + _DRAIN_SECONDS, []
        while self._pump.busy and time.monotonic() < deadline:
            outcomes += await self._pump.collect(_LONGEST_POLL)
        return News(_final(outcomes))

    async def close(self) -> str:
        self._closed = True
        if self._pump:
            await self._pump.close()
        return await asyncio.to_thread(self._engine.stop) if self._engine else ""


def _final(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """A call that broke because its replica was going is not to blame."""
    return [outcome for outcome in outcomes if outcome.status is not Status.INFRA_ERROR]

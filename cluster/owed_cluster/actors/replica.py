"""A GPU actor: it holds one replica's GPUs, owns its engine, and pumps requests into it."""

import asyncio
import contextlib
import gc
from collections.abc import Sequence
from typing import TYPE_CHECKING

from owed_cluster.actors.common import Packed
from owed_runner.models.client.client import Client
from owed_runner.models.client.scheduler import RequestScheduler
from owed_runner.models.failures import EngineFailed, Fault
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving
from owed_runner.records.record import Status
from owed_runner.running.executor import ReplicaUpdate

if TYPE_CHECKING:
    from owed_cluster.engine.process import EngineProcess
    from owed_cluster.engine.watchdog import Watchdog

_LONGEST_POLL = 0.1
_STARTING_POLL = 0.5


class ReplicaActor:
    """An endpoint that is already up gets the same, with no engine and no GPU, inside a station."""

    _client: Client
    _pump: RequestScheduler

    def __init__(self, serving: Serving) -> None:
        self._serving = serving
        self._engine: EngineProcess | None = None
        self._watchdog: Watchdog | None = None
        self._starting: asyncio.Task[None] | None = None
        self._closing = contextlib.AsyncExitStack()
        self._closed = False

    async def node_id(self) -> str:
        """The Ray node that this actor was placed on."""
        import ray  # The rest of this class also runs without Ray.

        return ray.get_runtime_context().get_node_id()

    async def place(self) -> ReplicaUpdate:
        return ReplicaUpdate()

    async def start(self) -> ReplicaUpdate:
        if self._closed:  # Calls to an actor can overtake each other.
            return ReplicaUpdate(lost="it was closed")
        self._starting = self._starting or asyncio.create_task(self._start())
        await asyncio.wait([self._starting], timeout=_STARTING_POLL)
        if not self._starting.done() or self._closed:
            return ReplicaUpdate(printed=self._printed(), pending=True)
        try:
            self._starting.result()
        except EngineFailed as failure:
            return ReplicaUpdate(printed=self._printed(), stopped=str(failure))
        version = await self._engine.version() if self._engine else None
        return ReplicaUpdate(printed=self._printed(), observed={"engine_version": version} if version else {})

    async def exchange(self, calls: Sequence[Call]) -> ReplicaUpdate:
        if self._watchdog and not self._pump.busy:
            self._watchdog.expect_work()
        self._pump.submit(calls)
        outcomes = await self._pump.collect(_LONGEST_POLL)
        if self._engine is None or self._watchdog is None:
            return ReplicaUpdate(Packed(Outcome, outcomes), stopped=self._pump.stopped)
        if any(outcome.status is Status.INFRA_ERROR for outcome in outcomes):
            await asyncio.sleep(_LONGEST_POLL)  # A dying engine drops its connections before it has exited.
        outcomes, exited = self._watchdog.review(outcomes, self._pump.busy), self._engine.exit()
        if lost := exited.message if exited else self._silence():
            hung, unstarted = self._watchdog.hung, self._pump.unstarted
            return ReplicaUpdate(
                _final(outcomes), self._printed(), lost=lost, crashed=bool(exited), hung=hung, unstarted=unstarted
            )
        return ReplicaUpdate(Packed(Outcome, outcomes), self._printed(), stopped=self._pump.stopped)

    async def probe(self) -> ReplicaUpdate:
        with contextlib.suppress(TimeoutError):
            if await asyncio.wait_for(self._client.probe(), self._serving.stall_timeout):
                return ReplicaUpdate()
        await asyncio.sleep(_LONGEST_POLL)
        exited = self._engine.exit() if self._engine else None
        return ReplicaUpdate(lost=exited.message if exited else "its engine fails even a trivial request")

    async def drain(self) -> ReplicaUpdate:
        self._pump.halt()
        news = await self.exchange(())
        pending = self._pump.busy or bool(self._watchdog and self._watchdog.holds_outcomes)
        return ReplicaUpdate(news.outcomes, news.printed, pending=pending and not news.lost)

    async def close(self) -> ReplicaUpdate:
        self._closed = True
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        await self._closing.aclose()
        return ReplicaUpdate(printed=await asyncio.to_thread(self._engine.stop) if self._engine else "")

    async def _start(self) -> None:
        serving = self._serving
        if serving.launch:
            from owed_cluster.engine.process import EngineProcess  # It imports much that an endpoint doesn't need.

            self._engine = EngineProcess(serving.launch, serving.secrets)
            await self._engine.start()
        self._client = Client(serving, self._engine.base_url if self._engine else str(serving.base_url))
        self._pump = RequestScheduler(self._client, serving)
        self._closing.push_async_callback(self._client.close)
        self._closing.push_async_callback(self._pump.close)
        if self._engine:
            from owed_cluster.engine.watchdog import Watchdog

            self._watchdog = Watchdog(self._engine, self._client, serving.stall_timeout)
            self._closing.callback(self._watchdog.close)

    def _silence(self) -> str | None:
        """Why an engine whose process still runs is of no more use."""
        if self._watchdog and self._watchdog.hung:
            return f"its engine hung: no sign of life in {self._serving.stall_timeout:g} s (stall_timeout)"
        return "its engine no longer listens" if self._pump.last_fault is Fault.UNREACHABLE else None

    def _printed(self) -> str:
        return self._engine.new_output() if self._engine and not self._closed else ""


def _final(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """A call that broke because its replica was going is not to blame."""
    return [outcome for outcome in outcomes if outcome.status is not Status.INFRA_ERROR]


_GARBAGE = 20_000
"""Objects between collections. A call makes many that end with it, and hardly any cycles."""


class EndpointActor:
    def __init__(self) -> None:
        self._replicas: dict[int, ReplicaActor] = {}
        gc.freeze()
        gc.set_threshold(_GARBAGE)

    async def open(self, number: int, serving: Serving) -> ReplicaUpdate:
        self._replicas[number] = ReplicaActor(serving)
        return ReplicaUpdate()

    async def call(self, number: int, method: str, arguments: Sequence[object]) -> ReplicaUpdate:
        if (replica := self._replicas.get(number)) is None:
            return ReplicaUpdate(lost="it was closed")
        if method == "close":
            del self._replicas[number]
        news: ReplicaUpdate = await getattr(replica, method)(*arguments)
        return news

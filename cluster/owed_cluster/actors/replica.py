"""The actors that call models: one for each engine that is launched, and a shared one for endpoints."""

import asyncio
import contextlib
import dataclasses
import gc
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from owed_cluster.actors.common import Packed
from owed_runner.models.client.client import Client
from owed_runner.models.client.scheduler import RequestScheduler
from owed_runner.models.failures import EngineFailed, Fault
from owed_runner.models.outcome import NewTokens, Outcome
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving
from owed_runner.records.record import Status
from owed_runner.running.executor import LossCause, ModelUnusable, ReplicaLost, ReplicaUpdate
from owed_runner.sweep.environment import exported_secrets

if TYPE_CHECKING:
    from owed_cluster.engine.process import EngineProcess
    from owed_cluster.engine.watchdog import Watchdog

_LONGEST_POLL = 0.1
_STARTING_POLL = 0.5
_TOKENS_INTERVAL = 0.5
"""Seconds between reports of new tokens. The driver's load depends on the number of reports, hardly on their size."""
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""A call makes many short-lived objects and hardly any cycles, so the garbage collector is set to run rarely."""
_CLOSED = ReplicaUpdate(failure=ReplicaLost(LossCause.CLOSED, "it was closed"))


class ReplicaActor:
    """Holds one replica's GPUs, owns its engine, and keeps that full of calls. It implements `Replica`.

    For an endpoint that is already up it has no engine and no GPU, and is a plain object inside an `EndpointActor`.
    """

    _client: Client
    _scheduler: RequestScheduler

    def __init__(self, serving: Serving) -> None:
        # An engine inherits Ray's token and might print it. An endpoint never gets it, so no reply is searched for it.
        exported = exported_secrets(serving.secret_names)
        exported = {key: name for key, name in exported.items() if serving.launch or name != "RAY_AUTH_TOKEN"}
        self._serving = dataclasses.replace(serving, secrets={**exported, **serving.secrets})
        self._engine: EngineProcess | None = None
        self._watchdog: Watchdog | None = None
        self._starting: asyncio.Task[None] | None = None
        self._closing = contextlib.AsyncExitStack()
        self._closed = False
        self._tokens_due = 0.0

    async def node_id(self) -> str:
        """The Ray node that this actor was placed on."""
        import ray  # The rest of this class also runs without Ray.

        return ray.get_runtime_context().get_node_id()

    async def download(self) -> ReplicaUpdate:
        return ReplicaUpdate()

    async def place(self) -> ReplicaUpdate:
        return ReplicaUpdate()

    async def start(self) -> ReplicaUpdate:
        if self._closed:  # Calls to an actor can overtake each other.
            return _CLOSED
        self._starting = self._starting or asyncio.create_task(self._start())
        await asyncio.wait([self._starting], timeout=_STARTING_POLL)
        if not self._starting.done() or self._closed:
            return ReplicaUpdate(printed=self._printed(), pending=True)
        try:
            self._starting.result()
        except EngineFailed as failure:
            return ReplicaUpdate(printed=self._printed(), failure=ModelUnusable(str(failure)))
        version = await self._engine.version() if self._engine else None
        return ReplicaUpdate(printed=self._printed(), observed={"engine_version": version} if version else {})

    async def exchange(self, calls: Sequence[Call]) -> ReplicaUpdate:
        if self._watchdog and not self._scheduler.busy:
            self._watchdog.expect_work()
        self._client.permit.renew()
        self._scheduler.submit(calls)
        outcomes = await self._scheduler.collect(0 if self._client.permit.has_lapsed else _LONGEST_POLL)
        if self._engine is None or self._watchdog is None:
            return self._update(outcomes, self._unusable())
        if any(outcome.status is Status.INFRA_ERROR for outcome in outcomes):
            await asyncio.sleep(_LONGEST_POLL)  # A dying engine drops its connections before it has exited.
        self._watchdog.review(self._scheduler.busy)
        if lost := self._exited() or self._silent():
            lost = dataclasses.replace(lost, unstarted=self._scheduler.unstarted)
            return self._update(_final(outcomes), lost)
        return self._update(outcomes, self._unusable())

    async def probe(self) -> ReplicaUpdate:
        patience = self._watchdog.longest_silence if self._watchdog else self._serving.stall_timeout
        with contextlib.suppress(TimeoutError):
            if await asyncio.wait_for(self._client.probe(), patience):
                return ReplicaUpdate()
        await asyncio.sleep(_LONGEST_POLL)
        unresponsive = ReplicaLost(LossCause.ENGINE_UNRESPONSIVE, "its engine fails even a trivial request")
        return ReplicaUpdate(failure=self._exited() or unresponsive)

    async def drain(self) -> ReplicaUpdate:
        self._scheduler.halt()
        update = await self.exchange(())
        pending = self._scheduler.busy and not isinstance(update.failure, ReplicaLost)
        return dataclasses.replace(update, pending=pending, failure=None)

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
            serving = dataclasses.replace(serving, launch=self._engine.launched)
        self._client = Client(serving, self._engine.base_url if self._engine else str(serving.base_url))
        self._client.permit.renew()
        self._scheduler = RequestScheduler(self._client, serving)
        self._closing.push_async_callback(self._client.close)
        self._closing.push_async_callback(self._scheduler.close)
        if self._engine:
            from owed_cluster.engine.watchdog import Watchdog

            self._watchdog = Watchdog(self._engine, self._client, serving.stall_timeout)
            self._closing.callback(self._watchdog.close)

    def _update(self, outcomes: Sequence[Outcome], failure: ReplicaLost | ModelUnusable | None) -> ReplicaUpdate:
        """The update for the driver.

        New tokens are sent only every `_TOKENS_INTERVAL`, unless this may be the last update for their call.
        """
        new_tokens: Sequence[NewTokens] = ()
        may_be_last = failure or self._client.halted or any(each.status is not Status.OK for each in outcomes)
        if may_be_last or time.monotonic() >= self._tokens_due:
            new_tokens = Packed(NewTokens, self._client.take_new_tokens())
            self._tokens_due = time.monotonic() + _TOKENS_INTERVAL
        waste = self._client.take_waste()
        return ReplicaUpdate(
            Packed(Outcome, outcomes), self._printed(), failure=failure, waste=waste, new_tokens=new_tokens
        )

    def _unusable(self) -> ModelUnusable | None:
        return ModelUnusable(why) if (why := self._scheduler.stopped) else None

    def _exited(self) -> ReplicaLost | None:
        exited = self._engine.exit() if self._engine else None
        return ReplicaLost(LossCause.ENGINE_EXITED, exited.summary, exited.message) if exited else None

    def _silent(self) -> ReplicaLost | None:
        """The loss to report if the engine's process still runs, but has hung or no longer listens. Otherwise None."""
        if self._watchdog and self._watchdog.hung:
            why = f"its engine hung: no sign of life in {self._watchdog.allowed:g} s (stall_timeout)"
            return ReplicaLost(LossCause.ENGINE_HUNG, why)
        if self._scheduler.last_fault is Fault.UNREACHABLE:
            return ReplicaLost(LossCause.ENGINE_UNRESPONSIVE, "its engine no longer listens")
        return None

    def _printed(self) -> str:
        return self._engine.new_output() if self._engine and not self._closed else ""


def _final(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Leave out the infra errors of a replica that is lost, since those calls go to the next replica."""
    return [outcome for outcome in outcomes if outcome.status is not Status.INFRA_ERROR]


class EndpointActor:
    """Holds the replicas of many endpoints, since a process for each would take longer to start than most cells run."""

    def __init__(self) -> None:
        self._replicas: dict[int, ReplicaActor] = {}
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    async def open(self, number: int, serving: Serving) -> ReplicaUpdate:
        self._replicas[number] = ReplicaActor(serving)
        return ReplicaUpdate()

    async def call(self, number: int, method: str, arguments: Sequence[object]) -> ReplicaUpdate:
        if (replica := self._replicas.get(number)) is None:
            return _CLOSED
        if method == "close":
            del self._replicas[number]
        update: ReplicaUpdate = await getattr(replica, method)(*arguments)
        return update

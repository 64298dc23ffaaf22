"""An agent worker as a Ray actor."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from owed_cluster.actors.common import WITHOUT_GPUS, actor_lost
from owed_cluster.actors.hub_settings import start_actor, with_hub_settings
from owed_runner.agents.protocol import AgentWorkerLost, DriverMessage, WorkerMessage
from owed_runner.agents.worker import AgentWorker

_CLOSE_SECONDS = 10
_Remote = with_hub_settings(AgentWorker, **WITHOUT_GPUS)


class RayAgentWorker:
    """The driver's `AgentWorkerHandle` on a new actor. If `node` is gone by then, the worker is lost like any other."""

    def __init__(self, node: str | None) -> None:
        # For an actor that reserves nothing, Ray ignores both SPREAD and a soft affinity, and picks a node at random.
        options = {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)} if node else {}
        self._actor = start_actor(_Remote, **options)
        self.node, self.is_lost = node, False

    async def send(self, messages: Sequence[DriverMessage]) -> None:
        await self._result(self._actor.send.remote(messages))

    async def receive(self) -> Sequence[WorkerMessage]:
        messages: Sequence[WorkerMessage] = await self._result(self._actor.receive.remote())
        return messages

    async def close(self) -> None:
        try:
            with contextlib.suppress(TimeoutError, AgentWorkerLost):
                await asyncio.wait_for(self._result(self._actor.close.remote()), _CLOSE_SECONDS)
        finally:
            ray.kill(self._actor)

    async def _result(self, pending: Any) -> Any:
        try:
            return await pending
        except ray.exceptions.RayError as error:
            self.is_lost = True
            raise AgentWorkerLost(actor_lost(error)) from None

"""An agent worker as a Ray actor."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import ray

from owed_cluster.actors.common import WITHOUT_GPUS, actor_lost
from owed_runner.agents.protocol import AgentWorkerLost, DriverMessage, WorkerMessage
from owed_runner.agents.worker import AgentWorker

_CLOSE_SECONDS = 10
_Remote: Any = ray.remote(**WITHOUT_GPUS)(AgentWorker)


class RayAgentWorker:
    """The driver's `AgentWorkerHandle` on a new actor."""

    def __init__(self) -> None:
        self._actor = _Remote.remote()

    async def send(self, messages: Sequence[DriverMessage]) -> None:
        await _result(self._actor.send.remote(messages))

    async def receive(self) -> Sequence[WorkerMessage]:
        messages: Sequence[WorkerMessage] = await _result(self._actor.receive.remote())
        return messages

    async def close(self) -> None:
        try:
            with contextlib.suppress(TimeoutError, AgentWorkerLost):
                await asyncio.wait_for(_result(self._actor.close.remote()), _CLOSE_SECONDS)
        finally:
            ray.kill(self._actor)


async def _result(pending: Any) -> Any:
    try:
        return await pending
    except ray.exceptions.RayError as error:
        raise AgentWorkerLost(actor_lost(error)) from None

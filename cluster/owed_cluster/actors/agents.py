"""A workshop as a Ray actor."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import ray

from owed_cluster.actors.common import WITHOUT_GPUS, loss
from owed_runner.agents.protocol import Instruction, Report
from owed_runner.agents.worker import AgentWorker
from owed_runner.running.executor import AgentWorkerLost

_CLOSE_SECONDS = 10
_Remote: Any = ray.remote(**WITHOUT_GPUS)(AgentWorker)


class RayAgentWorker:
    def __init__(self) -> None:
        self._actor = _Remote.remote()

    async def tell(self, instructions: Sequence[Instruction]) -> None:
        await _result(self._actor.tell.remote(instructions))

    async def hear(self) -> Sequence[Report]:
        reports: Sequence[Report] = await _result(self._actor.hear.remote())
        return reports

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
        raise AgentWorkerLost(loss(error)) from None

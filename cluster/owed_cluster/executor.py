"""The executor on Ray."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from owed_cluster.embedded import connected  # isort: skip (it prepares the environment in which Ray is imported)

import ray

from owed_cluster.cpu_pool import CpuPool
from owed_cluster.gpu_actor import GpuActor
from owed_runner.grading.batch import Item
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import Verdict
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving
from owed_runner.running.executor import News

_MOST_CPU_ACTORS = 64
_CLOSE_SECONDS = 10
_Remote: Any = ray.remote(num_cpus=0)(GpuActor)


@contextlib.contextmanager
def ray_executor(address: str | None = None) -> Iterator["RayExecutor"]:
    with connected(address), contextlib.closing(RayExecutor()) as executor:
        yield executor


class RayExecutor:
    def __init__(self) -> None:
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        self.width = max(1, min(_MOST_CPU_ACTORS, int(sum(node.get("CPU", 0) for node in self._nodes))))
        self._cpu_actors = CpuPool(self.width)

    def misfit(self, serving: Serving) -> str | None:
        most = int(max(node.get("GPU", 0) for node in self._nodes))
        if serving.launch is None or serving.launch.gpus <= most:
            return None
        return (
            f"a replica needs {serving.launch.gpus}, and the most GPUs on one node here is {most}. "
            "Lower it, or run on a cluster with --address."
        )

    def replica(self, serving: Serving) -> "RayReplica":
        return RayReplica(serving)

    async def grade(self, check: Check, items: Sequence[Item]) -> Sequence[Verdict | Ask]:
        return await self._cpu_actors.grade(check, items)

    def close(self) -> None:
        self._cpu_actors.close()


class RayReplica:
    def __init__(self, serving: Serving) -> None:
        self._actor = _Remote.options(num_gpus=serving.launch.gpus if serving.launch else 0).remote(serving)
        self._has_engine = False
        self._launches = serving.launch is not None

    async def place(self) -> News:
        return await _news(self._actor.place.remote())

    async def start(self) -> News:
        self._has_engine = self._launches
        return await _news(self._actor.start.remote())

    async def exchange(self, calls: Sequence[Call]) -> News:
        return await _news(self._actor.exchange.remote(calls))

    async def drain(self) -> News:
        return await _news(self._actor.drain.remote())

    async def close(self) -> str:
        try:
            with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
                if self._has_engine:
                    log: str = await asyncio.wait_for(self._actor.close.remote(), _CLOSE_SECONDS)
                    return log
            return ""
        finally:
            ray.kill(self._actor)


async def _news(pending: Any) -> News:
    try:
        news: News = await pending
    except ray.exceptions.RayError as error:
        return News(lost=f"its actor was lost: {str(error).strip().splitlines()[-1][:300]}")
    return news

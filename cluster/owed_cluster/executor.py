"""The executor on Ray."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from owed_cluster.embedded import connected  # isort: skip (it prepares the environment in which Ray is imported)

import ray
from ray._private.state import state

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
_Remote: Any = ray.remote(GpuActor)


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
        """An autoscaler tells Ray the shapes of the nodes that it can add, and those count too."""
        config = state.get_cluster_config()
        shapes = (
            [*self._nodes, *(group.resources for group in config.node_group_configs if group.max_count)]
            if config
            else self._nodes
        )
        most = int(max(shape.get("GPU", 0) for shape in shapes))
        if serving.launch is None or serving.launch.gpus <= most:
            return None
        return (
            f"a replica needs {serving.launch.gpus}, and the most GPUs on one node here is {most}. "
            "Lower it, run on a cluster with --address, or set gpu_timeout to wait for a larger node."
        )

    def replica(self, serving: Serving) -> "RayReplica":
        return RayReplica(serving)

    async def grade(self, check: Check, items: Sequence[Item]) -> Sequence[Verdict | Ask]:
        return await self._cpu_actors.grade(check, items)

    def close(self) -> None:
        self._cpu_actors.close()


class RayReplica:
    def __init__(self, serving: Serving) -> None:
        launch = serving.launch
        self._actor = _Remote.options(
            num_gpus=launch.gpus if launch else 0, num_cpus=launch.cpus if launch else 0
        ).remote(serving)
        self._has_engine = False
        self._launches = serving.launch is not None

    async def place(self) -> News:
        return await _news(self._actor.place.remote())

    async def start(self) -> News:
        self._has_engine = self._launches
        return await _news(self._actor.start.remote())

    async def exchange(self, calls: Sequence[Call]) -> News:
        return await _news(self._actor.exchange.remote(calls))

    async def probe(self) -> News:
        return await _news(self._actor.probe.remote())

    async def drain(self) -> News:
        return await _news(self._actor.drain.remote())

    async def close(self) -> News:
        try:
            with contextlib.suppress(TimeoutError):
                if self._has_engine:
                    return await asyncio.wait_for(_news(self._actor.close.remote()), _CLOSE_SECONDS)
            return News()
        finally:
            ray.kill(self._actor)


async def _news(pending: Any) -> News:
    try:
        news: News = await pending
    except ray.exceptions.RayError as error:
        return News(lost=f"its actor was lost: {str(error).strip().splitlines()[-1][:300]}")
    return news

"""The executor on Ray."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from owed_cluster.embedded import connected  # isort: skip (it prepares the environment in which Ray is imported)

import ray
from ray._private.state import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from owed_cluster.cpu_pool import CpuPool
from owed_cluster.gpu_actor import GpuActor
from owed_cluster.labels import LEAVING, STAYING
from owed_cluster.placement import Placement, misfit
from owed_cluster.workshop_actor import RayWorkshop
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
        cores = sum(node.get("CPU", 0) for node in _nodes(without=LEAVING).values())
        self.width = max(1, min(_MOST_CPU_ACTORS, int(cores)))
        self.nodes = max(1, len(_nodes(without=LEAVING)))
        self._cpu_actors = CpuPool(self.width)
        self._placement = Placement()

    def misfit(self, serving: Serving) -> str | None:
        config = state.get_cluster_config()
        to_come = [group.resources for group in config.node_group_configs if group.max_count] if config else []
        return misfit(serving.gpus, [*_nodes().values(), *to_come])

    def replica(self, serving: Serving) -> "RayReplica":
        return RayReplica(serving, self._placement)

    def workshop(self) -> RayWorkshop:
        return RayWorkshop()

    async def grade(self, check: Check, items: Sequence[Item]) -> Sequence[Verdict | Ask]:
        return await self._cpu_actors.grade(check, items)

    def close(self) -> None:
        self._cpu_actors.close()


class RayReplica:
    def __init__(self, serving: Serving, placement: Placement) -> None:
        self._gpus, self._placement = serving.gpus, placement
        self._node: str | None = None
        options: dict[str, object] = {"num_gpus": self._gpus, "num_cpus": serving.launch.cpus if serving.launch else 0}
        sizes = {name: node.get("GPU", 0) for name, node in _nodes().items()} if self._gpus else {}
        if node := placement.tightest(self._gpus, sizes):
            # Only a wish, since another job may have those GPUs.
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=True, _spill_on_unavailable=True)
            self._book(node)
        if not self._gpus:
            options["label_selector"] = STAYING
        self._actor = _Remote.options(**options).remote(serving)
        self._has_engine = False
        self._launches = serving.launch is not None

    async def place(self) -> News:
        with contextlib.suppress(ray.exceptions.RayError):  # The next call says so.
            self._book(await self._actor.__ray_call__.remote(_own_node))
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
            self._book(None)

    def _book(self, node: str | None) -> None:
        if self._node:
            self._placement.booked[self._node] -= self._gpus
        if node:
            self._placement.booked[node] += self._gpus
        self._node = node


def _own_node(_: GpuActor) -> str:
    return ray.get_runtime_context().get_node_id()


def _nodes(without: str = "") -> dict[str, dict[str, float]]:
    alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node["Resources"] for node in alive if without not in node["Labels"]}


async def _news(pending: Any) -> News:
    try:
        news: News = await pending
    except ray.exceptions.RayError as error:
        return News(lost=f"its actor was lost: {str(error).strip().splitlines()[-1][:300]}")
    return news

"""The driver's handles on replicas: an actor of its own for an engine, and a place in a station for an endpoint."""

import asyncio
import contextlib
import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from owed_cluster.actor_options import UNTRACED, WITHOUT_GPUS
from owed_cluster.gpu_actor import GpuActor
from owed_cluster.labels import STAYING
from owed_cluster.losses import LOST, loss
from owed_cluster.packing import Packed
from owed_cluster.placement import Placement
from owed_cluster.station import Station
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving
from owed_runner.running.executor import News

_CLOSE_SECONDS = 10
_GPU_TYPE = "accelerator_type:"
_Actor: Any = ray.remote(**UNTRACED)(GpuActor)
_Station: Any = ray.remote(**WITHOUT_GPUS)(Station)
_numbers = itertools.count()


class _Replica(ABC):
    @abstractmethod
    async def _call(self, method: str, *arguments: object) -> News: ...

    async def start(self) -> News:
        return await self._call("start")

    async def exchange(self, calls: Sequence[Call]) -> News:
        return await self._call("exchange", Packed(Call, calls))

    async def probe(self) -> News:
        return await self._call("probe")

    async def drain(self) -> News:
        return await self._call("drain")


class EngineReplica(_Replica):
    def __init__(self, serving: Serving, placement: Placement, gpus_by_node: Mapping[str, float]) -> None:
        self._gpus, self._placement = serving.gpus, placement
        self._node: str | None = None
        options: dict[str, object] = {"num_gpus": self._gpus, "num_cpus": serving.launch.cpus if serving.launch else 0}
        if not self._gpus:
            options["label_selector"] = STAYING
        elif node := placement.tightest(self._gpus, gpus_by_node):
            # Only a wish, since another job may have those GPUs.
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=True, _spill_on_unavailable=True)
            self._book(node)
        self._actor = _Actor.options(**options).remote(serving)
        self._has_engine = False

    async def place(self) -> News:
        with contextlib.suppress(ray.exceptions.RayError):  # The next call says so.
            self._book(await self._actor.__ray_call__.remote(_own_node))
        news = await self._call("place")
        nodes = [node for node in ray.nodes() if self._gpus and node["NodeID"] == self._node]  # type: ignore[no-untyped-call]
        kinds = [
            name.removeprefix(_GPU_TYPE) for node in nodes for name in node["Resources"] if name.startswith(_GPU_TYPE)
        ]
        return dataclasses.replace(news, observed={"gpu_type": kinds[0]}) if kinds else news

    async def close(self) -> News:
        try:
            with contextlib.suppress(TimeoutError):
                if self._has_engine:
                    return await asyncio.wait_for(self._call("close"), _CLOSE_SECONDS)
            return News()
        finally:
            ray.kill(self._actor)
            self._book(None)

    async def _call(self, method: str, *arguments: object) -> News:
        self._has_engine |= method == "start"
        return await _news(getattr(self._actor, method).remote(*arguments))

    def _book(self, node: str | None) -> None:
        if self._node:
            self._placement.booked[self._node] -= self._gpus
        if node:
            self._placement.booked[node] += self._gpus
        self._node = node


@dataclass(eq=False)
class StationHandle:
    actor: Any = field(default_factory=lambda: _Station.remote())
    servings: list[Serving] = field(default_factory=list)
    is_lost: bool = False


class EndpointReplica(_Replica):
    def __init__(self, serving: Serving, station: StationHandle) -> None:
        self._serving, self._station, self._number = serving, station, next(_numbers)
        station.servings.append(serving)

    async def place(self) -> News:
        return self._heard(await _news(self._station.actor.open.remote(self._number, self._serving)))

    async def close(self) -> News:
        self._station.servings.remove(self._serving)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._call("close"), 1)
        return News()

    async def _call(self, method: str, *arguments: object) -> News:
        return self._heard(await _news(self._station.actor.call.remote(self._number, method, arguments)))

    def _heard(self, news: News) -> News:
        self._station.is_lost |= bool(news.lost and news.lost.startswith(LOST))
        return news


def _own_node(_: GpuActor) -> str:
    return ray.get_runtime_context().get_node_id()


async def _news(pending: Any) -> News:
    try:
        news: News = await pending
    except ray.exceptions.RayError as error:
        return News(lost=loss(error))
    return news

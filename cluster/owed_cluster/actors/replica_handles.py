"""The driver's handles on replicas: an actor for each engine, and a part of a shared actor for an endpoint."""

import asyncio
import contextlib
import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.scheduling_strategies import In, NodeLabelSchedulingStrategy

from owed_cluster.actors.common import UNTRACED, WITHOUT_GPUS, Packed, actor_lost
from owed_cluster.actors.hub_settings import HubSettings, start_actor, with_hub_settings
from owed_cluster.actors.replica import EndpointActor, ReplicaActor
from owed_cluster.labels import GPU_TYPE, NODE_ID, NOT_ELASTIC
from owed_cluster.nodes import cpu_node_selector, gpu_node_selector, gpus_by_node, live_nodes
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving
from owed_runner.running.executor import LossCause, ReplicaLost, ReplicaUpdate


@dataclass
class Placement:
    """Fills one node at a time with replicas. Ray would spread them, and leave no node room for a large model."""

    booked: Counter[str] = field(default_factory=Counter)
    """The GPUs of this run's replicas, by node."""
    failed_starts: set[tuple[str, str]] = field(default_factory=set)
    """Each model with a node on which its engine did not start. Its next replica prefers another."""

    def tightest(self, serving: Serving, nodes: Mapping[str, float]) -> str | None:
        """The node that the replica would leave with the fewest spare GPUs, or None. `nodes` gives each one's GPUs."""
        sound = (node for node in nodes if (serving.model, node) not in self.failed_starts)
        spare = {node: nodes[node] - self.booked[node] - serving.gpus for node in sound}
        return min((node for node in spare if spare[node] >= 0), key=spare.__getitem__, default=None)


def misfit(serving: Serving) -> str | None:
    """Why a replica fits on none of the live nodes, or None."""
    if not (allowed := gpus_by_node(serving)):
        known = ", ".join(sorted({node.labels[GPU_TYPE] for node in live_nodes() if GPU_TYPE in node.labels}))
        return (
            f"no node has its gpu_type, {gpu_node_selector(serving)[GPU_TYPE]}. Ray calls the GPUs here {known}. "
            "Change gpu_type, which makes no work owed, or set gpu_timeout to wait for such a node."
        )
    if serving.gpus <= (most := int(max(allowed.values()))):
        return None
    return (
        f"a replica needs {serving.gpus}, and the most GPUs on one node here is {most}. "
        "Lower it, run on a cluster with --address, or set gpu_timeout to wait for a larger node."
    )


_CLOSE_SECONDS = 10
_GPU_TYPE = "accelerator_type:"
_RemoteReplicaActor = with_hub_settings(ReplicaActor, **UNTRACED)
_RemoteEndpointActor: Any = ray.remote(**WITHOUT_GPUS)(EndpointActor)
_numbers = itertools.count()


class _Replica(ABC):
    """The methods of `Replica` that are simply passed on to the actor."""

    @abstractmethod
    async def _call(self, method: str, *arguments: object) -> ReplicaUpdate: ...

    async def download(self) -> ReplicaUpdate:
        return ReplicaUpdate()

    async def start(self) -> ReplicaUpdate:
        return await self._call("start")

    async def exchange(self, calls: Sequence[Call]) -> ReplicaUpdate:
        return await self._call("exchange", Packed(Call, calls))

    async def probe(self) -> ReplicaUpdate:
        return await self._call("probe")

    async def drain(self) -> ReplicaUpdate:
        return await self._call("drain")


class EngineReplica(_Replica):
    """A replica with an engine, in an actor that holds its GPUs."""

    def __init__(self, serving: Serving, placement: Placement) -> None:
        self._serving = dataclasses.replace(serving, secrets={**HubSettings.exported().secrets, **serving.secrets})
        self._gpus, self._placement = serving.gpus, placement
        self._node: str | None = None
        self._actor: Any = None
        self._has_engine = False

    async def place(self) -> ReplicaUpdate:
        self._ask_for_gpus(self._placement.tightest(self._serving, gpus_by_node(self._serving)) if self._gpus else None)
        return await self._placed()

    async def start(self) -> ReplicaUpdate:
        update = await super().start()
        if update.failure and self._node:
            self._placement.failed_starts.add((self._serving.model, self._node))
        return update

    async def close(self) -> ReplicaUpdate:
        try:
            with contextlib.suppress(TimeoutError):
                if self._has_engine:
                    return await asyncio.wait_for(self._call("close"), _CLOSE_SECONDS)
            return ReplicaUpdate()
        finally:
            self.release_gpus()

    def _ask_for_gpus(self, preferred: str | None, avoided: frozenset[str] = frozenset()) -> None:
        launch = self._serving.launch
        options: dict[str, object] = {"num_gpus": self._gpus, "num_cpus": launch.cpus if launch else 0}
        selector = gpu_node_selector(self._serving) if self._gpus else NOT_ELASTIC
        if preferred:
            # Another job may hold those GPUs. A soft label lets Ray use another node then, whereas a soft node
            # affinity would wait for this one.
            options["scheduling_strategy"] = NodeLabelSchedulingStrategy({}, soft={NODE_ID: In(preferred)})  # type: ignore[no-untyped-call]
        elif avoided:
            selector = selector | {NODE_ID: f"!in({','.join(avoided)})"}
        options["label_selector"] = selector
        self._book(preferred)
        self._actor = start_actor(_RemoteReplicaActor, self._serving, **options)

    def release_gpus(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
        self._book(None)

    async def _placed(self) -> ReplicaUpdate:
        with contextlib.suppress(ray.exceptions.RayError):  # The next call to the actor reports the error.
            self._book(await self._actor.node_id.remote())
        update = await self._call("place")
        nodes = [node for node in ray.nodes() if self._gpus and node["NodeID"] == self._node]  # type: ignore[no-untyped-call]
        kinds = [
            name.removeprefix(_GPU_TYPE) for node in nodes for name in node["Resources"] if name.startswith(_GPU_TYPE)
        ]
        return dataclasses.replace(update, observed={"gpu_type": kinds[0]}) if kinds else update

    async def _call(self, method: str, *arguments: object) -> ReplicaUpdate:
        self._has_engine |= method == "start"
        return await _await_update(getattr(self._actor, method).remote(*arguments))

    def _book(self, node: str | None) -> None:
        if self._node:
            self._placement.booked[self._node] -= self._gpus
        if node:
            self._placement.booked[node] += self._gpus
        self._node = node


@dataclass(eq=False)
class EndpointActorHandle:
    """An `EndpointActor`, with the endpoints that it serves at present."""

    actor: Any = field(
        default_factory=lambda: _RemoteEndpointActor.options(label_selector=cpu_node_selector()).remote()
    )
    servings: list[Serving] = field(default_factory=list)
    is_lost: bool = False


class EndpointReplica(_Replica):
    """A replica for an endpoint that is already up, inside an actor that it shares with others."""

    def __init__(self, serving: Serving, shared: EndpointActorHandle) -> None:
        self._serving, self._shared, self._number = serving, shared, next(_numbers)
        shared.servings.append(serving)

    async def place(self) -> ReplicaUpdate:
        return self._noting_loss(await _await_update(self._shared.actor.open.remote(self._number, self._serving)))

    async def close(self) -> ReplicaUpdate:
        self._shared.servings.remove(self._serving)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._call("close"), 1)
        return ReplicaUpdate()

    async def _call(self, method: str, *arguments: object) -> ReplicaUpdate:
        return self._noting_loss(await _await_update(self._shared.actor.call.remote(self._number, method, arguments)))

    def _noting_loss(self, update: ReplicaUpdate) -> ReplicaUpdate:
        self._shared.is_lost |= isinstance(update.failure, ReplicaLost) and update.failure.cause is LossCause.ACTOR_DIED
        return update


async def _await_update(pending: Any) -> ReplicaUpdate:
    """The result of a call to an actor, or its loss."""
    try:
        update: ReplicaUpdate = await pending
    except ray.exceptions.RayError as error:
        return ReplicaUpdate(failure=ReplicaLost(LossCause.ACTOR_DIED, actor_lost(error)))
    return update

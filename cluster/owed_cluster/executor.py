"""The executor on Ray."""

import contextlib
from collections.abc import Iterator, Sequence

from owed_cluster.embedded import connected  # isort: skip (it prepares the environment in which Ray is imported)

import ray
from ray._private.state import state

from owed_cluster.actors.agents import RayAgentWorker
from owed_cluster.actors.grading import GradingActorPool
from owed_cluster.actors.replica_handles import EndpointActorHandle, EndpointReplica, EngineReplica, Placement, misfit
from owed_cluster.labels import ELASTIC_WORKER
from owed_runner.grading.batch import GradeInput
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import Verdict
from owed_runner.models.serving import Serving

_MOST_CPU_ACTORS = 64


@contextlib.contextmanager
def ray_executor(address: str | None = None) -> Iterator["RayExecutor"]:
    with connected(address), contextlib.closing(RayExecutor()) as executor:
        yield executor


class RayExecutor:
    def __init__(self) -> None:
        cores = sum(node.get("CPU", 0) for node in _nodes(without=ELASTIC_WORKER).values())
        self.width = max(1, min(_MOST_CPU_ACTORS, int(cores)))
        self.nodes = max(1, len(_nodes(without=ELASTIC_WORKER)))
        self._cpu_actors = GradingActorPool(self.width)
        self._placement = Placement()
        self._stations: list[EndpointActorHandle] = []

    def misfit(self, serving: Serving) -> str | None:
        config = state.get_cluster_config()
        to_come = [group.resources for group in config.node_group_configs if group.max_count] if config else []
        return misfit(serving.gpus, [*_nodes().values(), *to_come])

    def replica(self, serving: Serving) -> EngineReplica | EndpointReplica:
        if serving.launch:
            gpus = {name: node.get("GPU", 0) for name, node in _nodes().items()} if serving.gpus else {}
            return EngineReplica(serving, self._placement, gpus)
        # Endpoints share a station, and the replicas of one get different ones while there are cores for them.
        stations = [each for each in self._stations if not each.is_lost]
        station = min(stations, key=lambda each: each.servings.count(serving), default=None)
        if station is None or (serving in station.servings and len(stations) < self.width):
            self._stations.append(station := EndpointActorHandle())
        return EndpointReplica(serving, station)

    def agent_worker(self) -> RayAgentWorker:
        return RayAgentWorker()

    async def grade(self, check: Check, items: Sequence[GradeInput]) -> Sequence[Verdict | Ask]:
        return await self._cpu_actors.grade(check, items)

    def close(self) -> None:
        self._cpu_actors.close()
        for station in self._stations:
            ray.kill(station.actor)


def _nodes(without: str = "") -> dict[str, dict[str, float]]:
    alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node["Resources"] for node in alive if without not in node["Labels"]}

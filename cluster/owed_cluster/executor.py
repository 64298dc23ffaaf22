"""The runner's `Executor` on Ray: it gives an attempt its replicas, agent workers and grading actors."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

from owed_cluster.connection import connected  # isort: skip (it must be imported before Ray)

import ray

from owed_cluster.actors.agents import RayAgentWorker
from owed_cluster.actors.downloads import HubReplica, NodeCaches
from owed_cluster.actors.grading import GradingActorPool
from owed_cluster.actors.replica_handles import EndpointActorHandle, EndpointReplica, EngineReplica, Placement, misfit
from owed_cluster.nodes import cpu_nodes, may_grow
from owed_runner.grading.batch import GradeInput
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import Verdict
from owed_runner.models.serving import Serving

_MOST_GRADING_ACTORS = 64


@contextlib.contextmanager
def ray_executor(address: str | None = None) -> Iterator["RayExecutor"]:
    """An executor on the cluster at `address`, or else on the one already joined, or else on an embedded Ray."""
    with connected(address), contextlib.closing(RayExecutor()) as executor:
        yield executor


class RayExecutor:
    """Creates the actors of one attempt on the cluster that this process is connected to."""

    def __init__(self) -> None:
        usable = cpu_nodes()
        cores = sum(node.resources.get("CPU", 0) for node in usable)
        self.width = max(1, min(_MOST_GRADING_ACTORS, int(cores)))
        self.nodes = max(1, len(usable))
        self._grading_actors = GradingActorPool(self.width)
        self._placement, self._caches = Placement(), NodeCaches()
        self._endpoint_actors: list[EndpointActorHandle] = []
        self._agent_workers: list[RayAgentWorker] = []

    def misfit(self, serving: Serving) -> str | None:
        """Why no replica of this model could ever be placed, or None if one might be.

        Ray has no public way to ask which nodes an autoscaler could add. So a cluster with node groups is assumed to
        be able to grow, and there a replica waits for its GPUs until `gpu_timeout`.
        """
        return None if may_grow() else misfit(serving)

    def replica(self, serving: Serving) -> EngineReplica | EndpointReplica:
        if serving.launch and serving.launch.download:
            return HubReplica(serving, self._placement, self._caches)
        if serving.launch:
            return EngineReplica(serving, self._placement)
        # Endpoints share an actor, but the replicas of one endpoint get separate ones while there are cores for them.
        live = [each for each in self._endpoint_actors if not each.is_lost]
        handle = min(live, key=lambda each: each.servings.count(serving), default=None)
        if handle is None or (serving in handle.servings and len(live) < self.width):
            self._endpoint_actors.append(handle := EndpointActorHandle())
        return EndpointReplica(serving, handle)

    def agent_worker(self) -> RayAgentWorker:
        """A new worker, on the node that has been given the fewest.

        Ray lists a dead node as alive for a while, so of equal nodes, one that has lost a worker comes last.
        """
        given = Counter(each.node for each in self._agent_workers)
        lost = Counter(each.node for each in self._agent_workers if each.is_lost)
        node = min((node.id for node in cpu_nodes()), key=lambda node: (given[node], lost[node]), default=None)
        self._agent_workers.append(worker := RayAgentWorker(node))
        return worker

    async def grade(self, check: Check, items: Sequence[GradeInput]) -> Sequence[Verdict | Ask]:
        return await self._grading_actors.grade(check, items)

    def close(self) -> None:
        self._grading_actors.close()
        for handle in self._endpoint_actors:
            ray.kill(handle.actor)

"""The cluster's live nodes, and which of them may hold actors that need no GPU."""

from collections.abc import Collection
from dataclasses import dataclass

import ray

from owed_cluster.labels import ELASTIC_WORKER, NODE_GROUP, NODE_ID, NOT_ELASTIC


@dataclass(frozen=True)
class Node:
    id: str
    resources: dict[str, float]
    labels: dict[str, str]

    @property
    def gpus(self) -> float:
        return self.resources.get("GPU", 0)

    @property
    def may_be_scaled_down(self) -> bool:
        """Whether it has GPUs that an autoscaler may take back, which it does only once the node holds no actor."""
        if ELASTIC_WORKER in self.labels:
            return self.labels[ELASTIC_WORKER] == "true"
        return bool(self.gpus) and NODE_GROUP in self.labels


def live_nodes() -> list[Node]:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return [Node(node["NodeID"], node["Resources"], node["Labels"]) for node in nodes if node["Alive"]]


def gpus_by_node() -> dict[str, float]:
    return {node.id: node.gpus for node in live_nodes()}


def may_grow() -> bool:
    """Ray has no public way to ask whether there is an autoscaler, so node groups are taken as the sign of one."""
    return any(NODE_GROUP in node.labels for node in live_nodes())


def cpu_nodes() -> list[Node]:
    """The nodes for graders, agents and endpoints' clients. The driver's is always one, since it stays up anyway."""
    own = ray.get_runtime_context().get_node_id()
    return [node for node in live_nodes() if node.id == own or not node.may_be_scaled_down]


def cpu_node_selector(without: Collection[str] = ()) -> dict[str, str]:
    """Ray's label selector for those nodes. No label says that a node lacks GPUs, so it has to list them.

    The nodes whose ids are in `without` are left out, unless there are no others.
    """
    if not (without or may_grow()):
        return NOT_ELASTIC
    every = [node.id for node in cpu_nodes()]
    return {NODE_ID: f"in({','.join([each for each in every if each not in without] or every)})"}

"""The cluster's live nodes, and which of them may hold a model's replicas, or actors that need no GPU."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import ray

from owed_cluster.labels import ELASTIC_WORKER, GPU_TYPE, NODE_GROUP, NODE_ID, NOT_ELASTIC, RESERVED_WORKER
from owed_runner.models.serving import Serving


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

    def matches(self, selector: Mapping[str, str]) -> bool:
        """Whether it has each label's value, or lacks it where that starts with "!", as in Ray's selectors."""
        return all(
            (self.labels.get(key) == value.removeprefix("!")) != value.startswith("!")
            for key, value in selector.items()
        )


def live_nodes() -> list[Node]:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return [Node(node["NodeID"], node["Resources"], node["Labels"]) for node in nodes if node["Alive"]]


def gpu_node_selector(serving: Serving) -> dict[str, str]:
    """Ray's label selector for the nodes whose GPUs a model may take.

    A `gpu_type` is not held against a fixed cluster on which no node's type is known. A model without one leaves the
    reserved workers to their models, unless no other node is large enough.
    """
    nodes = live_nodes()
    if gpu_type := serving.launch and serving.launch.gpu_type:
        return {GPU_TYPE: gpu_type} if may_grow() or any(GPU_TYPE in node.labels for node in nodes) else {}
    reserved = {RESERVED_WORKER in node.labels for node in nodes if node.gpus >= serving.gpus}
    return {RESERVED_WORKER: "!true"} if reserved == {True, False} else {}


def gpus_by_node(serving: Serving) -> dict[str, float]:
    """The number of GPUs on each node that this model may use."""
    selector = gpu_node_selector(serving)
    return {node.id: node.gpus for node in live_nodes() if node.matches(selector)}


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

"""Which node a replica goes to, and whether there can ever be one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class Placement:
    """Ray spreads actors, which leaves each node too few GPUs for a large model. This fills one node at a time."""

    booked: Counter[str] = field(default_factory=Counter)
    """The GPUs of this run's replicas, by node."""

    def tightest(self, gpus: int, nodes: Mapping[str, float]) -> str | None:
        """`nodes` holds each one's GPUs. None if the replica must wait for room."""
        spare = {node: total - self.booked[node] - gpus for node, total in nodes.items()}
        return min((node for node in spare if spare[node] >= 0), key=spare.__getitem__, default=None)


def misfit(gpus: int, shapes: Sequence[Mapping[str, float]]) -> str | None:
    """`shapes` holds the resources of each node that there is, or that an autoscaler can add."""
    most = int(max(shape.get("GPU", 0) for shape in shapes))
    if gpus <= most:
        return None
    return (
        f"a replica needs {gpus}, and the most GPUs on one node here is {most}. "
        "Lower it, run on a cluster with --address, or set gpu_timeout to wait for a larger node."
    )

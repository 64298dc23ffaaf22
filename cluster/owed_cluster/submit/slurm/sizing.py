"""The nodes, GPUs and CPUs that a job asks for, from its plan and from what its partition has.

Slurm gives each of a job's nodes the same number of GPUs, and a replica must fit on one node.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from owed_cluster.submit.slurm.commands import Node, Partition
from owed_loaders.errors import InputError, listing, suggest
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.sweep.slurm import SlurmSection

ASSUMED_GPUS_PER_NODE = 8
"""Used by `--print`, which asks no cluster, if the sweep doesn't set `slurm.gpus_per_node`."""
_CPUS, _CPUS_PER_GPU = 4, 4
_OTHER_ADVICE = "lower the model's gpus, or leave it out with --model."


@dataclass(frozen=True)
class Size:
    """What a job asks for. `gpus` and `cpus` are for each node."""

    partition: str | None
    nodes: int
    cpus: int
    gpus: int = 0
    gpu_type: str | None = None


def size_job(
    engines: Sequence[EngineLaunch],
    gpu_types: Mapping[str, str],
    section: SlurmSection,
    partitions: Mapping[str, Partition] | None = None,
) -> Size:
    """Size the job. Without `partitions`, the cluster is taken to have as many nodes as the job can use."""
    engines = [each for each in engines if each.gpus]
    key = "cpu_partition" if section.cpu_partition and not engines else "partition"
    name: str | None = getattr(section, key)
    for each_key in ("partition", "cpu_partition"):  # Check both, since a later job may need the other.
        if partitions is not None and (names := getattr(section, each_key)):
            _chosen(names, each_key, partitions)
    chosen = [] if partitions is None else _chosen(name, key, partitions)
    _check_time(section.time, chosen)
    nodes = [node for each in chosen for node in each.nodes]
    if not engines:
        return Size(name, 1, section.cpus or min(_CPUS, max((node.cpus for node in nodes), default=_CPUS)))
    largest, gpu_type = max(engines, key=lambda each: each.gpus), _only_type(gpu_types)
    for limit in ("max_gpus", "gpus_per_node"):
        if (most := getattr(section, limit)) is not None and largest.gpus > most:
            raise InputError(f"{_needs(largest)}, and slurm.{limit} is {most}. Raise that, {_OTHER_ADVICE}")
    if partitions is None:
        per_node = section.gpus_per_node or max(ASSUMED_GPUS_PER_NODE, largest.gpus)
        most_nodes = dict.fromkeys(range(largest.gpus, per_node + 1), sum(each.replicas for each in engines))
    else:
        if largest.gpus > (per_node := max(node.count(gpu_type) for node in nodes)):
            raise _does_not_fit_error(largest, gpu_type, chosen, partitions)
        sizes = range(largest.gpus, min(per_node, section.gpus_per_node or per_node) + 1)
        most_nodes = {gpus: max(_usable_nodes(each, gpus, gpu_type) for each in chosen) for gpus in sizes}
        most_nodes[largest.gpus] = most_nodes[largest.gpus] or 1  # If all are out of service, it waits for one.
    count, gpus = _best_shape(engines, most_nodes, section.max_gpus)
    cpus = section.cpus_per_gpu * gpus if section.cpus_per_gpu else _fair_cpus(gpus, gpu_type, nodes)
    return Size(name, count, cpus, gpus, gpu_type)


def _only_type(gpu_types: Mapping[str, str]) -> str | None:
    if len(models := {kind: model for model, kind in gpu_types.items()}) > 1:
        raise InputError(
            f"a Slurm job has one type of GPU, and gpu_type is {listing(f'{k} for {m}' for k, m in models.items())}. "
            "Submit them one after the other, with --model."
        )
    return next(iter(models), None)


def _check_time(minutes: int | None, chosen: Sequence[Partition]) -> None:
    """By default Slurm accepts a job that asks for too long, and never starts it."""
    if minutes and chosen and minutes > (most := max(each.max_minutes or minutes for each in chosen)):
        raise InputError(
            f"slurm.time is {minutes} minutes, and the partition {listing(each.name for each in chosen)} allows "
            f"{most}. Lower it: a job that runs out of time is requeued, and goes on."
        )


def _chosen(names: str | None, key: str, partitions: Mapping[str, Partition]) -> list[Partition]:
    """The partitions that the job may run in: those that the sweep names, or else the ones that sbatch would take."""
    if not (names := names or os.environ.get("SBATCH_PARTITION")):
        if defaults := [each for each in partitions.values() if each.is_default]:
            return defaults
        raise InputError(f"the cluster has no default partition. Set slurm.partition to one of {listing(partitions)}.")
    for name in names.split(","):
        if name not in partitions:
            raise InputError(f'slurm.{key}: the cluster has no partition "{name}". {suggest(name, partitions)}')
    return [partitions[name] for name in names.split(",")]


def _usable_nodes(partition: Partition, gpus: int, gpu_type: str | None) -> int:
    count = sum(node.is_up and node.count(gpu_type) >= gpus for node in partition.nodes)
    return min(count, partition.max_nodes or count)


def _best_shape(
    engines: Sequence[EngineLaunch], most_nodes: Mapping[int, int], max_gpus: int | None
) -> tuple[int, int]:
    """The nodes, and the GPUs of each, that keep the most GPUs busy. Ties go to fewer nodes, then fewer GPUs.

    `most_nodes` gives how many nodes can be had for each number of GPUs. Replicas that find no room take turns.
    """
    shapes = []
    for gpus, most in most_nodes.items():
        loads = _pack(engines, gpus, most if max_gpus is None else min(most, max_gpus // gpus))
        shapes.append((-sum(loads), len(loads), gpus))
    return min(shapes)[1:]


def _pack(engines: Sequence[EngineLaunch], gpus: int, most_nodes: int) -> list[int]:
    """The GPUs in use on each node, once the nodes have been filled in turn, each with the largest replicas first."""
    waiting = dict.fromkeys(sorted({each.gpus for each in engines}, reverse=True), 0)
    for each in engines:
        waiting[each.gpus] += each.replicas
    loads: list[int] = []
    while len(loads) < most_nodes and any(waiting.values()):
        free = gpus
        for size, count in waiting.items():
            placed = min(count, free // size)
            waiting[size] -= placed
            free -= placed * size
        loads.append(gpus - free)
    return loads


def _fair_cpus(gpus: int, gpu_type: str | None, nodes: Sequence[Node]) -> int:
    """By default a job takes no more than its GPUs' share of a node's CPUs, so the other GPUs stay usable."""
    shares = [node.cpus * gpus // node.count(None) for node in nodes if node.count(gpu_type) >= gpus]
    return max(1, min([_CPUS_PER_GPU * gpus, *shares]))


def _needs(engine: EngineLaunch) -> str:
    return f"the model {engine.model} needs {engine.gpus} GPU{'s' * (engine.gpus != 1)} a replica"


def _does_not_fit_error(
    engine: EngineLaunch, gpu_type: str | None, chosen: Sequence[Partition], partitions: Mapping[str, Partition]
) -> InputError:
    def most(partition: Partition) -> int:
        return max(node.count(gpu_type) for node in partition.nodes)

    kind = f' of the type "{gpu_type}"' if gpu_type else ""
    fitting = [name for name, each in partitions.items() if most(each) >= engine.gpus]
    advice = f"Set slurm.partition to one of {listing(fitting)}" if fitting else "Use a cluster with such nodes"
    return InputError(
        f"{_needs(engine)}, and no node of the partition {listing(each.name for each in chosen)} has more than "
        f"{max(map(most, chosen))}{kind}. {advice}, {_OTHER_ADVICE}"
    )

"""Choosing a job's groups of GPU workers, from the engines that its plan launches."""

import hashlib
import re
from collections import Counter
from typing import NamedTuple

from owed_loaders.errors import InputError, count
from owed_runner.jobs.backend import JobSpec


class WorkerShape(NamedTuple):
    """What one replica needs of its worker. Workers of one shape form a group."""

    gpus: int
    gpu_type: str | None

    @property
    def group_name(self) -> str:
        """Like `gpu-2` or `gpu-2-h100`. Kueue takes only a DNS label, so any other type name also gets a digest."""
        if self.gpu_type is None:
            return f"gpu-{self.gpus}"
        plain = re.sub("[^a-z0-9]", "-", self.gpu_type.lower())[:40]
        digest = hashlib.sha256(self.gpu_type.encode()).hexdigest()[:4]
        return f"gpu-{self.gpus}-{plain}" + ("" if plain == self.gpu_type.lower() else f"-{digest}")

    def serves(self, other: "WorkerShape") -> bool:
        """Whether a replica of the other shape can run on a worker of this shape."""
        return self.gpus >= other.gpus and other.gpu_type in (None, self.gpu_type)


def gpu_workers(spec: JobSpec, max_gpus: int | None) -> dict[WorkerShape, int]:
    """One worker for each replica, largest first, up to `max_gpus`. The other replicas take turns on those workers."""
    wanted: Counter[WorkerShape] = Counter()
    for each in spec.engines:
        if max_gpus is not None and each.gpus > max_gpus:
            raise InputError(
                f"the model {each.model} needs {count(each.gpus, 'GPU')} a replica, and "
                f"kubernetes.max_gpus is {max_gpus}. Raise that, lower its gpus, or leave it out with --model."
            )
        if each.gpus:
            wanted[WorkerShape(each.gpus, spec.gpu_types.get(each.model))] += each.replicas
    shapes = sorted(wanted, key=lambda shape: (-shape.gpus, shape.gpu_type or ""))
    if max_gpus is None:
        return {shape: wanted[shape] for shape in shapes}
    # A shape that no other can serve comes first, or its models would have nowhere to run.
    chosen = {shape: int(not any(other.serves(shape) for other in shapes if other != shape)) for shape in shapes}
    left = max_gpus - sum(shape.gpus * number for shape, number in chosen.items())
    if left < 0:
        raise InputError(
            f"with a worker for each gpu_type, the job needs {max_gpus - left} GPUs, and kubernetes.max_gpus is "
            f"{max_gpus}. Raise that, or submit the models in turn with --model."
        )
    for shape in shapes:
        more = min(wanted[shape] - chosen[shape], left // shape.gpus)
        chosen[shape] += more
        left -= more * shape.gpus
    return {shape: number for shape, number in chosen.items() if number}

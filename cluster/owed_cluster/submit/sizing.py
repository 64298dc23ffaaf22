"""How many GPU workers a plan can use, and of which sizes."""

from collections import Counter
from collections.abc import Sequence

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.jobs.backend import Workers


def gpu_workers(launch: Sequence[EngineLaunch], max_gpus: int | None) -> list[Workers]:
    """One worker for each replica, largest first, while they fit. The rest take turns on those."""
    wanted: Counter[int] = Counter()
    for each in launch:
        if max_gpus is not None and each.gpus > max_gpus:
            raise InputError(
                f"the model {each.model} needs {each.gpus} GPU{'s' * (each.gpus != 1)} a replica, and "
                f"kubernetes.max_gpus is {max_gpus}. Raise that, lower its gpus, or leave it out with --model."
            )
        if each.gpus:
            wanted[each.gpus] += each.replicas
    left = sum(gpus * count for gpus, count in wanted.items()) if max_gpus is None else max_gpus
    workers = []
    for gpus in sorted(wanted, reverse=True):
        if count := min(wanted[gpus], left // gpus):
            workers.append(Workers(count, gpus))
            left -= count * gpus
    return workers

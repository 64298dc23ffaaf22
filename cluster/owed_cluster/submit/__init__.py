"""The job backends, which hand a job to a cluster. Submitting imports no Ray.

Each implements `JobBackend` from `owed_runner.jobs.backend`: `kubernetes/` creates a KubeRay RayJob in a Kueue queue,
`slurm/` submits a batch script, and `ray_jobs.py` calls the Jobs API of a standing Ray cluster. `common.py` has what
all three share, such as the job's name and its entry point, and `ray_common.py` has what only Kubernetes and Ray Jobs
share. `printing.py` writes a manifest for `--print`. `driver.py` runs inside the job.

To add a scheduler, write a module with its `JobBackend`, and list that in `BACKENDS`. Its settings go in a table of the
sweep, whose name goes in `Scheduler` in `owed_runner.sweep.schema`. A sweep with that table then chooses the backend,
and bundles leave the table out. `ClusterRef` holds what is needed to find the cluster again, and names it in messages.
"""

import pkgutil

from owed_loaders.errors import InputError
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.jobs.backend import JobBackend, OpenBackend
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.schema import SCHEDULERS

BACKENDS = {
    "kubernetes": "owed_cluster.submit.kubernetes.backend:KubernetesBackend",
    "ray": "owed_cluster.submit.ray_jobs:RayJobsBackend",
    "slurm": "owed_cluster.submit.slurm.backend:SlurmBackend",
}
"""Each class takes the arguments of `open_backend`. Only the chosen one is imported, since that can be slow."""


def open_backend(cluster: ClusterRef, sweep: Sweep | None = None) -> JobBackend:
    """Open the backend, both for a job that job.json names and, given its `sweep`, for a new submission."""
    backend_class: OpenBackend = pkgutil.resolve_name(BACKENDS[_backend_name(cluster, sweep)])
    return backend_class(cluster, sweep)


def _backend_name(cluster: ClusterRef, sweep: Sweep | None) -> str:
    """The backend that the flags or job.json name, or else the one whose table the sweep has, or else Kubernetes."""
    if cluster.ray is not None:
        return "ray"
    if cluster.scheduler:
        return cluster.scheduler
    tables = [name for name in SCHEDULERS if sweep and getattr(sweep.section, name) is not None]
    if sweep and len(tables) > 1:
        first, second = tables[:2]
        raise InputError(f"{sweep.label} has both [{first}] and [{second}]. Choose one with --{first} or --{second}.")
    return tables[0] if tables else "kubernetes"

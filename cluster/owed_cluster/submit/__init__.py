"""The job backends, which hand a job to a cluster. Submitting imports no Ray.

Each implements `JobBackend` from `owed_runner.jobs.backend`: `kubernetes/` creates a KubeRay RayJob in a Kueue queue,
`slurm/` submits a batch script, and `ray_jobs.py` calls the Jobs API of a standing Ray cluster. `common.py` has what
they share, such as the job's name and its entry point. `printing.py` writes a manifest for `--print`. `driver.py` runs
inside the job.

To add a scheduler, write a module with its `JobBackend`, and give it a branch in `open_backend`. Its settings go in a
table of the sweep, and what finds its cluster again goes in `ClusterRef`.
"""

from owed_loaders.errors import InputError
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.jobs.backend import JobBackend
from owed_runner.sweep.file import Sweep


def open_backend(cluster: ClusterRef, sweep: Sweep | None = None) -> JobBackend:
    """Choose the backend, both for a job that job.json names and, given its `sweep`, for a new submission.

    A backend is imported only when it is chosen, since the client libraries are slow to import.
    """
    if cluster.ray is not None:
        from owed_cluster.submit.ray_jobs import RayJobsBackend

        return RayJobsBackend(cluster.ray, sweep)
    if cluster.scheduler == "slurm" or (cluster.scheduler is None and sweep and _asks_for_slurm(sweep)):
        from owed_cluster.submit.slurm.backend import SlurmBackend

        return SlurmBackend(cluster, sweep)
    from owed_cluster.submit.kubernetes.backend import KubernetesBackend

    return KubernetesBackend(cluster, sweep)


def _asks_for_slurm(sweep: Sweep) -> bool:
    if sweep.section.slurm and sweep.section.kubernetes:
        raise InputError(f"{sweep.label} has both [slurm] and [kubernetes]. Choose one with --slurm or --kubernetes.")
    return sweep.section.slurm is not None

"""Handing a job to a cluster: to KubeRay and Kueue, or to a Ray Jobs server. Nothing here imports Ray."""

from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.jobs.backend import JobBackend


def open_queue(place: ClusterRef) -> JobBackend:
    if place.ray is not None:
        from owed_cluster.submit.ray_jobs import RayJobs

        return RayJobs(place.ray)
    from owed_cluster.submit.kube_queue import KubeQueue

    return KubeQueue(place)

"""Handing a job to a cluster: to KubeRay and Kueue, or to a Ray Jobs server. Nothing here imports Ray."""

from owed_runner.checkpoint.job_file import Place
from owed_runner.workflows.queue import Queue


def open_queue(place: Place) -> Queue:
    if place.ray is not None:
        from owed_cluster.submit.ray_jobs import RayJobs

        return RayJobs(place.ray)
    from owed_cluster.submit.kube_queue import KubeQueue

    return KubeQueue(place)

"""Building the RayJob for a `JobSpec`, with as many GPU workers as its plan can use. It contacts no cluster."""

import dataclasses
import importlib.metadata
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from owed_cluster.labels import ELASTIC_WORKER, GPU_TYPE, RESERVED_WORKER
from owed_cluster.submit import common, ray_common
from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes import pods
from owed_cluster.submit.kubernetes.workers import WorkerShape, gpu_workers
from owed_loaders.errors import InputError
from owed_loaders.store import is_url
from owed_runner.jobs.backend import JobSpec, RenderedJob, Workers
from owed_runner.sweep.kubernetes import KubernetesSection
from owed_runner.sweep.section import within

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
KEEP_ANNOTATION = "owed/keep-seconds"
MANAGED_BY_OWED = "app.kubernetes.io/managed-by=owed"
START_LIMIT_FIELD = "preRunningDeadlineSeconds"
_DRIVER_START_SECONDS = 600
"""How long a driver may need, once all pods are up, to install requirements, plan, take the lease and ask for GPUs."""
_SHUTDOWN_SECONDS = 10
"""How long a finished job keeps its cluster. It is short, because Kueue has by then given the quota to the next job.
It is not zero, because an operator that is set to delete the RayJob instead must leave `--wait` time to read it."""
_WEIGHTS_DISK = "50Gi"


@dataclasses.dataclass(frozen=True)
class ClusterFacts:
    """What has been found out about the cluster that a job is for. `--print` asks no cluster, and uses the defaults."""

    namespace: str | None
    set_by_secrets: Collection[str] = ()
    """The variables that the job's Secrets set. The manifest leaves them out, so as not to override the Secrets."""
    limits_start: bool = True
    """Whether the cluster's KubeRay has `START_LIMIT_FIELD`, which came with 1.6."""
    admits_disk: bool = True
    """False if the queue has no quota for ephemeral storage, so that Kueue would never admit a request for it."""


class _Mount(NamedTuple):
    path: PurePosixPath
    writable: bool


def render_ray_job(spec: JobSpec, section: KubernetesSection, facts: ClusterFacts) -> RenderedJob:
    """Build the RayJob, and lay the user's `patch` over it."""
    with within(spec.label):
        if section.image is None:
            raise InputError("kubernetes.image is missing. Name an image that holds owed; k8s/Dockerfile builds one.")
        workers = gpu_workers(spec, section.max_gpus)
        assert spec.options.job is not None
        terms = dataclasses.replace(spec.options.job, gpus=max((shape.gpus for shape in workers), default=0))
        spec = dataclasses.replace(spec, options=dataclasses.replace(spec.options, job=terms))
        disks = _default_disks(spec, section)
        # A job with no GPU worker has no GPUs to release, so it is never elastic.
        section = section.model_copy(
            update={"elastic": section.elastic and bool(workers), **(disks if facts.admits_disk else {})}
        )
        store_variables = ray_common.store_variables(spec, section)
        store_env = {name: value for name, value in store_variables.items() if name not in facts.set_by_secrets}
        annotations = common.job_metadata(spec) | ({"owed/owner": section.owner} if section.owner else {})
        builder = pods.PodBuilder(section, store_env, _shared_labels(annotations["owed/owner"]))
        job = {
            "apiVersion": "ray.io/v1",
            "kind": "RayJob",
            "metadata": _metadata(spec, builder, annotations, facts),
            "spec": _ray_job_spec(spec, builder, workers, facts),
        }
        manifest = pods.apply_patch(job, _without_absent_groups(section.patch, job))
        warnings = _check_mounts(spec, manifest) + ray_common.loopback_warnings(spec, {**store_env, **section.env})
    if section.queue is None:
        warnings.append("kubernetes.queue is not set, so the job waits in no Kueue queue.")
    if disks and not facts.admits_disk:
        warnings.append(
            f"the queue {section.queue} has no quota for {pods.DISK}, so the job requests none for its weights, and "
            f'may be evicted from a full disk. Add it as in k8s/kueue.yaml, or set kubernetes.{min(disks)} = "0".'
        )
    if not facts.limits_start:
        warnings.append(
            "the cluster's KubeRay is older than 1.6, so kubernetes.start_timeout has no effect. Only "
            "kubernetes.deadline ends a job whose pods never start, or whose head's node dies. Set it, or upgrade."
        )
    return RenderedJob(manifest, [Workers(number, shape.gpus) for shape, number in workers.items()], warnings)


def _default_disks(spec: JobSpec, section: KubernetesSection) -> dict[str, str]:
    """Disk for weights on the pods that run engines, unless the table gives its own amount or a `model_cache`."""
    keys = {"disk_per_gpu" if engine.gpus else "disk" for engine in spec.engines} - section.model_fields_set
    return {} if section.model_cache else dict.fromkeys(keys, _WEIGHTS_DISK)


def _shared_labels(owner: str) -> dict[str, str]:
    """The labels of the job and of each of its pods. k8s/network-policy.yaml selects pods by the first."""
    key, _, value = MANAGED_BY_OWED.partition("=")
    return {key: value, "owed/owner": re.sub(r"[^A-Za-z0-9_.-]", "-", owner)[:63].strip("_.-") or "unknown"}


def _metadata(spec: JobSpec, builder: pods.PodBuilder, annotations: dict[str, str], facts: ClusterFacts) -> JsonObject:
    section = builder.section
    labels = {**builder.labels, QUEUE_LABEL: section.queue, PRIORITY_LABEL: section.priority_class}
    own = {KEEP_ANNOTATION: str(section.keep), "kueue.x-k8s.io/elastic-job": "true" if section.elastic else None}
    return pods.without_blanks(
        {
            "name": common.job_name(spec.run),
            "namespace": facts.namespace,
            "labels": pods.without_blanks(labels),
            "annotations": pods.without_blanks(annotations | own),
        }
    )


def _ray_job_spec(
    spec: JobSpec, builder: pods.PodBuilder, workers: Mapping[WorkerShape, int], facts: ClusterFacts
) -> JsonObject:
    section = builder.section
    cluster: JsonObject = {
        "rayVersion": importlib.metadata.version("ray"),
        "authOptions": {"mode": "token"},
        "headGroupSpec": {
            # Ray may see its node's GPUs from a pod that was given none.
            "rayStartParams": {"num-gpus": "0"} if workers else {},
            "template": builder.head(str(spec.options.job)),
        },
        "workerGroupSpecs": _worker_groups(builder, workers),
    }
    if section.elastic:
        # A worker counts as idle from its own start, while the driver starts only once the last pod is up. A worker
        # that was scaled down before its first use would have to queue again.
        idle = {"idleTimeoutSeconds": section.start_timeout + _DRIVER_START_SECONDS}
        cluster |= {"enableInTreeAutoscaling": True, "autoscalerOptions": idle | pods.AUTOSCALER_CONTAINER}
    fields = {
        # The default mode has a pod that relays the log, and evicting it makes KubeRay delete a healthy cluster.
        "submissionMode": "HTTPMode",
        "entrypoint": common.entry_point(spec),
        "runtimeEnvYAML": json.dumps({"pip": list(spec.requirements)}) if spec.requirements else None,
        "shutdownAfterJobFinishes": True,
        "ttlSecondsAfterFinished": _SHUTDOWN_SECONDS,
        # KubeRay can't tell a lost head from a refusal, so this also bounds how often a refusal is repeated.
        "backoffLimit": section.restarts,
        "activeDeadlineSeconds": section.deadline,
        START_LIMIT_FIELD: section.start_timeout if facts.limits_start else None,
        "rayClusterSpec": pods.without_blanks(cluster),
    }
    return pods.without_blanks(fields)


def _worker_groups(builder: pods.PodBuilder, workers: Mapping[WorkerShape, int]) -> list[JsonObject]:
    section = builder.section

    def group(name: str, replicas: int, gpus: int, template: JsonObject) -> JsonObject:
        sizes = {"replicas": replicas, "minReplicas": 0 if gpus and section.elastic else replicas}
        start = {"num-gpus": str(gpus)} if workers else {}
        return {"groupName": name, **sizes, "maxReplicas": replicas, "rayStartParams": start, "template": template}

    groups = []
    for shape, number in workers.items():
        labels = {ELASTIC_WORKER: "true" if section.elastic else "false"}
        labels |= {GPU_TYPE: shape.gpu_type, RESERVED_WORKER: "true"} if shape.gpu_type else {}
        groups.append(group(shape.group_name, number, shape.gpus, builder.gpu_worker(shape)) | {"labels": labels})
    if section.cpu_workers:
        groups.append(group("cpu", section.cpu_workers, 0, builder.cpu_worker()))
    return groups


def _without_absent_groups(patch: JsonObject, job: JsonObject) -> JsonObject:
    """Drop the parts of a patch that are for worker groups which this job doesn't have.

    Which groups there are depends on what is owed, and a patch must not recreate an absent group. A group for which
    the patch sets `replicas` is the user's own, and stays.
    """
    try:
        cluster = patch["spec"]["rayClusterSpec"]
        existing = {each["groupName"] for each in job["spec"]["rayClusterSpec"].get("workerGroupSpecs", [])}
        kept = [each for each in cluster["workerGroupSpecs"] if each["groupName"] in existing or "replicas" in each]
    except (KeyError, TypeError):
        return patch
    rest = {key: value for key, value in cluster.items() if key != "workerGroupSpecs"}
    return patch | {"spec": patch["spec"] | {"rayClusterSpec": rest | ({"workerGroupSpecs": kept} if kept else {})}}


def _check_mounts(spec: JobSpec, manifest: JsonObject) -> list[str]:
    """Refuse a folder store that the head can't write, and return a warning for local weights that no pod mounts."""
    try:
        head, *workers = (_persistent_mounts(group["template"]["spec"]) for group in pods.groups_of(manifest))
    except (LookupError, TypeError, AttributeError):
        raise InputError("kubernetes.patch or pod_patch leaves no valid pods. Lay it out as --print shows.") from None
    store_mount = _mount_of(spec.run, head)
    if not is_url(spec.run) and not (store_mount and store_mount.writable):
        raise InputError(
            f"the store {spec.run} is a local folder on no volume that pods can write. "
            'Set store = "s3://bucket/prefix", or mount its claim at the same path with kubernetes.volumes.'
        )
    return [
        f"the weights at {path} are on no volume of the job. Unless its image holds them, add kubernetes.volumes."
        for path in dict.fromkeys(spec.weights)
        if not any(_mount_of(path, mounts) for mounts in (head, *workers))
    ]


def _persistent_mounts(pod: JsonObject) -> list[_Mount]:
    """The mounts of the pod's first container whose contents outlast the pod."""
    temporary = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI"}
    persistent = {volume["name"] for volume in pod.get("volumes", []) if temporary.isdisjoint(volume)}
    return [
        _Mount(PurePosixPath(mount["mountPath"]), writable=not mount.get("readOnly"))
        for mount in pod["containers"][0].get("volumeMounts", [])
        if mount["name"] in persistent
    ]


def _mount_of(path: str, mounts: Sequence[_Mount]) -> _Mount | None:
    """The innermost mount that holds this path."""
    above = [mount for mount in mounts if PurePosixPath(path).is_relative_to(mount.path)]
    return max(above, key=lambda mount: len(mount.path.parts), default=None)

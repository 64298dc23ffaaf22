"""Building the RayJob for a `JobSpec`, with as many GPU workers as its plan can use. It contacts no cluster."""

import dataclasses
import importlib.metadata
import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from owed_cluster.labels import ELASTIC_WORKER
from owed_cluster.submit import common
from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes import pods
from owed_loaders.errors import InputError
from owed_loaders.store import is_url
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.jobs.backend import JobSpec, RenderedJob, Workers
from owed_runner.sweep.kubernetes import KubernetesSection
from owed_runner.sweep.section import within

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_IDLE_SECONDS = 120
"""How long an elastic worker may idle. One that left before the driver started its engine would have to queue again."""


class _Mount(NamedTuple):
    path: PurePosixPath
    writable: bool


def render_ray_job(
    spec: JobSpec, section: KubernetesSection, namespace: str | None, set_by_secrets: Collection[str] = ()
) -> RenderedJob:
    """Build the RayJob, and lay the user's `patch` over it.

    `set_by_secrets` holds the variables that the job's Secrets are known to set, which the manifest leaves to them.
    """
    with within(spec.label):
        if section.image is None:
            raise InputError("kubernetes.image is missing. Name an image that holds owed; k8s/Dockerfile builds one.")
        workers = _gpu_workers(spec.engines, section.max_gpus)
        assert spec.options.job is not None
        terms = dataclasses.replace(spec.options.job, gpus=max((each.gpus for each in workers), default=0))
        spec = dataclasses.replace(spec, options=dataclasses.replace(spec.options, job=terms))
        store_variables = common.store_variables(spec, section)
        store_env = {name: value for name, value in store_variables.items() if name not in set_by_secrets}
        job = {
            "apiVersion": "ray.io/v1",
            "kind": "RayJob",
            "metadata": _metadata(spec, section, namespace, elastic=section.elastic and bool(workers)),
            "spec": _ray_job_spec(spec, section, workers, store_env),
        }
        manifest = pods.apply_patch(job, _without_absent_groups(section.patch, job))
        warnings = _check_mounts(spec, manifest) + common.loopback_warnings(spec, {**store_env, **section.env})
    if section.queue is None:
        warnings.append("kubernetes.queue is not set, so the job waits in no Kueue queue.")
    return RenderedJob(manifest, workers, warnings)


def _gpu_workers(engines: Sequence[EngineLaunch], max_gpus: int | None) -> list[Workers]:
    """One worker for each replica, largest first, up to `max_gpus`. The other replicas take turns on those workers."""
    wanted: Counter[int] = Counter()
    for each in engines:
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


def _metadata(spec: JobSpec, section: KubernetesSection, namespace: str | None, elastic: bool) -> JsonObject:
    labels = {
        "app.kubernetes.io/managed-by": "owed",
        QUEUE_LABEL: section.queue,
        "kueue.x-k8s.io/priority-class": section.priority_class,
    }
    return pods.without_blanks(
        {
            "name": common.job_name(spec.run),
            "namespace": namespace,
            "labels": pods.without_blanks(labels),
            "annotations": common.job_metadata(spec) | ({"kueue.x-k8s.io/elastic-job": "true"} if elastic else {}),
        }
    )


def _ray_job_spec(
    spec: JobSpec, section: KubernetesSection, workers: Sequence[Workers], store_env: Mapping[str, str]
) -> JsonObject:
    # A job with no GPU worker has nothing to give back, so it is never elastic.
    section = section.model_copy(update={"elastic": section.elastic and bool(workers)})
    cluster: JsonObject = {
        "rayVersion": importlib.metadata.version("ray"),
        "authOptions": {"mode": "token"},
        "headGroupSpec": {
            # Ray may see its node's GPUs from a pod that was given none.
            "rayStartParams": {"num-gpus": "0"} if workers else {},
            "template": pods.head_pod(section, store_env, str(spec.options.job)),
        },
        "workerGroupSpecs": _worker_groups(section, workers, store_env),
    }
    if section.elastic:
        autoscaler = {"idleTimeoutSeconds": _IDLE_SECONDS, "securityContext": pods.SECURITY_CONTEXT}
        cluster |= {"enableInTreeAutoscaling": True, "autoscalerOptions": autoscaler}
    fields = {
        "entrypoint": common.entry_point(spec),
        "runtimeEnvYAML": json.dumps({"pip": list(spec.requirements)}) if spec.requirements else None,
        "shutdownAfterJobFinishes": True,
        # This is `restarts` and not `retries`: KubeRay would repeat a refusal too, so the driver does the retrying.
        "backoffLimit": section.restarts,
        "activeDeadlineSeconds": section.deadline,
        "rayClusterSpec": pods.without_blanks(cluster),
        "submitterPodTemplate": pods.submitter_pod(section),
    }
    return pods.without_blanks(fields)


def _worker_groups(
    section: KubernetesSection, workers: Sequence[Workers], store_env: Mapping[str, str]
) -> list[JsonObject]:
    def group(name: str, replicas: int, gpus: int, template: JsonObject) -> JsonObject:
        sizes = {"replicas": replicas, "minReplicas": replicas, "maxReplicas": replicas}
        scale_down = {"minReplicas": 0} if gpus and section.elastic else {}
        labels = {"labels": {ELASTIC_WORKER: "true" if section.elastic else "false"}} if gpus else {}
        start = {"num-gpus": str(gpus)} if workers else {}
        return {"groupName": name, **sizes, **scale_down, **labels, "rayStartParams": start, "template": template}

    groups = [
        group(f"gpu-{each.gpus}", each.replicas, each.gpus, pods.gpu_pod(section, store_env, each.gpus))
        for each in workers
    ]
    if section.cpu_workers:
        groups.append(group("cpu", section.cpu_workers, 0, pods.cpu_pod(section, store_env)))
    return groups


def _without_absent_groups(patch: JsonObject, job: JsonObject) -> JsonObject:
    """Drop the parts of a patch that are for worker groups which this job doesn't have.

    Which groups there are depends on what is owed, and a patch must not bring one back. A group that the patch gives
    `replicas` is the user's own, and stays.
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
        cluster = manifest["spec"]["rayClusterSpec"]
        head, *workers = (
            _persistent_mounts(group["template"]["spec"])
            for group in (cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", []))
        )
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
    temporary = {"emptyDir", "ephemeral", "configMap", "secret", "projected"}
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

"""The RayJob for an order."""

import dataclasses
import importlib.metadata
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from owed_cluster.labels import ELASTIC_WORKER
from owed_cluster.submit import entry, pods
from owed_cluster.submit.patching import Table, patched
from owed_cluster.submit.sizing import gpu_workers
from owed_loaders.errors import InputError
from owed_loaders.store import is_url
from owed_runner.jobs.backend import Draft, JobSpec, Workers
from owed_runner.sweep.kubernetes import KubernetesSection
from owed_runner.sweep.section import within

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_IDLE_SECONDS = 120
"""A worker that went back before the driver had started its engine would have to queue again."""


def draft_of(order: JobSpec, namespace: str | None, in_secrets: Collection[str] = ()) -> Draft:
    """`in_secrets` holds the variables that the job's Secrets are known to set."""
    section = order.section
    with within(order.label):
        if section.image is None:
            raise InputError("kubernetes.image is missing. Name an image that holds owed; k8s/Dockerfile builds one.")
        workers = gpu_workers(order.launch, section.max_gpus)
        assert order.options.job is not None
        terms = dataclasses.replace(order.options.job, gpus=max((each.gpus for each in workers), default=0))
        order = dataclasses.replace(order, options=dataclasses.replace(order.options, job=terms))
        settings = {name: value for name, value in entry.store_settings(order).items() if name not in in_secrets}
        job = {
            "apiVersion": "ray.io/v1",
            "kind": "RayJob",
            "metadata": _metadata(order, namespace, elastic=section.elastic and bool(workers)),
            "spec": _spec(order, workers, settings),
        }
        manifest = patched(job, _for_groups_that_exist(section.patch, job))
        warnings = _reach(order, manifest) + entry.loopback_warnings(order, {**settings, **section.env})
    if section.queue is None:
        warnings.append("kubernetes.queue is not set, so the job waits in no Kueue queue.")
    return Draft(manifest, workers, warnings)


def _metadata(order: JobSpec, namespace: str | None, elastic: bool) -> Table:
    labels = {
        "app.kubernetes.io/managed-by": "owed",
        QUEUE_LABEL: order.section.queue,
        "kueue.x-k8s.io/priority-class": order.section.priority_class,
    }
    return pods.without_blanks(
        {
            "name": entry.job_name(order.run),
            "namespace": namespace,
            "labels": pods.without_blanks(labels),
            "annotations": entry.marks(order) | ({"kueue.x-k8s.io/elastic-job": "true"} if elastic else {}),
        }
    )


def _spec(order: JobSpec, workers: Sequence[Workers], settings: Mapping[str, str]) -> Table:
    section = order.section.model_copy(update={"elastic": order.section.elastic and bool(workers)})
    cluster: Table = {
        "rayVersion": importlib.metadata.version("ray"),
        "authOptions": {"mode": "token"},
        "headGroupSpec": {
            # Ray may see its node's GPUs from a pod that was given none.
            "rayStartParams": {"num-gpus": "0"} if workers else {},
            "template": pods.head_pod(section, settings, str(order.options.job)),
        },
        "workerGroupSpecs": _groups(section, workers, settings),
    }
    if section.elastic:
        autoscaler = {"idleTimeoutSeconds": _IDLE_SECONDS, "securityContext": pods.LOCKED_DOWN}
        cluster |= {"enableInTreeAutoscaling": True, "autoscalerOptions": autoscaler}
    spec = {
        "entrypoint": entry.entry_point(order),
        "runtimeEnvYAML": json.dumps({"pip": list(order.requirements)}) if order.requirements else None,
        "shutdownAfterJobFinishes": True,
        # KubeRay would repeat a refusal too, so the driver makes its own retries.
        "backoffLimit": section.restarts,
        "activeDeadlineSeconds": section.deadline,
        "rayClusterSpec": pods.without_blanks(cluster),
        "submitterPodTemplate": pods.submitter_pod(section),
    }
    return pods.without_blanks(spec)


def _groups(section: KubernetesSection, workers: Sequence[Workers], settings: Mapping[str, str]) -> list[Table]:
    def group(name: str, replicas: int, gpus: int, template: Table) -> Table:
        sizes = {"replicas": replicas, "minReplicas": replicas, "maxReplicas": replicas}
        leaves = {"minReplicas": 0, "labels": {ELASTIC_WORKER: "true"}} if gpus and section.elastic else {}
        start = {"num-gpus": str(gpus)} if workers else {}
        return {"groupName": name, **sizes, **leaves, "rayStartParams": start, "template": template}

    groups = [
        group(f"gpu-{each.gpus}", each.replicas, each.gpus, pods.gpu_pod(section, settings, each.gpus))
        for each in workers
    ]
    if section.cpu_workers:
        groups.append(group("cpu", section.cpu_workers, 0, pods.cpu_pod(section, settings)))
    return groups


def _for_groups_that_exist(patch: Table, job: Table) -> Table:
    """Which worker groups there are depends on what is owed, and a patch for one must not bring it back."""
    try:
        cluster = patch["spec"]["rayClusterSpec"]
        there = {each["groupName"] for each in job["spec"]["rayClusterSpec"].get("workerGroupSpecs", [])}
        kept = [each for each in cluster["workerGroupSpecs"] if each["groupName"] in there or "replicas" in each]
    except (KeyError, TypeError):
        return patch
    rest = {key: value for key, value in cluster.items() if key != "workerGroupSpecs"}
    return patch | {"spec": patch["spec"] | {"rayClusterSpec": rest | ({"workerGroupSpecs": kept} if kept else {})}}


def _reach(order: JobSpec, manifest: Table) -> list[str]:
    """Refuses a store that the head can't write, and gives a warning for weights that no pod may see."""
    try:
        cluster = manifest["spec"]["rayClusterSpec"]
        head, *workers = (
            _lasting_mounts(group["template"]["spec"])
            for group in (cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", []))
        )
    except (LookupError, TypeError, AttributeError):
        raise InputError("kubernetes.patch or pod_patch leaves no valid pods. Lay it out as --print shows.") from None
    if not is_url(order.run) and not _mount_of(order.run, head).get("writable"):
        raise InputError(
            f"the store {order.run} is a local folder on no volume that pods can write. "
            'Set store = "s3://bucket/prefix", or mount its claim at the same path with kubernetes.volumes.'
        )
    return [
        f"the weights at {path} are on no volume of the job. Unless its image holds them, add kubernetes.volumes."
        for path in dict.fromkeys(order.weights)
        if not any(_mount_of(path, mounts) for mounts in (head, *workers))
    ]


def _lasting_mounts(pod: Table) -> list[Table]:
    fleeting = {"emptyDir", "ephemeral", "configMap", "secret", "projected"}
    lasting = {volume["name"] for volume in pod.get("volumes", []) if fleeting.isdisjoint(volume)}
    return [
        {"path": PurePosixPath(mount["mountPath"]), "writable": not mount.get("readOnly")}
        for mount in pod["containers"][0].get("volumeMounts", [])
        if mount["name"] in lasting
    ]


def _mount_of(path: str, mounts: Sequence[Table]) -> Table:
    above = [mount for mount in mounts if PurePosixPath(path).is_relative_to(mount["path"])]
    return max(above, key=lambda mount: len(mount["path"].parts), default={})

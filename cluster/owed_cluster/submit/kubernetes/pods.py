"""The pod templates of a RayJob: its head, its workers, and the submitter, which hands Ray the entry point.

Each is built from `[kubernetes]`, and then the user's `pod_patch` is laid over it. `store_env` is the environment
variables that lead a pod to the run's store.
"""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.driver import STOP_SECONDS
from owed_runner.sweep.kubernetes import KubernetesSection, SecretKey, Toleration, Volume

SECURITY_CONTEXT = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
"""The security context of every container."""
_CONTAINER_NAME = "ray"
_MODEL_CACHE_PATH = "/model-cache"
_MERGE_KEYS = ("groupName", "mountPath", "name")
"""The keys that identify an item of a list, when a patch is merged into it."""


def head_pod(section: KubernetesSection, store_env: Mapping[str, str], terms: str) -> JsonObject:
    """The pod that runs the driver. `terms` is the value of the driver's `--job`, by which `stop-driver` finds it."""
    container = _container(section, store_env, section.image, {"cpu": section.cpu, "memory": section.memory})
    container["lifecycle"] = {"preStop": {"exec": {"command": ["owed", "stop-driver", terms]}}}
    # The autoscaler runs beside the head, and asks the API server for workers.
    return _ray_pod(section, container, {"automountServiceAccountToken": True} if section.elastic else {})


def cpu_pod(section: KubernetesSection, store_env: Mapping[str, str]) -> JsonObject:
    size = {"cpu": section.cpu, "memory": section.memory}
    return _ray_pod(section, _container(section, store_env, section.image, size), {})


def gpu_pod(section: KubernetesSection, store_env: Mapping[str, str], gpus: int) -> JsonObject:
    size = {"cpu": _multiply(section.cpu_per_gpu, gpus), "memory": _multiply(section.memory_per_gpu, gpus)}
    container = _container(section, store_env, section.gpu_image or section.image, size | {section.gpu_resource: gpus})
    gpu_toleration = Toleration(key=section.gpu_resource, operator="Exists", effect="NoSchedule")
    placement = {
        "nodeSelector": section.node_selector | section.gpu_node_selector,
        "tolerations": _tolerations([*section.tolerations, *section.gpu_tolerations, gpu_toleration]),
    }
    return _ray_pod(section, container, placement)


def submitter_pod(section: KubernetesSection) -> JsonObject:
    """The pod that submits the entry point. It needs no secret and no volume.

    KubeRay's default for it would run as root, without pull secrets or tolerations.
    """
    container = {
        "name": "submitter",
        "image": section.image,
        "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
        "securityContext": SECURITY_CONTEXT,
    }
    pod = {"spec": without_blanks(_common_spec(section) | {"restartPolicy": "Never", "containers": [container]})}
    patch: JsonObject = dict(section.pod_patch)
    if isinstance(spec := patch.get("spec"), dict):
        patch["spec"] = {key: spec[key] for key in spec if key not in ("containers", "initContainers", "volumes")}
    return dict(apply_patch(pod, patch))


def apply_patch(base: Any, patch: Any) -> Any:
    """Lay a patch over a manifest. Tables merge, as do lists of named items like containers. The rest is replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: apply_patch(base.get(key), value) for key, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list) and patch:
        for key in _MERGE_KEYS:
            if all(isinstance(each, dict) and isinstance(each.get(key), str) for each in base + patch):
                return list(
                    apply_patch({each[key]: each for each in base}, {each[key]: each for each in patch}).values()
                )
    return patch


def without_blanks(table: Mapping[str, object]) -> JsonObject:
    return {key: value for key, value in table.items() if value not in (None, [], {})}


def _common_spec(section: KubernetesSection) -> JsonObject:
    """The fields that every pod's spec has."""
    user = {"runAsNonRoot": True, "runAsUser": section.run_as_user, "seccompProfile": {"type": "RuntimeDefault"}}
    return {
        "serviceAccountName": section.service_account,
        "automountServiceAccountToken": False,
        "priorityClassName": section.pod_priority_class,
        "securityContext": user,
        "imagePullSecrets": [{"name": name} for name in dict.fromkeys(section.pull_secrets)],
        "nodeSelector": section.node_selector,
        "tolerations": _tolerations(section.tolerations),
    }


def _ray_pod(section: KubernetesSection, container: JsonObject, overrides: JsonObject) -> JsonObject:
    """The template of a pod that is a Ray node. `overrides` holds the fields that differ from the common ones."""
    spec: JsonObject = (
        _common_spec(section)
        | overrides
        | {"terminationGracePeriodSeconds": STOP_SECONDS + 10, "containers": [container]}
    )
    spec["volumes"] = [
        {"name": name, "persistentVolumeClaim": {"claimName": claim}} for claim, name in _volume_names(section).items()
    ]
    if not all(volume.read_only for volume in _volumes(section)):
        # A new volume belongs to root, so the pod's user could not write to it.
        spec["securityContext"] |= {"fsGroup": section.run_as_user, "fsGroupChangePolicy": "OnRootMismatch"}
    return dict(apply_patch({"spec": without_blanks(spec)}, section.pod_patch))


def _container(
    section: KubernetesSection, store_env: Mapping[str, str], image: str | None, size: Mapping[str, object]
) -> JsonObject:
    cache = {"HF_HOME": _MODEL_CACHE_PATH} if section.model_cache else {}
    variables = {"RAY_USAGE_STATS_ENABLED": "0", **cache, **store_env, **section.env}
    names, amounts = _volume_names(section), {resource: str(amount) for resource, amount in size.items()}
    mounts = [
        {
            "name": names[each.claim],
            "mountPath": each.path,
            "subPath": each.sub_path,
            "readOnly": each.read_only or None,
        }
        for each in _volumes(section)
    ]
    container = {
        "name": _CONTAINER_NAME,
        "image": image,
        "env": [_env_entry(name, value) for name, value in variables.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in section.secrets],
        "resources": {"requests": amounts, "limits": amounts},
        "volumeMounts": list(map(without_blanks, mounts)),
        "securityContext": SECURITY_CONTEXT,
    }
    return without_blanks(container)


def _env_entry(name: str, value: str | SecretKey) -> JsonObject:
    if isinstance(value, SecretKey):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": value.secret, "key": value.key}}}
    return {"name": name, "value": value}


def _volumes(section: KubernetesSection) -> list[Volume]:
    cache = [Volume(claim=section.model_cache, path=_MODEL_CACHE_PATH)] if section.model_cache else []
    return [*section.volumes, *cache]


def _volume_names(section: KubernetesSection) -> dict[str, str]:
    """The name of the one volume for each claim. A pod that names a claim in two volumes may never start."""
    claims = dict.fromkeys(volume.claim for volume in _volumes(section))
    return {claim: f"claim-{number}" for number, claim in enumerate(claims)}


def _tolerations(tolerations: Sequence[Toleration]) -> list[JsonObject]:
    return [
        without_blanks(
            each.model_dump(exclude={"seconds"})
            | {"operator": each.operator or ("Equal" if each.value else "Exists"), "tolerationSeconds": each.seconds}
        )
        for each in dict.fromkeys(tolerations)
    ]


def _multiply(amount: str, factor: int) -> str:
    """Multiply a Kubernetes quantity, like "500m" or "32Gi", and keep its unit."""
    return re.sub(r"[\d.]+", lambda number: str(Decimal(number[0]) * factor), amount)

"""The pod templates of a RayJob: its head and its workers.

Each is built from `[kubernetes]`, and then the user's `pod_patch` is laid over it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.driver import STOP_SECONDS
from owed_cluster.submit.kubernetes.workers import WorkerShape
from owed_runner.sweep.kubernetes import NO_DISK, KubernetesSection, SecretKey, Toleration, Volume

DISK = "ephemeral-storage"
_SECURITY_CONTEXT = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_CONTAINER_NAME = "ray"
_HOME, _HOME_VOLUME = "/home/job", "job-home"
_MODEL_CACHE_PATH = "/model-cache"
_MERGE_KEYS = ("groupName", "mountPath", "name")
"""The keys that identify an item of a list, when a patch is merged into it."""
_DO_NOT_EVICT = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": "true",
}
# Where this file is missing from the home folder, Ray's head asks cloud metadata addresses which cloud it is on. Its
# contents come from an annotation, so that the job needs no ConfigMap.
_BOOTSTRAP_FILE, _BOOTSTRAP_ANNOTATION = "ray_bootstrap_config.yaml", "owed/ray-bootstrap-config"
_BOOTSTRAP_VOLUME = {
    "name": "ray-bootstrap",
    "downwardAPI": {
        "items": [
            {"path": _BOOTSTRAP_FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{_BOOTSTRAP_ANNOTATION}']"}}
        ]
    },
}
_TOKEN_VOLUME = {
    "name": "autoscaler-token",
    "projected": {
        "sources": [
            {"serviceAccountToken": {"path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        ]
    },
}
AUTOSCALER_CONTAINER: JsonObject = {
    "securityContext": _SECURITY_CONTEXT,
    # If the autoscaler used the head's home folder, it would run any code that a plug-in had put there.
    "env": [{"name": "HOME", "value": "/tmp"}],
    "volumeMounts": [
        {"name": _TOKEN_VOLUME["name"], "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
    ],
}
"""The options of the container that KubeRay adds to an elastic job's head.

KubeRay lets the head's service account patch any pod of the namespace, so this container alone mounts its token.
"""


@dataclass(frozen=True)
class PodBuilder:
    """Builds the pod templates of one job."""

    section: KubernetesSection
    store_env: Mapping[str, str]
    """The environment variables that a pod needs to reach the run's store."""
    labels: Mapping[str, str]

    def head(self, terms: str) -> JsonObject:
        """The pod of the driver. `terms` is the value of the driver's `--job`, by which `stop-driver` finds it."""
        # Ray reads this variable when KubeRay stops the job, and by default kills the driver after 3 s.
        container = self._cpu_container({"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)})
        container["lifecycle"] = {"preStop": {"exec": {"command": ["owed", "stop-driver", terms]}}}
        container["volumeMounts"].append(
            {"name": _BOOTSTRAP_VOLUME["name"], "mountPath": f"{_HOME}/{_BOOTSTRAP_FILE}", "subPath": _BOOTSTRAP_FILE}
        )
        own = {
            "metadata": {"annotations": _DO_NOT_EVICT | {_BOOTSTRAP_ANNOTATION: "{}"}},
            "spec": {"volumes": [_BOOTSTRAP_VOLUME, *[_TOKEN_VOLUME] * self.section.elastic]},
        }
        return self._pod(container, own)

    def cpu_worker(self) -> JsonObject:
        return self._pod(self._cpu_container({}), {})

    def gpu_worker(self, shape: WorkerShape) -> JsonObject:
        section, gpus = self.section, shape.gpus
        size = {"cpu": _multiply(section.cpu_per_gpu, gpus), "memory": _multiply(section.memory_per_gpu, gpus)}
        size[section.gpu_resource] = str(gpus)
        container = self._container(section.gpu_image or section.image, size, _multiply(section.disk_per_gpu, gpus), {})
        of_type = {section.gpu_type_label: shape.gpu_type} if shape.gpu_type else {}
        gpu_toleration = Toleration(key=section.gpu_resource, operator="Exists", effect="NoSchedule")
        placement = {
            "nodeSelector": section.gpu_node_selector | of_type,
            "tolerations": _tolerations([*section.tolerations, *section.gpu_tolerations, gpu_toleration]),
        }
        return self._pod(container, {"spec": without_blanks(placement)})

    def _pod(self, container: JsonObject, own: JsonObject) -> JsonObject:
        """The template of a pod that is a Ray node. `own` is a patch with what differs from the other pods."""
        section = self.section
        user = {"runAsNonRoot": True, "runAsUser": section.run_as_user, "seccompProfile": {"type": "RuntimeDefault"}}
        if not all(volume.read_only for volume in _volumes(section)):
            # A new volume belongs to root, so the pod's user could not write to it.
            user |= {"fsGroup": section.run_as_user, "fsGroupChangePolicy": "OnRootMismatch"}
        claims = [
            {"name": name, "persistentVolumeClaim": {"claimName": claim}}
            for claim, name in _volume_names(section).items()
        ]
        spec = {
            "serviceAccountName": section.service_account,
            "automountServiceAccountToken": False,
            # A Service named vllm would otherwise set VLLM_PORT to a URL, on which vLLM fails.
            "enableServiceLinks": False,
            "priorityClassName": section.pod_priority_class,
            "securityContext": user,
            "imagePullSecrets": [{"name": name} for name in dict.fromkeys(section.pull_secrets)],
            "nodeSelector": section.node_selector,
            "tolerations": _tolerations(section.tolerations),
            "terminationGracePeriodSeconds": STOP_SECONDS + 10,
            "containers": [container],
            "volumes": [*claims, {"name": _HOME_VOLUME, "emptyDir": {}}],
        }
        template = {"metadata": {"labels": dict(self.labels)}, "spec": without_blanks(spec)}
        return dict(apply_patch(apply_patch(template, own), section.pod_patch))

    def _cpu_container(self, own_env: Mapping[str, str]) -> JsonObject:
        section = self.section
        return self._container(section.image, {"cpu": section.cpu, "memory": section.memory}, section.disk, own_env)

    def _container(
        self, image: str | None, size: Mapping[str, str], disk: str, own_env: Mapping[str, str]
    ) -> JsonObject:
        section, names = self.section, _volume_names(self.section)
        # The image may know no user with the pod's id, and PyTorch asks for the user's name.
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "HOME": _HOME, "USER": "owed", **own_env}
        variables |= {"HF_HOME": _MODEL_CACHE_PATH} if section.model_cache else {}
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
            "env": [_env_entry(name, value) for name, value in {**variables, **self.store_env, **section.env}.items()],
            "envFrom": [{"secretRef": {"name": name}} for name in section.secrets],
            # The disk has no limit, since a pod that exceeded a limit would be evicted even from a node with room.
            "resources": {"requests": {**size, **({} if disk == NO_DISK else {DISK: disk})}, "limits": size},
            "volumeMounts": [*map(without_blanks, mounts), {"name": _HOME_VOLUME, "mountPath": _HOME}],
            "securityContext": _SECURITY_CONTEXT,
        }
        return without_blanks(container)


def groups_of(manifest: JsonObject) -> list[JsonObject]:
    """A RayJob's groups of pods, the head's first."""
    cluster = manifest["spec"]["rayClusterSpec"]
    return [cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", [])]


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

"""The pods of a RayJob: its head, its workers, and the one that hands Ray the entry point."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from owed_cluster.submit.driver import STOP_SECONDS
from owed_cluster.submit.patching import Table, patched
from owed_runner.sweep.kubernetes import KubernetesSection, SecretKey, Toleration, Volume

CONTAINER = "ray"
LOCKED_DOWN = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_CACHE = "/model-cache"


def head_pod(section: KubernetesSection, settings: Mapping[str, str], terms: str) -> Table:
    container = _container(section, settings, section.image, {"cpu": section.cpu, "memory": section.memory})
    container["lifecycle"] = {"preStop": {"exec": {"command": ["owed", "stop-driver", terms]}}}
    # The autoscaler runs beside the head, and asks the API server for workers.
    return _ray_pod(section, container, {"automountServiceAccountToken": True} if section.elastic else {})


def cpu_pod(section: KubernetesSection, settings: Mapping[str, str]) -> Table:
    size = {"cpu": section.cpu, "memory": section.memory}
    return _ray_pod(section, _container(section, settings, section.image, size), {})


def gpu_pod(section: KubernetesSection, settings: Mapping[str, str], gpus: int) -> Table:
    size = {"cpu": _times(section.cpu_per_gpu, gpus), "memory": _times(section.memory_per_gpu, gpus)}
    container = _container(section, settings, section.gpu_image or section.image, size | {section.gpu_resource: gpus})
    own_taint = Toleration(key=section.gpu_resource, operator="Exists", effect="NoSchedule")
    where = {
        "nodeSelector": section.node_selector | section.gpu_node_selector,
        "tolerations": _tolerations([*section.tolerations, *section.gpu_tolerations, own_taint]),
    }
    return _ray_pod(section, container, where)


def submitter_pod(section: KubernetesSection) -> Table:
    """KubeRay's own would run as root, without pull secrets or tolerations. It needs no secret and no volume."""
    container = {
        "name": "submitter",
        "image": section.image,
        "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
        "securityContext": LOCKED_DOWN,
    }
    pod = {"spec": without_blanks(_common(section) | {"restartPolicy": "Never", "containers": [container]})}
    patch: Table = dict(section.pod_patch)
    if isinstance(spec := patch.get("spec"), dict):
        patch["spec"] = {key: spec[key] for key in spec if key not in ("containers", "initContainers", "volumes")}
    return dict(patched(pod, patch))


def without_blanks(table: Mapping[str, object]) -> Table:
    return {key: value for key, value in table.items() if value not in (None, [], {})}


def _common(section: KubernetesSection) -> Table:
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


def _ray_pod(section: KubernetesSection, container: Table, own: Table) -> Table:
    spec: Table = (
        _common(section) | own | {"terminationGracePeriodSeconds": STOP_SECONDS + 10, "containers": [container]}
    )
    spec["volumes"] = [
        {"name": name, "persistentVolumeClaim": {"claimName": claim}} for claim, name in _claims(section).items()
    ]
    if not all(volume.read_only for volume in _volumes(section)):
        # A new volume belongs to root.
        spec["securityContext"] |= {"fsGroup": section.run_as_user, "fsGroupChangePolicy": "OnRootMismatch"}
    return dict(patched({"spec": without_blanks(spec)}, section.pod_patch))


def _container(
    section: KubernetesSection, settings: Mapping[str, str], image: str | None, size: Mapping[str, object]
) -> Table:
    cache = {"HF_HOME": _CACHE} if section.model_cache else {}
    variables = {"RAY_USAGE_STATS_ENABLED": "0", **cache, **settings, **section.env}
    names, amounts = _claims(section), {resource: str(amount) for resource, amount in size.items()}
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
        "name": CONTAINER,
        "image": image,
        "env": [_variable(name, value) for name, value in variables.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in section.secrets],
        "resources": {"requests": amounts, "limits": amounts},
        "volumeMounts": list(map(without_blanks, mounts)),
        "securityContext": LOCKED_DOWN,
    }
    return without_blanks(container)


def _variable(name: str, value: str | SecretKey) -> Table:
    if isinstance(value, SecretKey):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": value.secret, "key": value.key}}}
    return {"name": name, "value": value}


def _volumes(section: KubernetesSection) -> list[Volume]:
    return [*section.volumes, *([Volume(claim=section.model_cache, path=_CACHE)] if section.model_cache else [])]


def _claims(section: KubernetesSection) -> dict[str, str]:
    """The name of each one's volume. A pod that names a claim twice may never start."""
    claims = dict.fromkeys(volume.claim for volume in _volumes(section))
    return {claim: f"claim-{number}" for number, claim in enumerate(claims)}


def _tolerations(tolerations: Sequence[Toleration]) -> list[Table]:
    return [
        without_blanks(
            each.model_dump(exclude={"seconds"})
            | {"operator": each.operator or ("Equal" if each.value else "Exists"), "tolerationSeconds": each.seconds}
        )
        for each in dict.fromkeys(tolerations)
    ]


def _times(amount: str, factor: int) -> str:
    return re.sub(r"[\d.]+", lambda number: str(Decimal(number[0]) * factor), amount)

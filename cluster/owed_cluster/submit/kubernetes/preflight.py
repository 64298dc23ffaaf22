"""Asking a cluster, before anything is created, whether it has what a job names and would take its pods.

A job whose pods would be rejected is refused, since it would hold its quota without running. If the user lacks the
permission for a check, the check is skipped with a warning.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias

from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes.api import RAY_API, KubeApi
from owed_cluster.submit.kubernetes.manifest import PRIORITY_LABEL, START_LIMIT_FIELD
from owed_cluster.submit.kubernetes.pods import groups_of
from owed_loaders.errors import InputError
from owed_runner.jobs.backend import JobSpec
from owed_runner.sweep.kubernetes import KubernetesSection, SecretKey

_VIOLATION = re.compile(r'would violate PodSecurity "(\w+):[^"]*": (.*?)"(?:, 299 |$)')
_BEYOND_BASELINE = re.compile(
    r'host namespaces|hostPort|hostProcess|"hostPath"|privileged \(|"Unconfined"|procMount|forbidden |seLinuxOptions'
    r'|must not include [^;)]*"(SYS_ADMIN|SYS_PTRACE|NET_ADMIN|IPC_LOCK)"'
)
"""The words in a violation of the `restricted` policy which show that `baseline` forbids the pod too."""

SecretKeys: TypeAlias = dict[str, set[str] | None]
"""The keys in each Secret, by the Secret's name. The value is None for a Secret that the user may not read."""


def check_accepted(api: KubeApi, manifest: JsonObject) -> bool:
    """Refuse a RayJob that the cluster rejects in a dry run, and say whether its KubeRay can limit a job's start-up.

    A name that is taken (409) counts as accepted: the server finds that out only after permissions, validation and
    webhooks have passed.
    """
    response = api.request("POST", api.path(RAY_API, "rayjobs"), manifest, dryRun="All", fieldValidation="Strict")
    if response.ok or response.status == 409:
        return True
    if f'unknown field "spec.{START_LIMIT_FIELD}"' in response.message:
        rest = {key: value for key, value in manifest["spec"].items() if key != START_LIMIT_FIELD}
        check_accepted(api, manifest | {"spec": rest})
        return False
    if response.status == 404 and response.body.get("details", {}).get("kind") == "namespaces":
        raise InputError(f"the cluster has no namespace {api.namespace}. Correct kubernetes.namespace, or apply k8s/.")
    if response.status == 404:
        raise InputError(
            f"the cluster at {api.server} has no KubeRay: it knows no RayJob. Install KubeRay 1.5.1 or later."
        )
    if response.status in (400, 422):
        raise InputError(f"the cluster rejects the job: {response.message}. Mend [kubernetes]; --print shows the job.")
    raise api.error_for("create a RayJob", response)


def check_names(api: KubeApi, manifest: JsonObject) -> Iterator[str]:
    """Refuse a priority class or a service account that doesn't exist, and yield warnings about those not checked."""
    reads = {}
    if name := manifest["metadata"]["labels"].get(PRIORITY_LABEL):
        reads["priority_class", f"WorkloadPriorityClass {name}"] = api.read_priority_class(name)
    pods = [group["template"]["spec"] for group in groups_of(manifest)]
    for name in {pod.get("priorityClassName") for pod in pods} - {None, ""}:
        path = api.cluster_path("scheduling.k8s.io/v1", "priorityclasses", name)
        reads["pod_priority_class", f"PriorityClass {name}"] = api.request("GET", path)
    for name in {pod.get("serviceAccountName") for pod in pods} - {None, ""}:
        path = api.path("v1", "serviceaccounts", name)
        reads["service_account", f"service account {name}"] = api.request("GET", path)
    for (key, what), response in reads.items():
        if response.status == 404:
            raise InputError(
                f"kubernetes.{key}: there is no {what}, so the job could never start in the namespace "
                f"{api.namespace}. Create it, or correct its name."
            )
        if not response.ok:
            yield api.unchecked(f"read the {what}", f"kubernetes.{key}", response)


def check_pods(api: KubeApi, manifest: JsonObject) -> Iterator[str]:
    """Refuse pods that are invalid, or that the namespace's security policy forbids, and yield warnings.

    Each pod is tried as a PodTemplate, which the server validates like a pod. A PodTemplate starts nothing, so the
    permission to create one can't be used to bypass the queue.
    """
    violations = {}
    for group in groups_of(manifest):
        body = {"metadata": {"generateName": "owed-"}, "template": group["template"]}
        response = api.request("POST", api.path("v1", "podtemplates"), body, dryRun="All")
        if response.status in (400, 422):
            raise InputError(
                f"the cluster would reject the pods of the group {group.get('groupName', 'head')}: "
                f"{response.message.partition(' is invalid: ')[2] or response.message}. "
                "Mend [kubernetes]; --print shows the job."
            )
        if not response.ok:
            yield api.unchecked("create PodTemplates in a dry run", "whether it accepts the job's pods", response)
            return
        if match := _VIOLATION.search(response.warning):
            violations[match[2]] = match[1]
    for violation, level in violations.items():
        yield _check_policy(api, level, violation)


def _check_policy(api: KubeApi, level: str, violation: str) -> str:
    """Refuse pods that break the namespace's enforced security policy. Otherwise return a warning.

    The server checks a PodTemplate only against the `warn` level, which may differ from the `enforce` level.
    """
    response = api.request("GET", api.cluster_path("v1", "namespaces", api.namespace))
    warning = f"the job's pods break the {level} security policy: {violation}."
    if not response.ok:
        return f"{warning} Since {api.unchecked('read the namespace', 'whether it rejects them', response)}"
    enforced = (response.body["metadata"].get("labels") or {}).get("pod-security.kubernetes.io/enforce")
    if enforced in (level, "restricted") or (enforced == "baseline" and _BEYOND_BASELINE.search(violation)):
        raise InputError(
            f"the namespace {api.namespace} enforces the {enforced} security policy, and would reject the job's pods: "
            f"{violation}. Take that out of kubernetes.pod_patch or patch. "
            "To run the code grader there, see docs/kubernetes.md."
        )
    return warning


def read_secret_keys(api: KubeApi, section: KubernetesSection) -> SecretKeys:
    """Read the keys of each Secret that the sweep names, and refuse a Secret or a key that is missing."""
    references = {f"env.{name}": value for name, value in section.env.items() if isinstance(value, SecretKey)}
    sweep_keys = {value.secret: key for key, value in references.items()}
    sweep_keys |= dict.fromkeys(section.pull_secrets, "pull_secrets") | dict.fromkeys(section.secrets, "secrets")
    found: SecretKeys = {}
    for name, key in sweep_keys.items():
        response = api.request("GET", api.path("v1", "secrets", name))
        if response.status == 404:
            raise InputError(
                f"kubernetes.{key}: the namespace {api.namespace} has no secret {name}. "
                "Create it, as k8s/secret.yaml shows, or correct its name."
            )
        if not response.ok and response.status != 403:
            raise api.error_for(f"read the secret {name}", response)
        found[name] = set(response.body.get("data") or ()) if response.ok else None
    for key, value in references.items():
        if (keys := found[value.secret]) is not None and value.key not in keys:
            raise InputError(f"kubernetes.{key}: the secret {value.secret} has no key {value.key}. Add it there.")
    return found


def warnings(api: KubeApi, spec: JobSpec, section: KubernetesSection, secrets: SecretKeys) -> Iterator[str]:
    """Warn of what seems to be missing, but may come from the job's image or be created while the job waits."""
    for name in (name for name, keys in secrets.items() if keys is None):
        yield f"you may not read the secret {name}, so it was not checked. Without it, the job's pods won't start."
    if all(secrets[name] is not None for name in section.secrets):
        provided = {*section.env, *(key for name in section.secrets for key in secrets[name] or ())}
        for name in spec.variables.keys() - provided:
            yield f"{spec.variables[name]} needs {name}, which neither kubernetes.secrets nor kubernetes.env sets."
        if spec.run.startswith("s3://") and "AWS_ACCESS_KEY_ID" not in provided and not section.service_account:
            yield "no secret gives the job AWS_ACCESS_KEY_ID, so it reaches the store only if its nodes have a role."
    for name in dict.fromkeys(filter(None, [section.model_cache, *(volume.claim for volume in section.volumes)])):
        response = api.request("GET", api.path("v1", "persistentvolumeclaims", name))
        if response.status == 404:
            yield f"there is no volume claim {name}. Unless it comes within kubernetes.start_timeout, the job fails."
        elif not response.ok:
            yield api.unchecked(f"read the volume claim {name}", "it", response)

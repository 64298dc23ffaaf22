"""Asking a cluster, before anything is created, whether it has what a job names."""

from collections.abc import Iterator
from typing import TypeAlias
from urllib.parse import quote

from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes.api import KUEUE_APIS, RAY_API, KubeApi
from owed_loaders.errors import InputError
from owed_runner.jobs.backend import JobSpec
from owed_runner.sweep.kubernetes import KubernetesSection, SecretKey

SecretKeys: TypeAlias = dict[str, set[str] | None]
"""The keys in each Secret, by its name. They are None for a Secret that the user may not read."""


def check_accepted(api: KubeApi, manifest: JsonObject) -> None:
    """Refuse a RayJob that the cluster rejects in a dry run.

    A name that is taken (409) counts as accepted: the server finds that out only after permissions, validation and
    webhooks have passed.
    """
    response = api.request("POST", api.path(RAY_API, "rayjobs"), manifest, dryRun="All", fieldValidation="Strict")
    if response.ok or response.status == 409:
        return
    if response.status == 404 and response.body.get("details", {}).get("kind") == "namespaces":
        raise InputError(f"the cluster has no namespace {api.namespace}. Correct kubernetes.namespace, or apply k8s/.")
    if response.status == 404:
        raise InputError(
            f"the cluster at {api.server} has no KubeRay: it knows no RayJob. Install KubeRay 1.5.1 or later."
        )
    if response.status in (400, 422):
        raise InputError(f"the cluster rejects the job: {response.message}. Mend [kubernetes]; --print shows the job.")
    raise api.error_for("create a RayJob", response)


def check_queue(api: KubeApi, queue: str) -> None:
    """Refuse a Kueue LocalQueue that the namespace doesn't have."""
    for version in KUEUE_APIS:
        response = api.request("GET", api.path(version, "localqueues", queue))
        if response.ok:
            return
        if response.status != 404:
            raise api.error_for(f"read the queue {queue}", response)
        # A 404 that names no object means that the cluster doesn't serve this version of the API.
        if response.body.get("details", {}).get("name"):
            known = ", ".join(each["metadata"]["name"] for each in api.list_objects(version, "localqueues", ""))
            advice = f"Choose from: {known}." if known else "Create a LocalQueue, as k8s/kueue.yaml does."
            raise InputError(f"kubernetes.queue: the namespace {api.namespace} has no queue {queue}. {advice}")
    raise InputError(
        f"kubernetes.queue: the cluster has no Kueue, and so no queue {queue}. Install it, or drop the key."
    )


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
    claims = dict.fromkeys(filter(None, [section.model_cache, *(volume.claim for volume in section.volumes)]))
    paths = {f"volume claim {name}": api.path("v1", "persistentvolumeclaims", name) for name in claims}
    if account := section.service_account:
        paths[f"service account {account}"] = api.path("v1", "serviceaccounts", account)
    if priority := section.priority_class:
        paths[f"WorkloadPriorityClass {priority}"] = f"/apis/{KUEUE_APIS[0]}/workloadpriorityclasses/{quote(priority)}"
    for what, path in paths.items():
        if api.request("GET", path).body.get("reason") == "NotFound":
            yield f"there is no {what}, and the job won't start until there is."

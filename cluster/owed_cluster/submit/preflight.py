"""Asking a cluster, before anything is created, whether it has what a job names."""

from collections.abc import Iterator
from urllib.parse import quote

from owed_cluster.submit.kube_api import KubeApi
from owed_cluster.submit.patching import Table
from owed_loaders.errors import InputError
from owed_runner.jobs.backend import JobSpec
from owed_runner.sweep.kubernetes import SecretKey

RAY = "ray.io/v1"
KUEUE = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1")


def check_accepted(api: KubeApi, manifest: Table) -> None:
    """A dry run passes through permissions, validation and webhooks. Only then can it find its name taken."""
    reply = api.ask("POST", api.path(RAY, "rayjobs"), manifest, dryRun="All", fieldValidation="Strict")
    if reply.ok or reply.status == 409:
        return
    if reply.status == 404 and reply.body.get("details", {}).get("kind") == "namespaces":
        raise InputError(f"the cluster has no namespace {api.namespace}. Correct kubernetes.namespace, or apply k8s/.")
    if reply.status == 404:
        raise InputError(
            f"the cluster at {api.server} has no KubeRay: it knows no RayJob. Install KubeRay 1.5.1 or later."
        )
    if reply.status in (400, 422):
        raise InputError(f"the cluster rejects the job: {reply.message}. Mend [kubernetes]; --print shows the job.")
    raise api.refusal("create a RayJob", reply)


def check_queue(api: KubeApi, queue: str) -> None:
    for version in KUEUE:
        reply = api.ask("GET", api.path(version, "localqueues", queue))
        if reply.ok:
            return
        if reply.status != 404:
            raise api.refusal(f"read the queue {queue}", reply)
        if reply.body.get("details", {}).get("name"):
            known = ", ".join(each["metadata"]["name"] for each in api.items(version, "localqueues", ""))
            mend = f"Choose from: {known}." if known else "Create a LocalQueue, as k8s/kueue.yaml does."
            raise InputError(f"kubernetes.queue: the namespace {api.namespace} has no queue {queue}. {mend}")
    raise InputError(
        f"kubernetes.queue: the cluster has no Kueue, and so no queue {queue}. Install it, or drop the key."
    )


def secret_keys(api: KubeApi, order: JobSpec) -> dict[str, set[str] | None]:
    """The keys of each Secret that the sweep names; None where it may not be read. One that is missing is refused."""
    section = order.section
    single = {f"env.{name}": value for name, value in section.env.items() if isinstance(value, SecretKey)}
    named = {value.secret: key for key, value in single.items()}
    named |= dict.fromkeys(section.pull_secrets, "pull_secrets") | dict.fromkeys(section.secrets, "secrets")
    found: dict[str, set[str] | None] = {}
    for name, key in named.items():
        reply = api.ask("GET", api.path("v1", "secrets", name))
        if reply.status == 404:
            raise InputError(
                f"kubernetes.{key}: the namespace {api.namespace} has no secret {name}. "
                "Create it, as k8s/secret.yaml shows, or correct its name."
            )
        if not reply.ok and reply.status != 403:
            raise api.refusal(f"read the secret {name}", reply)
        found[name] = set(reply.body.get("data") or ()) if reply.ok else None
    for key, value in single.items():
        if (keys := found[value.secret]) is not None and value.key not in keys:
            raise InputError(f"kubernetes.{key}: the secret {value.secret} has no key {value.key}. Add it there.")
    return found


def doubts(api: KubeApi, order: JobSpec, secrets: dict[str, set[str] | None]) -> Iterator[str]:
    """What looks wrong, but may be made while the job waits, or come from its image."""
    section = order.section
    for name in (name for name, keys in secrets.items() if keys is None):
        yield f"you may not read the secret {name}, so it was not checked. Without it, the job's pods won't start."
    if all(secrets[name] is not None for name in section.secrets):
        given = {*section.env, *(key for name in section.secrets for key in secrets[name] or ())}
        for name in order.variables.keys() - given:
            yield f"{order.variables[name]} needs {name}, which neither kubernetes.secrets nor kubernetes.env sets."
        if order.run.startswith("s3://") and "AWS_ACCESS_KEY_ID" not in given and not section.service_account:
            yield "no secret gives the job AWS_ACCESS_KEY_ID, so it reaches the store only if its nodes have a role."
    claims = dict.fromkeys(filter(None, [section.model_cache, *(volume.claim for volume in section.volumes)]))
    things = {f"volume claim {name}": api.path("v1", "persistentvolumeclaims", name) for name in claims}
    if name_of := section.service_account:
        things[f"service account {name_of}"] = api.path("v1", "serviceaccounts", name_of)
    if name_of := section.priority_class:
        things[f"WorkloadPriorityClass {name_of}"] = f"/apis/{KUEUE[0]}/workloadpriorityclasses/{quote(name_of)}"
    for what, path in things.items():
        if api.ask("GET", path).body.get("reason") == "NotFound":
            yield f"there is no {what}, and the job won't start until there is."

"""Checking a job's requests against the quota of its Kueue queue, before the job is created.

Only a job that could not be admitted even to an empty queue is refused.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes.api import KUEUE_APIS, KubeApi, parse_quantity
from owed_cluster.submit.kubernetes.pods import DISK, groups_of
from owed_loaders.errors import InputError

_AUTOSCALER = {"resources": {"requests": {"cpu": "500m", "memory": "512Mi"}}}
"""The container that KubeRay adds to an elastic job's head, which Kueue counts."""
_GIB = 1 << 30
_ADVICE = {
    "cpu": "Lower kubernetes.max_gpus, cpu, cpu_per_gpu or cpu_workers",
    "memory": "Lower kubernetes.max_gpus, memory, memory_per_gpu or cpu_workers",
    DISK: "Lower kubernetes.max_gpus, disk or disk_per_gpu",
}


@dataclass(frozen=True)
class Quota:
    """The most that a queue could ever give one job."""

    queue: str
    flavors: Mapping[str, list[Decimal]] | None
    """For each resource, the maximum of each flavor, borrowing included. None if the quota can't be read."""
    why_unknown: str = ""

    def lacks(self, resource: str) -> bool:
        return self.flavors is not None and resource not in self.flavors


def read_quota(api: KubeApi, queue: str) -> Quota:
    """Read the quota of a LocalQueue's ClusterQueue. Raises InputError if the namespace has no such LocalQueue."""
    version, local = _local_queue(api, queue)
    name = local.get("spec", {}).get("clusterQueue", "")
    response = api.request("GET", api.cluster_path(version, "clusterqueues", name))
    if response.status == 404 or not name:
        return Quota(queue, None, f"the queue {queue} has no ClusterQueue {name}, and no job leaves it until it has.")
    if not response.ok:
        unchecked = api.unchecked(f"read the ClusterQueue {name}", "the job's size", response)
        return Quota(queue, None, f"{unchecked} The job can't start unless the quota covers all that it requests.")
    spec = response.body.get("spec") or {}
    may_borrow = bool(spec.get("cohortName") or spec.get("cohort"))
    flavors: defaultdict[str, list[Decimal]] = defaultdict(list)
    for flavor in (flavor for group in spec.get("resourceGroups") or () for flavor in group["flavors"]):
        for each in flavor["resources"]:
            borrowed = parse_quantity(each.get("borrowingLimit", "Infinity")) if may_borrow else 0
            flavors[each["name"]].append(parse_quantity(each["nominalQuota"]) + borrowed)
    return Quota(queue, dict(flavors))


def check_fits(quota: Quota, manifest: JsonObject) -> list[str]:
    """Refuse a job that is larger than the whole quota, and return warnings about what could not be checked."""
    if quota.flavors is None:
        return [quota.why_unknown]
    warnings = []
    # GPUs come first, since the other requests grow with them.
    for resource, groups in sorted(_requests(manifest).items(), key=lambda item: item[0] in _ADVICE):
        if not (flavors := quota.flavors.get(resource)):
            warnings.append(
                f"the queue {quota.queue} has no quota for {resource}, so the job waits until it has, "
                "unless Kueue is set up to ignore that resource."
            )
            continue
        # All the pods of a group get one flavor, but different groups may get different ones.
        for needed, most, what in (
            (sum(groups, Decimal()), sum(flavors, Decimal()), "its whole quota"),
            (max(groups), max(flavors), "its largest flavor"),
        ):
            if needed > most:
                advice = _ADVICE.get(resource, f"Set kubernetes.max_gpus to {_shown(resource, most)} or less")
                raise InputError(
                    f"the job requests {_shown(resource, needed)} of {resource}, so it would never leave the queue "
                    f"{quota.queue}: {what} is {_shown(resource, most)}. {advice}, or choose another queue."
                )
    return warnings


def _local_queue(api: KubeApi, queue: str) -> tuple[str, JsonObject]:
    """The version of Kueue's API that the cluster serves, and the LocalQueue."""
    for version in KUEUE_APIS:
        response = api.request("GET", api.path(version, "localqueues", queue))
        if response.ok:
            return version, response.body
        if response.status != 404:
            raise api.error_for(f"read the queue {queue}", response)
        if response.is_missing_object:
            known = ", ".join(each["metadata"]["name"] for each in api.list_objects(version, "localqueues") or ())
            advice = f"Choose from: {known}." if known else "Create a LocalQueue, as k8s/kueue.yaml does."
            raise InputError(f"kubernetes.queue: the namespace {api.namespace} has no queue {queue}. {advice}")
    raise InputError(
        f"kubernetes.queue: the cluster has no Kueue, and so no queue {queue}. Install it, or drop the key."
    )


def _requests(manifest: JsonObject) -> dict[str, list[Decimal]]:
    """For each resource, what each group of pods requests of it."""
    is_elastic = manifest["spec"]["rayClusterSpec"].get("enableInTreeAutoscaling")
    requests: defaultdict[str, list[Decimal]] = defaultdict(list)
    for position, group in enumerate(groups_of(manifest)):
        containers = group["template"]["spec"]["containers"] + [_AUTOSCALER] * bool(is_elastic and position == 0)
        totals: defaultdict[str, Decimal] = defaultdict(Decimal)
        for resource, amount in (pair for container in containers for pair in _container_requests(container)):
            totals[resource] += amount * group.get("replicas", 1)
        for resource in filter(totals.get, totals):
            requests[resource].append(totals[resource])
    return requests


def _container_requests(container: JsonObject) -> Iterator[tuple[str, Decimal]]:
    """A container's requests. For a resource with a limit and no request, the limit counts as the request."""
    resources = container.get("resources") or {}
    for resource, amount in ((resources.get("limits") or {}) | (resources.get("requests") or {})).items():
        yield resource, parse_quantity(amount)


def _shown(resource: str, amount: Decimal) -> str:
    return f"{float(amount / _GIB):g}Gi" if resource in ("memory", DISK) else f"{float(amount):g}"

"""What a RayJob is doing, and why: from its status, its Kueue workload and its pods."""

from owed_cluster.submit import entry
from owed_cluster.submit.kube_api import KubeApi
from owed_cluster.submit.manifest import QUEUE_LABEL
from owed_cluster.submit.patching import Table
from owed_cluster.submit.preflight import KUEUE
from owed_runner.jobs.backend import Found, JobState, JobStatus

_Told = tuple[JobState, str | None, int | None]
_REFUSED, _STILL_OWED = 2, 3


def described(api: KubeApi, job: Table) -> Found:
    metadata = job["metadata"]
    marks = metadata.get("annotations") or {}
    state, why, code = _ended(job) or _at_work(api, job) or _waiting(api, job)
    where = f"the namespace {api.namespace}"
    status = JobStatus(metadata["name"], where, state, why, code, marks.get("owed/bundle"), metadata["uid"])
    return entry.marked(status, marks)


def _ended(job: Table) -> _Told | None:
    status = job.get("status") or {}
    stage, outcome, message = status.get("jobDeploymentStatus"), status.get("jobStatus"), status.get("message") or ""
    if job["metadata"].get("deletionTimestamp"):
        return "cancelled", None, None
    if stage == "ValidationFailed":
        return "failed", f"KubeRay rejects it: {message}", _REFUSED
    if stage not in ("Complete", "Failed") and (stage or outcome not in ("SUCCEEDED", "FAILED", "STOPPED")):
        return None
    if outcome == "SUCCEEDED":
        return "succeeded", None, 0
    if status.get("reason") == "DeadlineExceeded":
        return "failed", f"it ran past kubernetes.deadline (DeadlineExceeded). {message}".strip(), _STILL_OWED
    if outcome == "STOPPED":
        return "cancelled", "it was stopped through Ray", None
    why, code = entry.failure(message)
    return "failed", f"{status['reason']}: {why}" if status.get("reason") and code is None else why, code


def _at_work(api: KubeApi, job: Table) -> _Told | None:
    status = job.get("status") or {}
    stage, outcome = status.get("jobDeploymentStatus"), status.get("jobStatus")
    if job["spec"].get("suspend") or stage in ("Suspending", "Suspended") or not (stage or outcome):
        return None
    if stage == "Retrying":
        return "starting", "it failed, and is being restarted", None
    if outcome not in (None, "", "PENDING"):
        return "running", None, None
    selectors = [f"ray.io/cluster={status.get('rayClusterName', '')}", f"job-name={job['metadata']['name']}"]
    troubles = (_trouble(pod) for selector in selectors for pod in api.items("v1", "pods", selector))
    return "starting", next(filter(None, troubles), None), None


def _trouble(pod: Table) -> str | None:
    status = pod.get("status") or {}
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    causes = [each.get("state", {}).get("waiting", {}) for each in containers]
    causes += [
        each for each in status.get("conditions", []) if (each["type"], each["status"]) == ("PodScheduled", "False")
    ]
    for cause in causes:
        if cause.get("message"):
            return f"the pod {pod['metadata']['name']} has {cause.get('reason', 'stalled')}: {cause['message']}"
    return None


def _waiting(api: KubeApi, job: Table) -> _Told:
    status, queue = job.get("status") or {}, (job["metadata"].get("labels") or {}).get(QUEUE_LABEL)
    if queue is None:
        return "queued", "it is suspended" if job["spec"].get("suspend") else "KubeRay has not taken it up yet", None
    selector = f"kueue.x-k8s.io/job-uid={job['metadata']['uid']}"
    workloads: list[Table] = next(filter(None, (api.items(version, "workloads", selector) for version in KUEUE)), [{}])
    conditions = {
        (each["type"], each["status"]): each for each in workloads[-1].get("status", {}).get("conditions", [])
    }
    evicted, pending = conditions.get(("Evicted", "True")), conditions.get(("QuotaReserved", "False"))
    said = dict.fromkeys(each["message"].rstrip(".") for each in (evicted, pending) if each and each.get("message"))
    why = ". ".join([f"it waits in the queue {queue}", *said])
    # KubeRay also suspends a job that has never run, so that alone says nothing.
    has_run = status.get("jobStatus") or (status.get("rayJobInfo") or {}).get("startTime")
    return "preempted" if evicted or has_run else "queued", why, None

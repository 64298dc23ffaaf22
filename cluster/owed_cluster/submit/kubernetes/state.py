"""Working out what a RayJob is doing, and why, from its status, its Kueue workload and its pods."""

from typing import NamedTuple

from owed_cluster.submit import common
from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes.api import KUEUE_APIS, KubeApi
from owed_cluster.submit.kubernetes.manifest import QUEUE_LABEL
from owed_runner.jobs.backend import JobInfo, JobState, JobStatus

# The exit codes that `owed run` would give, for a job that the cluster ends before its driver can.
_EXIT_REFUSED, _EXIT_STILL_OWED = 2, 3


class _Phase(NamedTuple):
    state: JobState
    why: str | None = None
    exit_code: int | None = None


def describe_job(api: KubeApi, job: JsonObject) -> JobInfo:
    """Describe a RayJob. For one that isn't running yet, this asks the cluster what holds it up."""
    metadata = job["metadata"]
    annotations = metadata.get("annotations") or {}
    state, why, code = _ended_phase(job) or _admitted_phase(api, job) or _waiting_phase(api, job)
    where = f"the namespace {api.namespace}"
    status = JobStatus(metadata["name"], where, state, why, code, annotations.get("owed/bundle"), metadata["uid"])
    return common.job_info(status, annotations)


def _ended_phase(job: JsonObject) -> _Phase | None:
    """How the job ended, or None if it hasn't. `stage` is KubeRay's view of the job, and `outcome` is Ray's."""
    status = job.get("status") or {}
    stage, outcome, message = status.get("jobDeploymentStatus"), status.get("jobStatus"), status.get("message") or ""
    if job["metadata"].get("deletionTimestamp"):
        return _Phase("cancelled")
    if stage == "ValidationFailed":
        return _Phase("failed", f"KubeRay rejects it: {message}", _EXIT_REFUSED)
    if stage not in ("Complete", "Failed") and (stage or outcome not in ("SUCCEEDED", "FAILED", "STOPPED")):
        return None
    if outcome == "SUCCEEDED":
        return _Phase("succeeded", exit_code=0)
    if status.get("reason") == "DeadlineExceeded":
        why = f"it ran past kubernetes.deadline (DeadlineExceeded). {message}".strip()
        return _Phase("failed", why, _EXIT_STILL_OWED)
    if outcome == "STOPPED":
        return _Phase("cancelled", "it was stopped through Ray")
    why, code = common.parse_failure(message)
    return _Phase("failed", f"{status['reason']}: {why}" if status.get("reason") and code is None else why, code)


def _admitted_phase(api: KubeApi, job: JsonObject) -> _Phase | None:
    """Whether the job is starting or running, or None if it is suspended or KubeRay has not taken it up."""
    status = job.get("status") or {}
    stage, outcome = status.get("jobDeploymentStatus"), status.get("jobStatus")
    if job["spec"].get("suspend") or stage in ("Suspending", "Suspended") or not (stage or outcome):
        return None
    if stage == "Retrying":
        return _Phase("starting", "it failed, and is being restarted")
    if outcome not in (None, "", "PENDING"):
        return _Phase("running")
    selectors = [f"ray.io/cluster={status.get('rayClusterName', '')}", f"job-name={job['metadata']['name']}"]
    problems = (_pod_problem(pod) for selector in selectors for pod in api.list_objects("v1", "pods", selector))
    return _Phase("starting", next(filter(None, problems), None))


def _pod_problem(pod: JsonObject) -> str | None:
    """Why a pod can't be scheduled or its containers can't start, if it says."""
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


def _waiting_phase(api: KubeApi, job: JsonObject) -> _Phase:
    """Whether a job that waits is queued or was preempted, with the reasons that Kueue gives."""
    status, queue = job.get("status") or {}, (job["metadata"].get("labels") or {}).get(QUEUE_LABEL)
    if queue is None:
        return _Phase("queued", "it is suspended" if job["spec"].get("suspend") else "KubeRay has not taken it up yet")
    selector = f"kueue.x-k8s.io/job-uid={job['metadata']['uid']}"
    listings = (api.list_objects(version, "workloads", selector) for version in KUEUE_APIS)
    workloads: list[JsonObject] = next(filter(None, listings), [{}])
    conditions = {
        (each["type"], each["status"]): each for each in workloads[-1].get("status", {}).get("conditions", [])
    }
    evicted, pending = conditions.get(("Evicted", "True")), conditions.get(("QuotaReserved", "False"))
    messages = dict.fromkeys(each["message"].rstrip(".") for each in (evicted, pending) if each and each.get("message"))
    why = ". ".join([f"it waits in the queue {queue}", *messages])
    # KubeRay also suspends a job that has never run, so suspension alone doesn't show a preemption.
    has_run = status.get("jobStatus") or (status.get("rayJobInfo") or {}).get("startTime")
    return _Phase("preempted" if evicted or has_run else "queued", why)

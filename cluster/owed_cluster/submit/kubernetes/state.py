"""Working out what a RayJob is doing, and why, from its status, its Kueue workload and its pods.

In a RayJob's status, `jobDeploymentStatus` is KubeRay's view of the job, here its `stage`. `jobStatus` is Ray's view of
the driver, here its `outcome`.
"""

import dataclasses
from datetime import UTC, datetime
from typing import NamedTuple

from owed_cluster.submit import common, ray_common
from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes.api import KUEUE_APIS, KubeApi
from owed_cluster.submit.kubernetes.manifest import KEEP_ANNOTATION, PRIORITY_LABEL, QUEUE_LABEL
from owed_runner.jobs.backend import JobInfo, JobState, JobStatus
from owed_runner.sweep.kubernetes import KEEP_SECONDS

# The exit codes that `owed run` would give, for a job that the cluster ends before its driver can.
_EXIT_REFUSED, _EXIT_STILL_OWED = 2, 3
_EXIT_TERMINATED = 143
"""The driver's exit code after the head's preStop hook has stopped it."""
_HEAD_LOST = "the head was lost, as when its node is drained"
_HEAD_LOST_REASONS = ("JobDeploymentStatusTransitionGracePeriodExceeded", "JobStatusCheckTimeoutExceeded")
_RESUME = "What it bought is kept, and `owed submit` goes on from there"
_REPLACE = "`owed submit --replace` queues a new job"
_ENDINGS = {
    "DeadlineExceeded": "it ran past kubernetes.deadline",
    "PreRunningDeadlineExceeded": "it did not start within kubernetes.start_timeout",
    "SubmissionFailed": "the pod that submits it and relays its log failed or was evicted",
}
"""What KubeRay's reasons mean, for a job that it ends by itself."""


class _Phase(NamedTuple):
    state: JobState
    why: str | None = None
    exit_code: int | None = None
    stuck: bool = False


def describe_job(api: KubeApi, job: JsonObject) -> JobInfo:
    """Describe a RayJob. For one that hasn't ended, this asks the cluster what may hold it up."""
    metadata = job["metadata"]
    annotations = metadata.get("annotations") or {}
    state, why, code, stuck = _ended_phase(job) or _admitted_phase(api, job) or _waiting_phase(api, job)
    where = f"the namespace {api.namespace}"
    status = JobStatus(metadata["name"], where, state, why, code, annotations.get("owed/bundle"), metadata["uid"])
    message = (job.get("status") or {}).get("message") or ""
    return dataclasses.replace(
        common.job_info(status, annotations, metadata.get("creationTimestamp")),
        stuck=stuck,
        expired=is_expired(job),
        last_lines=message.partition("\n")[2] if state == "failed" else "",
    )


def is_expired(job: JsonObject) -> bool:
    """Whether a job ended longer ago than it asked to be kept."""
    if _ended_phase(job) is None:
        return False
    keep = (job["metadata"].get("annotations") or {}).get(KEEP_ANNOTATION, "")
    ended = (job.get("status") or {}).get("endTime") or job["metadata"]["creationTimestamp"]
    age = datetime.now(UTC) - datetime.fromisoformat(ended)
    return age.total_seconds() > (int(keep) if keep.isdecimal() else KEEP_SECONDS)


def _ended_phase(job: JsonObject) -> _Phase | None:
    """How the job ended, or None if it hasn't."""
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
    if outcome == "STOPPED" and status.get("reason") not in _ENDINGS:
        return _Phase("cancelled", "it was stopped through Ray")
    why, code = _failure(status)
    advice = _RESUME if _has_lost_head(status) else None
    starts = f"It was started {status['failed']} times" if status.get("failed", 0) > 1 else None
    return _Phase("failed", _sentences(why, starts, advice), code)


def _failure(status: JsonObject) -> tuple[str, int | None]:
    """Why the job's latest start failed, and the exit code."""
    if (reason := status.get("reason")) in _ENDINGS:
        return _sentences(f"{_ENDINGS[reason]} ({reason})", _rejection(status)), _EXIT_STILL_OWED
    if _has_lost_head(status):
        return _HEAD_LOST, _EXIT_STILL_OWED
    why, code = ray_common.parse_failure(status.get("message") or "")
    return f"{reason}: {why}" if reason and code is None else why, code


def _has_lost_head(status: JsonObject) -> bool:
    """Whether the status shows that the head went away. KubeRay reports only the symptoms, never the loss itself."""
    message = status.get("message") or ""
    if status.get("reason") in _HEAD_LOST_REASONS:
        return True
    # A driver that fails by itself leaves a message with its exit code.
    is_unexplained = not message and status.get("jobDeploymentStatus") == "Running"
    was_stopped = ray_common.parse_failure(message)[1] == _EXIT_TERMINATED or "supervisor actor died" in message
    return status.get("jobStatus") == "FAILED" and (is_unexplained or was_stopped)


def _rejection(status: JsonObject) -> str | None:
    """Why the API server refuses the job's pods, if it does."""
    failure = _conditions(status.get("rayClusterStatus") or {}).get(("ReplicaFailure", "True"))
    return f"Its pods are rejected: {failure.get('message') or failure.get('reason')}" if failure else None


def _admitted_phase(api: KubeApi, job: JsonObject) -> _Phase | None:
    """Whether the job is starting or running, or None if it is suspended or KubeRay has not taken it up."""
    status = job.get("status") or {}
    stage, outcome, failed = status.get("jobDeploymentStatus"), status.get("jobStatus"), status.get("failed", 0)
    if job["spec"].get("suspend") or stage in ("Suspending", "Suspended") or not (stage or outcome or failed):
        return None
    restarts = job["spec"].get("backoffLimit", 0)
    restart = f"This is restart {failed} of {restarts}" if failed else None
    if stage == "Retrying":
        return _Phase("starting", _sentences(_failure(status)[0], "It is being started again", restart))
    if _has_lost_head(status):
        then = "It will be started again" if failed < restarts else "It has no restart left"
        return _Phase("starting" if failed < restarts else "running", _sentences(_HEAD_LOST, then))
    if outcome not in (None, "", "PENDING"):
        if _head_is_gone(api, status):
            return _Phase("starting", _sentences(_HEAD_LOST, f"If it doesn't come back, {_REPLACE}"), stuck=True)
        return _Phase("running")
    if rejection := _rejection(status):
        return _Phase("starting", _sentences("it holds its quota, and can't start", rejection, restart), stuck=True)
    return _Phase("starting", _sentences(_pod_problem(api, job), restart) or None)


def _head_is_gone(api: KubeApi, status: JsonObject) -> bool:
    """Whether the head's pod has vanished, as with its node. KubeRay goes on saying that such a job runs."""
    if not (name := ((status.get("rayClusterStatus") or {}).get("head") or {}).get("podName")):
        return False
    pods = api.list_objects("v1", "pods", f"ray.io/cluster={status.get('rayClusterName', '')}")
    return pods is not None and all(pod["metadata"]["name"] != name for pod in pods)


def _pod_problem(api: KubeApi, job: JsonObject) -> str | None:
    """Why one of the job's pods can't be scheduled or its containers can't start, if a pod gives a reason."""
    # The second selector finds the submitter pod, which only the jobs of earlier releases have.
    for selector in (
        f"ray.io/cluster={job['status'].get('rayClusterName', '')}",
        f"job-name={job['metadata']['name']}",
    ):
        if (pods := api.list_objects("v1", "pods", selector)) is None:
            return "you may not list its pods, so what holds them up is not known"
        for pod in pods:
            status = pod.get("status") or {}
            containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
            causes = [each.get("state", {}).get("waiting", {}) for each in containers]
            for cause in [*causes, _conditions(status).get(("PodScheduled", "False"), {})]:
                if cause.get("message"):
                    return f"the pod {pod['metadata']['name']} has {cause.get('reason', 'stalled')}: {cause['message']}"
    return None


def _waiting_phase(api: KubeApi, job: JsonObject) -> _Phase:
    """Whether a job that waits is queued or was preempted, with the reasons that Kueue gives."""
    status, labels = job.get("status") or {}, job["metadata"].get("labels") or {}
    if QUEUE_LABEL not in labels:
        return _Phase("queued", "it is suspended" if job["spec"].get("suspend") else "KubeRay has not taken it up yet")
    waits = f"it waits in the queue {labels[QUEUE_LABEL]}"
    # KubeRay also suspends a job that has never run, so suspension alone doesn't show a preemption.
    has_run = status.get("jobStatus") or (status.get("rayJobInfo") or {}).get("startTime")
    state: JobState = "preempted" if has_run else "queued"
    selector = f"kueue.x-k8s.io/job-uid={job['metadata']['uid']}"
    listings = (api.list_objects(version, "workloads", selector) for version in KUEUE_APIS)
    workloads = next((each for each in listings if each != []), [])
    if workloads:
        return _workload_phase(workloads[-1], _Phase(state, waits))
    if priority := labels.get(PRIORITY_LABEL):
        response = api.read_priority_class(priority)
        if response.is_missing_object:
            why = f"there is no WorkloadPriorityClass {priority}, so Kueue won't queue it"
            return _Phase("queued", _sentences(why, f"Correct kubernetes.priority_class, and {_REPLACE}"), stuck=True)
        if workloads is not None and not response.ok:
            suspect = f"Kueue has made no Workload for it, as when there is no WorkloadPriorityClass {priority}"
            return _Phase(state, _sentences(waits, suspect, "You may not read that class, so it was not checked"))
    unknown = "You may not list Workloads, so Kueue's reasons are not known" if workloads is None else None
    return _Phase(state, _sentences(waits, unknown))


def _workload_phase(workload: JsonObject, waiting: _Phase) -> _Phase:
    """Refine `waiting` with the conditions of the job's Kueue Workload."""
    conditions = _conditions(workload.get("status") or {})
    evicted, pending = (conditions.get(each, {}) for each in (("Evicted", "True"), ("QuotaReserved", "False")))
    # The eviction stays on record after a reactivation, until the job is admitted again.
    was_deactivated = evicted.get("reason", "").startswith("Deactivated")
    is_inactive = (workload.get("spec") or {}).get("active") is False
    if is_inactive or (was_deactivated and ("Requeued", "True") not in conditions):
        why = "its Workload was deactivated, so Kueue won't admit it again"
        return _Phase("queued", _sentences(why, evicted.get("message"), _REPLACE), stuck=True)
    why = _sentences(waiting.why, *dict.fromkeys(each.get("message", "").rstrip(".") for each in (evicted, pending)))
    if _exceeds_quota(pending.get("message", "")):
        too_large = f"The queue's whole quota is too small for it. Make the job smaller, and {_REPLACE}"
        return _Phase("queued", _sentences(why, too_large), stuck=True)
    return _Phase("preempted" if evicted else waiting.state, why)


def _exceeds_quota(message: str) -> bool:
    """Whether Kueue's message says that a request exceeds every flavor's whole quota, not just the unused part."""
    is_beyond = "maximum capacity" in message or "unavailable in ClusterQueue" in message
    return is_beyond and "unused quota" not in message


def _conditions(status: JsonObject) -> dict[tuple[str, str], JsonObject]:
    return {(each["type"], each["status"]): each for each in status.get("conditions") or ()}


def _sentences(*parts: str | None) -> str:
    return ". ".join(part.rstrip(".") for part in parts if part)

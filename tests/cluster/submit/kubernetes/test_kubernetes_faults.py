"""Jobs that lose their head or can't start, against a real API server.

The statuses are those that KubeRay 1.5.1 and 1.7.0 and Kueue 0.19 wrote in each case.
"""

import json
import threading

import pytest

import owed
from support import pod
from support.endpoint import add_up, refused
from support.kube import FAILED, job_state, submitted
from support.project import finish
from support.servers import ROOT, wait_until

pytestmark = pytest.mark.slow
RUNNING = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"}
ENDED = {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED"}
NO_ACCOUNT = 'pods "head" is forbidden: error looking up service account evals/gone: serviceaccount "gone" not found'
REJECTED = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreateHeadPod", "message": NO_ACCOUNT}
TOO_LARGE = (
    "couldn't assign flavors to pod set gpu-4: insufficient quota for nvidia.com/gpu in flavor owed-gpu, previously "
    "considered podsets requests (0) + current podset request (12) > maximum capacity (8)"
)


def test_wait_and_logs_show_a_jobs_progress_once_across_a_preemption(project, endpoint, kube, start, tmp_path):
    release, said = threading.Event(), []
    endpoint.answer = lambda request: release.wait(200) and add_up(request)
    waiting = project.start("submit", "eval.toml", "--wait")
    wait_until((tmp_path / "volume/runs/eval/job.json").exists, "the job is recorded")
    (job,) = kube.jobs()
    name, followed = job["metadata"]["name"], []
    assert (job["spec"]["submissionMode"], "submitterPodTemplate" in job["spec"]) == ("HTTPMode", False)
    run = str(tmp_path / "volume/runs/eval")
    follower = threading.Thread(target=owed.logs, args=[run], kwargs={"follow": followed.append}, daemon=True)
    driver = threading.Thread(target=start, args=[job], daemon=True)

    def read_until(text):
        while not (said and text in said[-1]):
            said.append(waiting.stderr.readline())
            assert said[-1], said

    kube.set_status(name, **RUNNING)
    follower.start()
    driver.start()
    read_until("0/20 inferred, 0/20 graded")
    wait_until(lambda: "0/20 inferred" in "".join(followed), "the follower has seen the progress")
    kube.set_status(name, jobDeploymentStatus="Suspended", jobStatus=None)
    read_until("preempted")
    release.set()
    driver.join()
    kube.set_status(name, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    said.append(waiting.stderr.read())
    printed = finish(waiting).stdout
    follower.join()

    for text in ("".join(said), "".join(followed)):
        assert (text.count("Attempt 1, with this plan"), text.count("Attempt 1 ended: 20 inferred")) == (1, 1)
    assert ("".join(said) + printed).count(f"{run}: complete.") == 1


def test_a_refusal_is_repeated_a_few_times_and_then_shown(project, kube):
    name = submitted(project).job.name
    assert kube.jobs()[0]["spec"]["backoffLimit"] == 3
    refusal = {"reason": "AppFailed", "message": FAILED.format(2, "Checking…\nerror: no key")}

    kube.set_status(name, jobDeploymentStatus="Retrying", jobStatus="FAILED", failed=1, **refusal)
    assert job_state(project) == ("starting", "exit code 2. no key. It is being started again. This is restart 1 of 3")

    kube.set_status(name, **ENDED, failed=4)
    assert job_state(project) == ("failed", "exit code 2. no key. It was started 4 times")
    assert owed.logs(project.save()).text.endswith("Checking…\nerror: no key\n")


def test_a_restart_does_not_go_on_past_fail_fast(project, endpoint, kube, start):
    endpoint.answer = lambda _: refused(400, "bad request")
    project.models["m"]["concurrency"] = 1
    submitted(project, fail_fast=True)
    (job,) = kube.jobs()
    assert (start(job), bool(endpoint.take())) == (3, True)

    assert (start(job), endpoint.take()) == (3, [])


def test_a_lost_head_is_named_while_the_job_restarts_and_when_it_gives_up(project, kube):
    name = submitted(project).job.name
    marks = pod.templates(kube.jobs()[0])[0]["metadata"]["annotations"]
    assert marks["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert marks["karpenter.sh/do-not-disrupt"] == "true"
    stopped = FAILED.format(143, "Interrupted. What had arrived is saved.")
    grace = {"reason": "JobDeploymentStatusTransitionGracePeriodExceeded", "message": "It does not transition."}
    blank = dict.fromkeys(["jobDeploymentStatus", "jobStatus", "reason", "message", "failed"])
    for status, state in [
        ({"jobDeploymentStatus": "Running", "jobStatus": "FAILED"}, "starting"),
        ({"jobDeploymentStatus": "Running", "jobStatus": "FAILED", "message": stopped}, "starting"),
        ({"jobDeploymentStatus": "Retrying", "jobStatus": "FAILED", "failed": 1, **grace}, "starting"),
        (ENDED | grace, "failed"),
        (ENDED | {"reason": "AppFailed", "message": stopped}, "failed"),
        (ENDED | {"jobStatus": "RUNNING", "reason": "JobStatusCheckTimeoutExceeded"}, "failed"),
    ]:
        kube.set_status(name, **blank | status)
        job = owed.status(project.save()).job
        assert (job.state, job.why.startswith("the head was lost")) == (state, True), status
        assert job.exit_code == (3 if state == "failed" else None)

    kube.set_status(name, **blank | {"failed": 1})
    assert job_state(project) == ("starting", "This is restart 1 of 3")


def test_a_head_that_vanished_with_its_node_is_named_and_can_be_replaced(project, kube):
    name = submitted(project).job.name
    metadata = {"name": name, "labels": {"ray.io/cluster": name}}
    kube.create({"apiVersion": "v1", "kind": "Pod", **pod.templates(kube.jobs()[0])[0], "metadata": metadata})
    kube.set_status(name, **RUNNING, rayClusterName=name, rayClusterStatus={"head": {"podName": name}})
    assert job_state(project) == ("running", None)

    kube.kubectl("delete", "pod", name, "--force")

    assert job_state(project)[1].startswith("the head was lost")
    assert submitted(project, replace=True).replaced == name


def test_rejected_pods_are_shown_until_the_limit_on_start_up_ends_the_job(project, kube):
    project.sweep["kubernetes"]["start_timeout"] = "5m"
    name = submitted(project).job.name
    assert kube.jobs()[0]["spec"]["preRunningDeadlineSeconds"] == 300
    cluster = {"conditions": [REJECTED | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}

    kube.set_status(name, jobDeploymentStatus="Initializing", rayClusterStatus=cluster)
    state, why = job_state(project)
    assert (state, why) == ("starting", f"it holds its quota, and can't start. Its pods are rejected: {NO_ACCOUNT}")

    kube.set_status(name, jobDeploymentStatus="Failed", reason="PreRunningDeadlineExceeded")
    state, why = job_state(project)
    assert (state, "did not start within kubernetes.start_timeout" in why, NO_ACCOUNT in why) == ("failed", True, True)


@pytest.mark.parametrize(
    ("conditions", "spec", "cause"),
    [
        ([("Evicted", "True", "Deactivated", "The workload is deactivated")], {"active": False}, "was deactivated"),
        ([("Evicted", "True", "DeactivatedDueToRequeuingLimitExceeded", "Too many")], {}, "was deactivated"),
        ([("QuotaReserved", "False", "Pending", TOO_LARGE)], {}, "whole quota is too small"),
    ],
)
def test_a_job_that_kueue_will_never_admit_ends_a_wait_and_can_be_replaced(
    project, kube, start, conditions, spec, cause
):
    job = submitted(project, limit=5).job
    start(kube.jobs()[0])
    kube.set_workload(job, conditions, **spec)
    kube.set_status(job.name, jobDeploymentStatus="Suspended")

    waited = submitted(project, wait=True).job
    assert (waited.uid, waited.state, cause in waited.why) == (job.uid, "queued", True)

    second = submitted(project, replace=True).job
    kube.set_workload(second, conditions, **spec)
    third = submitted(project, replace=True)
    assert (third.replaced, third.created, third.job.uid != second.uid) == (job.name, True, True)


def test_a_job_that_only_waits_its_turn_keeps_its_place(project, kube):
    job = submitted(project).job
    busy = f"{TOO_LARGE}, insufficient unused quota for nvidia.com/gpu in flavor large, 4 more needed"
    reactivated = [("Evicted", "True", "Deactivated", ""), ("Requeued", "True", "Reactivated", "")]

    kube.set_workload(job, [*reactivated, ("QuotaReserved", "False", "Pending", busy)], active=True)

    assert (submitted(project, replace=True).job.uid, busy in job_state(project)[1]) == (job.uid, True)


def test_a_priority_class_that_has_gone_is_named(project, kube):
    metadata = {"name": "brief"}
    kube.create(
        {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": metadata, "value": 1}
    )
    project.sweep["kubernetes"]["priority_class"] = "brief"
    assert submitted(project).job.why == "it waits in the queue research"

    kube.kubectl("delete", "workloadpriorityclass", "brief")

    assert job_state(project)[1].startswith("there is no WorkloadPriorityClass brief")


def test_a_job_larger_than_the_whole_quota_is_refused_and_one_that_fills_it_is_not(project, kube, stored, caplog):
    project.launched("big", gpus=4, replicas=3, concurrency=1)
    with pytest.raises(owed.InputError, match=r"12 of nvidia.com/gpu.*quota is 8\. Set kubernetes.max_gpus to 8"):
        submitted(project)
    assert (kube.jobs(), stored()) == ([], {})

    project.sweep["kubernetes"]["max_gpus"] = 8
    assert (submitted(project).created, "not checked" in caplog.text) == (True, False)


@pytest.mark.parametrize(
    ("name", "cohort", "flavors", "refusal"),
    [
        ("borrows", "all", [{"nominalQuota": 2}], None),
        ("borrows-little", "all", [{"nominalQuota": 2, "borrowingLimit": 1}], "its whole quota is 3"),
        ("split", None, [{"nominalQuota": 2}, {"nominalQuota": 3}], "its largest flavor is 3"),
    ],
)
def test_a_queues_flavors_and_what_it_may_borrow_count(project, kube, caplog, name, cohort, flavors, refusal):
    listed = [{"name": f"f{n}", "resources": [{"name": "nvidia.com/gpu", **each}]} for n, each in enumerate(flavors)]
    spec = {"resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": listed}], "cohortName": cohort}
    for kind, own in {"ClusterQueue": spec, "LocalQueue": {"clusterQueue": name}}.items():
        kube.create({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": own})
    project.launched("big", gpus=4).sweep["kubernetes"]["queue"] = name

    if refusal:
        with pytest.raises(owed.InputError, match=refusal):
            submitted(project)
    else:
        assert "ephemeral-storage" not in json.dumps(submitted(project).manifest), "it would never be admitted"
        assert ("no quota for ephemeral-storage" in caplog.text, "no quota for cpu" in caplog.text) == (True, True)


def test_each_check_that_is_forbidden_says_so(project, kube, tmp_path, monkeypatch, caplog):
    kube.kubectl("create", "serviceaccount", "narrow")
    kube.kubectl("create", "role", "narrow", "--verb=create,get", "--resource=rayjobs,localqueues")
    kube.kubectl("create", "rolebinding", "narrow", "--role=narrow", "--serviceaccount=evals:narrow")
    monkeypatch.setenv("KUBECONFIG", kube.config(tmp_path / "narrow", kube.token("narrow")))
    project.sweep["kubernetes"] |= {"priority_class": "typo", "pod_priority_class": "batch", "service_account": "a"}

    name = submitted(project).job.name

    for action in (
        *("read the ClusterQueue owed", "read the WorkloadPriorityClass typo", "read the PriorityClass batch"),
        *("read the service account a", "read the volume claim runs", "read the secret", "create PodTemplates"),
    ):
        assert f"you may not {action}" in caplog.text
    assert "You may not list Workloads" in job_state(project)[1]
    kube.set_status(name, jobDeploymentStatus="Initializing")
    assert "you may not list its pods" in job_state(project)[1]


def test_a_job_of_the_first_release_is_found_shown_and_cancelled(project, kube, tmp_path):
    name, path = submitted(project).job.name, tmp_path / "volume/runs/eval/job.json"
    released = json.loads((ROOT / "tests/fixtures/rayjob-1.json").read_text())
    annotations = kube.jobs()[0]["metadata"]["annotations"]
    released["metadata"] |= {
        "name": name,
        "annotations": {key: annotations[key] for key in released["metadata"]["annotations"]},
    }
    kube.kubectl("replace", "--force", "-f", "-", given=released)
    uid = kube.jobs()[0]["metadata"]["uid"]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"uid": uid}))

    kube.set_status(name, jobDeploymentStatus="Failed", jobStatus="RUNNING", reason="SubmissionFailed")
    assert job_state(project)[1].startswith("the pod that submits it and relays its log failed or was evicted")

    kube.set_status(name, **RUNNING, reason=None)
    assert (job_state(project)[0], submitted(project, replace=True).job.uid) == ("running", uid)
    assert (owed.logs(project.save()).job.uid, owed.cancel(project.save()).cancelled, kube.jobs()) == (uid, True, [])

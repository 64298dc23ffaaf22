"""`owed submit`, `status`, `logs` and `cancel` against a real API server."""

import json
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

import owed
from owed_cluster.submit.printing import as_yaml
from support import pod
from support.kube import FAILED, job_state, serve_kube, submitted
from support.local import run_here
from support.project import finish, sums
from support.servers import ROOT, free_port, wait_until

pytestmark = pytest.mark.slow
NFS = {"server": "nfs.example.com", "path": "/a"}
UNCONFINED = {"spec": {"securityContext": {"seccompProfile": {"type": "Unconfined"}}}}


def test_all_of_k8s_is_accepted_with_no_warning(kube):
    kinds = {line.partition("/")[0].partition(".")[0] for line in kube.applied.stdout.splitlines()}

    assert {"namespace", "role", "clusterqueue", "localqueue", "resourceflavor", "secret", "cronjob"} <= kinds
    assert {"clusterrole", "networkpolicy"} <= kinds
    assert kube.applied.stderr == ""


@pytest.mark.parametrize("request_", ["list secrets", "create pods", "patch rayjobs", "create rayjobs -n default"])
def test_the_role_allows_no_more_than_is_needed(kube, request_):
    asked = kube.kubectl(
        "auth", "can-i", *request_.split(), "--as=system:serviceaccount:evals:owed-submitter", check=False
    )

    assert asked.stdout.strip() == "no"


@pytest.mark.parametrize("kind", ["hosted", "gpus", "everything", "odd name"])
@pytest.mark.usefixtures("on_s3")
def test_each_manifest_is_valid_and_so_is_each_of_its_pods(project, kube, kind):
    if kind != "hosted":
        project.launched("big", gpus=4).launched("small", gpus=1, replicas=2, concurrency=1)
    project.sweep["kubernetes"] |= pod.FULL if kind == "everything" else {}
    project.sweep["name"] = 'It\'s "$MINE" ' + "é" * 100 if kind == "odd name" else "eval"

    text = as_yaml(submitted(project, print=True).manifest)
    accepted = json.loads(kube.create(text, "--dry-run=server", "-o", "json").stdout)
    done = submitted(project)

    (job,) = kube.jobs()
    assert (job["spec"], job["metadata"]["name"], done.created) == (accepted["spec"], done.job.name, True)
    # A RayJob's definition checks little of them. The namespace warns of any that could run as root.
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p"}, "spec": each["spec"]}
        for each in pod.templates(job)
    ]
    assert kube.create({"apiVersion": "v1", "kind": "List", "items": pods}, "--dry-run=server").stderr == ""


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"queue": "other"}, "has no queue other"),
        ({"secrets": ["other"]}, "has no secret other"),
        ({"pull_secrets": ["other"]}, "has no secret other"),
        ({"env": {"A": {"secret": "hub", "key": "other"}}}, "has no key other"),
        ({"namespace": "default"}, "no permission to create a RayJob in the namespace default"),
        ({"priority_class": "owed-nighly"}, "kubernetes.priority_class: there is no WorkloadPriorityClass owed-nighly"),
        ({"pod_priority_class": "other"}, "there is no PriorityClass other"),
        ({"service_account": "other"}, "there is no service account other"),
        ({"cpu": 65}, "requests 65 of cpu.*its whole quota is 64"),
        ({"pod_patch": UNCONFINED}, 'enforces the baseline security policy.*"Unconfined"'),
        ({"pod_patch": {"spec": {"volumes": [{"name": "a", "hostPath": {"path": "/a"}}]}}}, "baseline.*hostPath"),
        ({"pod_patch": {"spec": {"hostNetwork": True}}}, "baseline.*hostNetwork"),
        ({"node_selector": {"pool": "two words"}}, "would reject the pods of the group head.*two words"),
        ({"context": "tset"}, 'Did you mean "test"'),
        ({"patch": {"spec": {"deadline": 3}}}, 'unknown field "spec.deadline"'),
    ],
)
def test_a_job_that_could_not_start_is_refused_with_nothing_created(project, kube, stored, table, message):
    project.sweep["kubernetes"] |= table

    with pytest.raises(owed.InputError, match=message):
        submitted(project)

    assert (kube.jobs(), stored()) == ([], {})


def test_what_may_yet_come_only_draws_a_warning(project, kube, caplog):
    project.models["m"]["api_key_env"] = "KEY"
    project.sweep["kubernetes"] |= {"model_cache": "models"}
    project.sweep["kubernetes"]["pod_patch"] = {"spec": {"volumes": [{"name": "a", "nfs": NFS}]}}

    assert submitted(project).created

    for warning in ("api_key_env needs KEY", "no volume claim models", "break the restricted security policy"):
        assert warning in caplog.text
    assert "Export it" not in caplog.text


def test_a_cluster_without_kuberay_or_kueue_or_with_an_old_kuberay_is_named(project, stored, tmp_path, monkeypatch):
    with serve_kube(tmp_path) as bare:
        monkeypatch.setenv("KUBECONFIG", bare.config(tmp_path / "kubeconfig"))
        assert "has no KubeRay" in project.owed("submit", "eval.toml", code=2).stderr
        bare.install_crds("ray.io_*")
        with pytest.raises(owed.InputError, match="has no namespace evals"):
            submitted(project)
        bare.kubectl("create", "namespace", "evals")
        with pytest.raises(owed.InputError, match="has no Kueue"):
            submitted(project)
        assert (bare.jobs(), stored()) == ([], {})

        # KubeRay 1.5 has no limit on start-up.
        field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/preRunningDeadlineSeconds"
        bare.kubectl(
            "patch", "crd", "rayjobs.ray.io", "--type=json", "-p", json.dumps([{"op": "remove", "path": field}])
        )
        del project.sweep["kubernetes"]["queue"], project.sweep["kubernetes"]["secrets"]
        manifest = submitted(project, print=True).manifest
        dry_run = ("create", "--validate=strict", "--dry-run=server", "-f", "-")
        wait_until(lambda: bare.kubectl(*dry_run, given=manifest, check=False).returncode, "the field is gone")
        assert "kubernetes.start_timeout has no effect" in project.owed("submit", "eval.toml").stderr
        assert len(bare.jobs()) == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text, kube: None, "there is no kubeconfig at"),
        (lambda text, kube: "", "can't be used"),
        (lambda text, kube: text[:-90], "can't be used"),
        (lambda text, kube: text.replace('"server"', '"sever"'), "gives no server's URL"),
        (lambda text, kube: text.replace("current-context", "other"), "has no current context"),
        (lambda text, kube: text.replace(kube.url, f"https://127.0.0.1:{free_port()}"), "can't be reached"),
        (lambda text, kube: text.replace(kube.submitter, "wrong"), "rejects your credentials"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_nothing_else_is_tried(project, kube, stored, tmp_path, edit, message):
    path = tmp_path / "kubeconfig"
    text = edit(path.read_text(), kube)
    path.unlink() if text is None else path.write_text(text)

    with pytest.raises(owed.InputError, match=message) as refusal:
        submitted(project)

    assert (stored(), kube.submitter[-30:] in str(refusal.value)) == ({}, False)


def test_the_namespace_is_the_contexts_unless_the_sweep_names_one(project, kube, tmp_path):
    del project.sweep["kubernetes"]["namespace"]
    kube.config(tmp_path / "kubeconfig", kube.submitter, namespace="evals")

    assert submitted(project).job.where == "the namespace evals"
    kube.config(tmp_path / "kubeconfig", kube.submitter, namespace="default")
    assert job_state(project)[0] == "queued"


@pytest.mark.usefixtures("on_s3")
def test_the_nightly_job_submits_with_its_pods_credentials(project, kube, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(kube.submitter)
    (tmp_path / "namespace").write_text("evals")
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(kube.certificate))
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", kube.url.rpartition(":")[2])
    sweep = tomllib.loads((ROOT / "k8s/nightly/nightly.toml").read_text())
    sweep["models"]["small"]["revision"] = "0" * 40
    sweep["benchmarks"]["gsm8k"]["source"] = "tasks.jsonl"
    del sweep["benchmarks"]["gsm8k"]["subset"], sweep["benchmarks"]["gsm8k"]["split"]
    project.sweep = sweep | {"store": project.sweep["store"]}

    first, second = (submitted(project, replace=True) for _ in range(2))

    assert (first.created, second.created, second.job.uid) == (True, False, first.job.uid)
    assert list(map(pod.shapes, kube.jobs())) == [[(1, 1)]]
    assert kube.jobs()[0]["metadata"]["labels"]["owed/owner"] == "nightly"


def test_a_run_has_one_job_until_it_is_replaced(project, kube):
    name = submitted(project).job.name
    (first,) = kube.jobs()
    assert name in project.owed("submit", "eval.toml").stdout

    project.rows = sums(21)
    assert "add --replace" in project.owed("submit", "eval.toml", code=2).stderr
    assert kube.jobs() == [first]

    assert submitted(project, replace=True).replaced == name
    (second,) = kube.jobs()
    assert "--max-infer 21" in second["spec"]["entrypoint"]
    assert owed.status(project.save()).cells[0].trials == 21


@pytest.mark.usefixtures("on_s3")
def test_submissions_at_the_same_moment_create_one_job(project, kube):
    path = project.save()

    with ThreadPoolExecutor(4) as threads:
        done = list(threads.map(lambda _: owed.submit(path), range(4)))

    assert sorted(each.created for each in done) == [False, False, False, True]
    assert {each.job.uid for each in done} == {job["metadata"]["uid"] for job in kube.jobs()}


def test_a_job_that_has_ended_makes_way_for_the_next(project, kube):
    first = submitted(project).job
    kube.set_status(first.name, jobDeploymentStatus="Failed", jobStatus="FAILED")

    second = submitted(project)

    assert (second.created, second.job.uid != first.uid, len(kube.jobs())) == (True, True, 1)


def test_an_unchanged_sweep_gives_no_job(project, kube, stored):
    run_here(project)
    before = stored()

    done = project.json("submit", "--wait")

    assert (done["job"], done["summary"]["complete"], kube.jobs(), stored()) == (None, True, [], before)


def test_status_says_what_the_job_does_and_why(project, kube, tmp_path):
    job = submitted(project).job
    assert f"Job {job.name} in the namespace evals: queued" in project.owed("status", "eval.toml").stdout

    pending = {"type": "QuotaReserved", "status": "False", "message": "insufficient unused quota for nvidia.com/gpu"}
    metadata = {"name": job.name, "labels": {"kueue.x-k8s.io/job-uid": job.uid}}
    workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": metadata}
    kube.create(workload | {"status": {"conditions": [pending]}})
    kube.set_status(job.name, jobDeploymentStatus="Suspended")
    assert job_state(project) == ("queued", f"it waits in the queue research. {pending['message']}")

    metadata = {"name": job.name, "labels": {"ray.io/cluster": job.name}}
    kube.create({"apiVersion": "v1", "kind": "Pod", **pod.templates(kube.jobs()[0])[0], "metadata": metadata})
    stuck = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes are available"}
    kube.set_status(job.name, "pod", conditions=[stuck])
    kube.set_status(job.name, jobDeploymentStatus="Initializing", rayClusterName=job.name)
    assert job_state(project) == ("starting", f"the pod {job.name} has Unschedulable: {stuck['message']}")

    kube.set_status(job.name, jobDeploymentStatus="Running", jobStatus="RUNNING")
    assert job_state(project) == ("running", None)

    evicted = {"type": "Evicted", "status": "True", "message": "Preempted to accommodate a workload"}
    kube.kubectl("replace", "--force", "-f", "-", given=workload | {"status": {"conditions": [evicted]}})
    kube.set_status(job.name, jobDeploymentStatus="Suspended", jobStatus=None)
    assert job_state(project) == ("preempted", f"it waits in the queue research. {evicted['message']}")

    kube.set_status(
        job.name, jobDeploymentStatus="Failed", jobStatus="FAILED", message=FAILED.format(2, "error: no key")
    )
    assert job_state(project) == ("failed", "exit code 2. no key")

    shutil.move(tmp_path / "kubeconfig", tmp_path / "elsewhere")
    status = owed.status(project.save())
    assert (status.job.state, status.cells[0].trials) == ("unknown", 20)


def test_a_job_that_has_run_and_waits_again_was_preempted(project, kube, start):
    name = submitted(project, limit=5).job.name
    start(kube.jobs()[0])
    kube.set_status(name, jobDeploymentStatus="Suspended")

    assert job_state(project)[0] == "preempted"
    assert "Attempt 1 ended: 5 inferred" in project.owed("logs", "eval.toml").stdout


@pytest.mark.parametrize(
    ("status", "code"),
    [
        ({"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}, 0),
        ({"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "message": FAILED.format(2, "error: refused")}, 2),
        ({"jobDeploymentStatus": "Failed", "jobStatus": "RUNNING", "reason": "DeadlineExceeded"}, 3),
        (None, 3),
    ],
)
def test_wait_exits_with_the_runs_code(project, kube, start, tmp_path, status, code):
    waiting = project.start("submit", "eval.toml", "--wait", "--json")
    wait_until((tmp_path / "volume/runs/eval/job.json").exists, "the job is recorded")
    (job,) = kube.jobs()
    if code == 0:
        start(job)
    kube.set_status(job["metadata"]["name"], **status) if status else owed.cancel(project.save())

    assert json.loads(finish(waiting, code).stdout)["summary"]["cells"][0]["passed"] == (0 if code else 18)


def test_cancel_deletes_the_job_and_keeps_the_run(project, kube):
    run_here(project, limit=5)
    with pytest.raises(owed.InputError, match="no job was submitted"):
        owed.cancel(project.save())
    submitted(project)

    assert "cancelled" in project.owed("cancel", "eval.toml").stdout

    assert (kube.jobs(), job_state(project)[0], owed.cancel(project.save()).cancelled) == ([], "cancelled", False)
    assert submitted(project).plan.to_infer == 15


@pytest.mark.usefixtures("on_s3")
def test_a_secret_that_gives_the_stores_address_is_not_overruled(project, kube):
    inside = {"AWS_ENDPOINT_URL": "http://minio.storage:9000"}
    kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "inside"}, "stringData": inside})
    project.sweep["kubernetes"]["secrets"].append("inside")

    assert "AWS_ENDPOINT_URL" not in pod.variables(pod.templates(submitted(project).manifest)[0])

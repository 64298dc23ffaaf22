import contextlib
import os
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import owed
from owed.cli import app_with
from owed_loaders.store.s3 import connect
from support import pod
from support.kube import WORKLOADS, serve_kube
from support.local import LocalExecutor
from support.servers import ROOT


@pytest.fixture(autouse=True)
def no_real_cluster(tmp_path, monkeypatch):
    """Whoever runs the tests may have a cluster, and a token for one."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("KUBERNETES_SERVICE_HOST", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(project, tmp_path):
    """The usual sweep, ready to submit, with its store on a volume."""
    table = {"namespace": "evals", "queue": "research", "image": "registry.example.com/owed:0.1"}
    table |= {"secrets": ["s3-credentials"], "volumes": [{"claim": "runs", "path": str(tmp_path / "volume")}]}
    project.sweep |= {"store": str(tmp_path / "volume/runs"), "kubernetes": table}
    return project


@pytest.fixture
def on_s3(project, s3_bucket):
    project.sweep["store"] = f"s3://{s3_bucket}/runs"
    del project.sweep["kubernetes"]["volumes"]


@pytest.fixture
def stored(project, tmp_path):
    """Gives all that is in the store, by name."""

    def read():
        if not project.sweep["store"].startswith("s3://"):
            files = sorted(path for path in tmp_path.glob("volume/**/*") if path.is_file())
            return {str(path.relative_to(tmp_path / "volume")): path.read_bytes() for path in files}
        client, bucket = connect(), project.sweep["store"].split("/")[2]
        names = [each["Key"] for each in client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        return {name: client.get_object(Bucket=bucket, Key=name)["Body"].read() for name in names}

    return read


@pytest.fixture(scope="session")
def kube_server(tmp_path_factory, s3_server):
    """With the definitions of KubeRay and Kueue, and all of k8s/."""
    with serve_kube(tmp_path_factory.mktemp("kube")) as kube:
        kube.create(WORKLOADS)
        kube.install_crds("*.yaml")
        kube.await_kind("workloads.kueue.x-k8s.io")
        kube.applied = kube.kubectl("apply", "--validate=strict", "-k", ROOT / "k8s")
        keys = {name: s3_server[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        for name, data in {"s3-credentials": keys, "hub": {"token": "hub-secret-value"}, "registry": {}}.items():
            kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
        for name in ("default", "store-role"):
            kube.kubectl("create", "serviceaccount", name)
        kube.kubectl("create", "priorityclass", "batch", "--value=1")
        kube.submitter = kube.token("owed-submitter")
        yield kube


@pytest.fixture
def kube(kube_server, no_real_cluster, tmp_path, monkeypatch):
    """owed is given the token of the account in k8s/rbac.yaml, so each test also shows that its role is enough."""
    monkeypatch.setenv("KUBECONFIG", kube_server.config(tmp_path / "kubeconfig", kube_server.submitter))
    yield kube_server
    kube_server.kubectl("delete", "--raw", "/apis/ray.io/v1/namespaces/evals/rayjobs")


@pytest.fixture
def start(monkeypatch):
    """Runs a job's entry point in this process, with no Ray, and gives the exit code."""
    monkeypatch.setattr("owed_cluster.executor.ray_executor", lambda _: contextlib.closing(LocalExecutor()))

    def run(job):
        try:
            return get_command(app_with()).main(pod.arguments(job)[1:], standalone_mode=False) or 0
        except owed.OwedError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2

    return run


@pytest.fixture
def queued(monkeypatch):
    """Submits to a cluster that accepts any job and never starts it, and gives the RayJob."""
    from owed_cluster.submit.kubernetes import backend
    from owed_runner.checkpoint.job_file import ClusterRef
    from owed_runner.jobs.backend import JobInfo, JobStatus

    class AcceptingBackend(backend.KubernetesBackend):
        cluster = ClusterRef(namespace="evals")

        def validate(self, spec):
            self.spec = spec
            return self.render(spec)

        def find(self, run):
            return None

        def submit(self, job):
            status = JobStatus("job", "here", "queued", bundle=self.spec.bundle, uid=os.urandom(4).hex())
            return JobInfo(status, after_attempt=self.spec.options.job.after)

    monkeypatch.setattr(backend, "KubernetesBackend", AcceptingBackend)
    return lambda project, **flags: owed.submit(project.save(), **flags).manifest

"""A real kube-apiserver on loopback. No controller runs, so tests write the statuses that KubeRay and Kueue would."""

import contextlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import owed
from support.servers import ROOT, free_port, require, server, shared_data, wait_until

_ADMIN = "admin-token"
_ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
WORKLOADS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "workloads.kueue.x-k8s.io"},
    "spec": {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [{"name": "v1beta2", "served": True, "storage": True, "schema": {"openAPIV3Schema": _ANY}}],
    },
}
"""A stand-in for Kueue's definition, which takes any fields."""
FAILED = "Job entrypoint command failed with exit code {}, last available logs (truncated to 20,000 chars):\n{}\n"
"""Ray's message about a driver's end, which KubeRay copies into the RayJob's status."""


def submitted(project, **flags):
    return owed.submit(project.save(), **flags)


def job_state(project):
    job = owed.status(project.save()).job
    return job.state, job.why


def program(name):
    found = shutil.which(name, path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
    require(found, f"{name} is not installed; .ci/run shows how")
    return found


@dataclass
class Kube:
    """A running API server, which a test drives through kubectl as its administrator."""

    url: str
    folder: Path

    @property
    def certificate(self):
        return self.folder / "apiserver.crt"

    def config(self, path, token=_ADMIN, **context):
        """Write a kubeconfig for this server, and return its path."""
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", **context}}],
        }
        path.write_text(json.dumps(config))
        return str(path)

    def kubectl(self, *arguments, given=None, check=True):
        own = ["--kubeconfig", self.config(self.folder / "admin"), "--cache-dir", self.folder / "cache", "-n", "evals"]
        text = given if given is None or isinstance(given, str) else json.dumps(given)
        done = subprocess.run([program("kubectl"), *own, *arguments], input=text, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def install_crds(self, pattern):
        """Install the CustomResourceDefinitions whose file names match, and wait until they are served."""
        for path in sorted(shared_data("crds").glob(pattern)):
            self.kubectl("create", "--validate=false", "-f", path)
            group, plural = path.stem.split("_")
            self.await_kind(f"{plural}.{group}")

    def await_kind(self, kind):
        wait_until(lambda: not self.kubectl("get", kind, check=False).returncode, f"{kind} are served")

    def create(self, manifest, *options):
        return self.kubectl("create", "--validate=strict", "-f", "-", *options, given=manifest)

    def jobs(self):
        return json.loads(self.kubectl("get", "--raw", "/apis/ray.io/v1/rayjobs").stdout)["items"]

    def set_status(self, name, kind="rayjob", **status):
        """Write an object's status, as its controller would."""
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))

    def set_workload(self, job, conditions, **spec):
        """Write the Workload that Kueue would keep for a job. A condition is a type, status, reason and message."""
        metadata = {"name": job.name, "labels": {"kueue.x-k8s.io/job-uid": job.uid}}
        listed = [dict(zip(("type", "status", "reason", "message"), each, strict=True)) for each in conditions]
        workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": metadata, "spec": spec}
        self.kubectl("replace", "--force", "-f", "-", given=workload | {"status": {"conditions": listed}})

    def token(self, account):
        return self.kubectl("create", "token", account).stdout.strip()


@contextlib.contextmanager
def serve_kube(folder):
    shared_data("crds")
    port, etcd_port, key = free_port(), free_port(), folder / "accounts.key"
    etcd = f"http://127.0.0.1:{etcd_port}"
    subprocess.run([program("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{_ADMIN},admin,1,system:masters\n")
    storage = [program("etcd"), "--data-dir", folder / "etcd", "--listen-client-urls", etcd]
    storage += ["--advertise-client-urls", etcd, "--listen-peer-urls", f"http://127.0.0.1:{free_port()}"]
    options = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "cert-dir": folder,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "test",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
    }
    api = [program("kube-apiserver"), *(f"--{name}={value}" for name, value in options.items())]
    with server(storage, etcd_port), server(api, port):
        kube = Kube(f"https://127.0.0.1:{port}", folder)
        wait_until(lambda: not kube.kubectl("get", "--raw", "/readyz", check=False).returncode, "the server is ready")
        yield kube

"""The `JobBackend` for Kubernetes: creating, reading and deleting a run's RayJob."""

import dataclasses
import time
from functools import cached_property

from owed_cluster.submit import common
from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes import preflight
from owed_cluster.submit.kubernetes.api import RAY_API, KubeApi
from owed_cluster.submit.kubernetes.manifest import render_ray_job
from owed_cluster.submit.kubernetes.state import describe_job
from owed_loaders.errors import InputError
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.jobs import packages
from owed_runner.jobs.backend import BackendSettings, JobInfo, JobSpec, JobStatus, RenderedJob
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.sweep.file import Sweep

_DELETION_SECONDS = 120.0


class KubernetesBackend:
    """Runs a job as a KubeRay RayJob. A run's jobs all have one name, so only one of them can exist at a time."""

    def __init__(self, cluster: ClusterRef, sweep: Sweep | None = None) -> None:
        self._section = section = common.kubernetes_section(sweep)
        # A new job goes where its sweep says. The kubeconfig fills in whatever this leaves open.
        self._requested = ClusterRef(namespace=section.namespace, context=section.context) if sweep else cluster

    @cached_property
    def _api(self) -> KubeApi:
        """Made on first use, since `--print` and a sweep that owes nothing need no kubeconfig."""
        return KubeApi(self._requested)

    @property
    def cluster(self) -> ClusterRef:
        return ClusterRef(namespace=self._api.namespace, context=self._requested.context, server=self._api.server)

    def settings(self, resolved: ResolvedSweep) -> BackendSettings:
        return common.backend_settings(self._section, resolved)

    def render(self, spec: JobSpec) -> RenderedJob:
        return render_ray_job(spec, self._section, self._requested.namespace)

    def validate(self, spec: JobSpec) -> RenderedJob:
        job, api, section = self.render(spec), self._api, self._section
        preflight.check_accepted(api, job.manifest)
        if section.queue:
            preflight.check_queue(api, section.queue)
        secrets = preflight.read_secret_keys(api, section)
        # `submit` will delete a job that has ended, so check now that this is allowed.
        if (earlier := self.find(spec.run)) and not earlier.status.is_active:
            self._delete(earlier.status, dry_run=True)
        # Render again without the variables that a Secret sets, since one in the manifest would overrule it.
        set_by_secrets = {key for name in section.secrets for key in secrets[name] or ()}
        job = render_ray_job(spec, section, api.namespace, set_by_secrets)
        return dataclasses.replace(job, warnings=[*job.warnings, *preflight.warnings(api, spec, section, secrets)])

    def check_packages(self, spec: JobSpec) -> list[str]:
        """Only a pod could look into the image, and owed may create none outside the job's queue."""
        if not (unknown := packages.not_pinned(spec.packages, spec.requirements)):
            return []
        return [
            f"the image {self._section.image} can't be looked into from here, so it was not checked for "
            f"{packages.as_text(unknown, ', ')}. The job checks first of all, once it has left the queue, and buys "
            "nothing if it can't grade. To be sure now, pin those versions in kubernetes.requirements."
        ]

    def submit(self, job: RenderedJob) -> JobInfo | None:
        manifest: JsonObject = job.manifest
        if (earlier := self.state(manifest["metadata"]["name"])) and not earlier.status.is_active:
            self.cancel(earlier.status)  # A job that has ended still holds the name.
        response = self._api.request("POST", self._api.path(RAY_API, "rayjobs"), manifest, fieldValidation="Strict")
        if response.status == 409:
            return None
        if not response.ok:
            raise self._api.error_for("create a RayJob", response)
        return describe_job(self._api, response.body)

    def state(self, name: str) -> JobInfo | None:
        if job := self._get(name):
            return describe_job(self._api, job)
        if self._requested.server not in (None, self._api.server):
            raise InputError(
                f"it was submitted to {self._requested.server}, and the kubeconfig leads only to {self._api.server}."
            )
        return None

    def find(self, run: str) -> JobInfo | None:
        return self.state(common.job_name(run))

    def list_jobs(self) -> list[JobInfo]:
        jobs = self._api.list_objects(RAY_API, "rayjobs", "app.kubernetes.io/managed-by=owed")
        return [describe_job(self._api, job) for job in jobs]

    def logs(self, job: JobStatus) -> str | None:
        """Read the log of the submitter pod, which relays what the driver prints and outlasts the Ray cluster."""
        for pod in self._api.list_objects("v1", "pods", f"job-name={job.name}")[-1:]:
            path = f"{self._api.path('v1', 'pods', pod['metadata']['name'])}/log"
            if (response := self._api.request("GET", path, container=pod["spec"]["containers"][0]["name"])).ok:
                return response.text or None
        return None

    def cancel(self, job: JobStatus) -> None:
        """Delete the RayJob, and wait until it is gone. KubeRay stops the driver before it lets that happen."""
        self._delete(job)
        deadline = time.monotonic() + _DELETION_SECONDS
        while (current := self._get(job.name)) and current["metadata"]["uid"] == job.uid:
            if time.monotonic() > deadline:
                raise InputError(f"the job {job.name} is still being deleted. Check that KubeRay runs, and try again.")
            time.sleep(0.5)

    def _get(self, name: str) -> JsonObject | None:
        response = self._api.request("GET", self._api.path(RAY_API, "rayjobs", name))
        if not response.ok and response.status != 404:
            raise self._api.error_for("read a RayJob", response)
        return response.body if response.ok else None

    def _delete(self, job: JobStatus, dry_run: bool = False) -> None:
        """Delete this very job, by its uid, since another may have taken its name."""
        options = {"preconditions": {"uid": job.uid}, "propagationPolicy": "Background", "dryRun": ["All"] * dry_run}
        response = self._api.request("DELETE", self._api.path(RAY_API, "rayjobs", job.name), options)
        if not response.ok and response.status not in (404, 409):
            raise self._api.error_for("delete a RayJob", response)

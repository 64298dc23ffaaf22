"""The `JobBackend` for Kubernetes: creating, reading and deleting a run's RayJob."""

import contextlib
import dataclasses
import time
from functools import cached_property

from owed_cluster.submit import common, ray_common
from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.kubernetes import preflight, quota
from owed_cluster.submit.kubernetes.api import RAY_API, KubeApi
from owed_cluster.submit.kubernetes.manifest import MANAGED_BY_OWED, ClusterFacts, render_ray_job
from owed_cluster.submit.kubernetes.pods import DISK
from owed_cluster.submit.kubernetes.state import describe_job, is_expired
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
        self._section = section = ray_common.kubernetes_section(sweep)
        # The sweep fills in what job.json or the flags leave open, and the kubeconfig fills in the rest.
        self._requested = ClusterRef(
            namespace=cluster.namespace or section.namespace,
            context=cluster.context or section.context,
            server=cluster.server,
        )

    @cached_property
    def _api(self) -> KubeApi:
        """Made on first use, since `--print` and a sweep that owes nothing need no kubeconfig."""
        return KubeApi(self._requested)

    @property
    def cluster(self) -> ClusterRef:
        return ClusterRef(namespace=self._api.namespace, context=self._requested.context, server=self._api.server)

    def settings(self, resolved: ResolvedSweep) -> BackendSettings:
        return ray_common.backend_settings(self._section, resolved)

    def render(self, spec: JobSpec) -> RenderedJob:
        return render_ray_job(spec, self._section, ClusterFacts(self._requested.namespace))

    def validate(self, spec: JobSpec) -> RenderedJob:
        manifest, api, section = self.render(spec).manifest, self._api, self._section
        limits_start = preflight.check_accepted(api, manifest)
        queue = quota.read_quota(api, section.queue) if section.queue else None
        secrets = preflight.read_secret_keys(api, section)
        # `submit` will delete a job that has ended, so check now that this is allowed.
        if (earlier := self.find(spec.run)) and not earlier.status.is_active:
            self._delete(earlier.status.name, earlier.status.uid, dry_run=True)
        facts = ClusterFacts(
            api.namespace,
            set_by_secrets={key for name in section.secrets for key in secrets[name] or ()},
            limits_start=limits_start,
            admits_disk=not (queue and queue.lacks(DISK)),
        )
        job = render_ray_job(spec, section, facts)
        warnings = [
            *job.warnings,
            *preflight.check_names(api, job.manifest),
            *preflight.check_pods(api, job.manifest),
            *(quota.check_fits(queue, job.manifest) if queue else ()),
            *preflight.warnings(api, spec, section, secrets),
        ]
        return dataclasses.replace(job, warnings=warnings)

    def check_packages(self, spec: JobSpec) -> list[str]:
        """Only warn. Inspecting the image would take a pod, and owed must not create pods outside the job's queue."""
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
        with contextlib.suppress(InputError):  # The job exists now, so the caller must be able to record it.
            self._delete_expired()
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
        response = self._api.request("GET", self._api.path(RAY_API, "rayjobs"), labelSelector=MANAGED_BY_OWED)
        if response.status == 404:
            raise InputError(f"the cluster at {self._api.server} has no KubeRay, and so no jobs. Check the context.")
        if not response.ok:
            raise self._api.error_for("list RayJobs", response)
        return [describe_job(self._api, job) for job in response.items]

    def logs(self, job: JobStatus) -> str | None:
        """Only a submitter pod keeps what the driver prints, and only the jobs of earlier releases have one."""
        current = self._get(job.name)
        if current is None or current["spec"].get("submissionMode") != "K8sJobMode":
            return None
        for pod in (self._api.list_objects("v1", "pods", f"job-name={job.name}") or [])[-1:]:
            path = f"{self._api.path('v1', 'pods', pod['metadata']['name'])}/log"
            if (response := self._api.request("GET", path, container=pod["spec"]["containers"][0]["name"])).ok:
                return response.text or None
        return None

    def cancel(self, job: JobStatus) -> None:
        """Delete the RayJob, and wait until it is gone. KubeRay stops the driver first."""
        self._delete(job.name, job.uid)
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

    def _delete_expired(self) -> None:
        """KubeRay deletes a finished job's cluster, but by default it keeps the RayJob for ever."""
        for job in filter(is_expired, self._api.list_objects(RAY_API, "rayjobs", MANAGED_BY_OWED) or ()):
            self._delete(job["metadata"]["name"], job["metadata"]["uid"])

    def _delete(self, name: str, uid: str, dry_run: bool = False) -> None:
        """Delete the job only if it has this uid, since another job may have taken its name."""
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background", "dryRun": ["All"] * dry_run}
        response = self._api.request("DELETE", self._api.path(RAY_API, "rayjobs", name), options)
        if not response.ok and response.status not in (404, 409):
            raise self._api.error_for("delete a RayJob", response)

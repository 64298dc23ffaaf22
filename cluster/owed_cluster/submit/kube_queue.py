"""A job as a KubeRay RayJob, in a Kueue queue."""

import dataclasses
import time
from functools import cached_property

from owed_cluster.submit import entry, preflight
from owed_cluster.submit.kube_api import KubeApi
from owed_cluster.submit.kube_state import described
from owed_cluster.submit.manifest import draft_of
from owed_cluster.submit.patching import Table
from owed_cluster.submit.preflight import RAY
from owed_loaders.errors import InputError
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.jobs.backend import Draft, Found, JobSpec, JobStatus

_DELETION_SECONDS = 120.0


class KubeQueue:
    def __init__(self, place: ClusterRef) -> None:
        self._asked = place

    @cached_property
    def _api(self) -> KubeApi:
        return KubeApi(self._asked)

    @property
    def place(self) -> ClusterRef:
        return ClusterRef(namespace=self._api.namespace, context=self._asked.context, server=self._api.server)

    def draft(self, order: JobSpec) -> Draft:
        return draft_of(order, self._asked.namespace)

    def checked(self, order: JobSpec) -> Draft:
        draft, api = self.draft(order), self._api
        preflight.check_accepted(api, draft.manifest)
        if order.section.queue:
            preflight.check_queue(api, order.section.queue)
        secrets = preflight.secret_keys(api, order)
        if (earlier := self.find(order.run)) and not earlier.status.is_active:
            self._delete(earlier.status, dry_run=True)
        # A variable in the manifest would overrule the one in a Secret.
        draft = draft_of(order, api.namespace, {key for name in order.section.secrets for key in secrets[name] or ()})
        return dataclasses.replace(draft, warnings=[*draft.warnings, *preflight.doubts(api, order, secrets)])

    def find(self, run: str) -> Found | None:
        return self.look(entry.job_name(run))

    def look(self, name: str) -> Found | None:
        if job := self._get(name):
            return described(self._api, job)
        if self._asked.server not in (None, self._api.server):
            raise InputError(
                f"it was submitted to {self._asked.server}, and the kubeconfig leads only to {self._api.server}."
            )
        return None

    def create(self, draft: Draft) -> Found | None:
        manifest: Table = draft.manifest
        if (ended := self.look(manifest["metadata"]["name"])) and not ended.status.is_active:
            self.cancel(ended.status)  # It holds the name.
        reply = self._api.ask("POST", self._api.path(RAY, "rayjobs"), manifest, fieldValidation="Strict")
        if reply.status == 409:
            return None
        if not reply.ok:
            raise self._api.refusal("create a RayJob", reply)
        return described(self._api, reply.body)

    def cancel(self, job: JobStatus) -> None:
        """KubeRay stops the driver before it lets the RayJob go."""
        self._delete(job)
        deadline = time.monotonic() + _DELETION_SECONDS
        while (still := self._get(job.name)) and still["metadata"]["uid"] == job.uid:
            if time.monotonic() > deadline:
                raise InputError(f"the job {job.name} is still being deleted. Check that KubeRay runs, and try again.")
            time.sleep(0.5)

    def output(self, job: JobStatus) -> str | None:
        """The submitter's pod relays what the driver prints, and outlasts the Ray cluster."""
        for pod in self._api.items("v1", "pods", f"job-name={job.name}")[-1:]:
            path = f"{self._api.path('v1', 'pods', pod['metadata']['name'])}/log"
            if (reply := self._api.ask("GET", path, container=pod["spec"]["containers"][0]["name"])).ok:
                return reply.text or None
        return None

    def _get(self, name: str) -> Table | None:
        reply = self._api.ask("GET", self._api.path(RAY, "rayjobs", name))
        if not reply.ok and reply.status != 404:
            raise self._api.refusal("read a RayJob", reply)
        return reply.body if reply.ok else None

    def _delete(self, job: JobStatus, dry_run: bool = False) -> None:
        """Only this very job: another may have taken its name since."""
        options = {"preconditions": {"uid": job.uid}, "propagationPolicy": "Background", "dryRun": ["All"] * dry_run}
        reply = self._api.ask("DELETE", self._api.path(RAY, "rayjobs", job.name), options)
        if not reply.ok and reply.status not in (404, 409):
            raise self._api.refusal("delete a RayJob", reply)

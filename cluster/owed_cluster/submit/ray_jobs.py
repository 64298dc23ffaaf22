"""The Ray Jobs backend: a job on a standing Ray cluster.

It calls the Jobs API over plain HTTP, because Ray's own client would need all of ray[default] on this machine. It
uses `requests`, which Ray depends on, and not the models' HTTP client: that one is asynchronous, follows no redirect,
and ignores `REQUESTS_CA_BUNDLE` and `.netrc`, on which a dashboard behind a proxy may rely.
"""

import logging
import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from owed_cluster.submit import common, ray_common
from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.driver import STOP_SECONDS
from owed_loaders.errors import InputError
from owed_loaders.store import is_url
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.display import markers
from owed_runner.jobs import packages
from owed_runner.jobs.backend import BackendSettings, JobInfo, JobSpec, JobState, JobStatus, Manifest, RenderedJob
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.sweep.file import Sweep

_STATES: dict[str, JobState] = {
    "PENDING": "starting",
    "RUNNING": "running",
    "SUCCEEDED": "succeeded",
    "FAILED": "failed",
    "STOPPED": "cancelled",
}
_TIMEOUT = (10.0, 120.0)
_CHECK_SECONDS, _INSTALL_SECONDS = 60.0, 240.0
"""How long the job that checks the packages may take, and how much longer if Ray first installs requirements."""
_REFUSED, _NO_SUCH_PROGRAM = 2, 127
log = logging.getLogger("owed")


class RayJobsBackend:
    """The `JobBackend` for `--ray URL`. Of `[kubernetes]`, it uses `requirements`, `retries` and plain `env` values.

    Ray keeps the names of jobs that have ended, so a run's jobs are numbered: NAME-1, NAME-2, and so on.
    """

    def __init__(self, cluster: ClusterRef, sweep: Sweep | None = None) -> None:
        self._url = _checked_url(cluster.ray or "")
        self._section = ray_common.kubernetes_section(sweep)
        self.cluster = ClusterRef(ray=self._url)

    def settings(self, resolved: ResolvedSweep) -> BackendSettings:
        return ray_common.backend_settings(self._section, resolved)

    def render(self, spec: JobSpec) -> RenderedJob:
        return self._render(spec, number=1)

    def validate(self, spec: JobSpec) -> RenderedJob:
        """Give the job the run's next number. If two submissions pick the same number, Ray refuses the second."""
        return self._render(spec, number=max(self._jobs_by_number(spec.run), default=0) + 1)

    def check_packages(self, spec: JobSpec) -> list[str]:
        """Check the packages by running a short job in the real job's runtime environment.

        That job is not deleted afterwards, since Ray lists a job as failed if it is deleted just after its end.
        """
        name, listed = f"{common.job_name(spec.run)}-check-{os.urandom(4).hex()}", packages.as_text(spec.packages, ", ")
        request = {
            "submission_id": name,
            "entrypoint": _check_entry_point(spec),
            "runtime_env": self.render(spec).manifest["runtime_env"],
        }
        log.info("Checking that %s has %s…", self._url, listed)
        self._checked_body(self._request("POST", "", request), dict)
        job = self._wait_for(name, _CHECK_SECONDS + (_INSTALL_SECONDS if spec.requirements else 0))
        printed = (self.logs(job) if job else None) or ""
        if job and job.state == "succeeded":
            return _marked_lines(printed, markers.WARNING)
        if job and (problem := _fatal_problem(job, printed)):
            raise InputError(f"the sweep was not submitted to {self._url}: {problem}")
        why = (job.why or job.state).rstrip(".") if job else "it gave no answer in time"
        return [f"{self._url} was not checked for {listed} ({why}). The job checks that before it buys anything."]

    def submit(self, job: RenderedJob) -> JobInfo | None:
        reply, name = self._request("POST", "", job.manifest), str(job.manifest["submission_id"])
        if not reply.ok and "already exists" in reply.text:
            return None
        self._checked_body(reply, dict)
        return self.state(name)

    def state(self, name: str) -> JobInfo | None:
        reply = self._request("GET", quote(name))
        return None if reply.status_code == 404 else self._describe(self._checked_body(reply, dict))

    def find(self, run: str) -> JobInfo | None:
        jobs = self._jobs_by_number(run)
        return self._describe(jobs[max(jobs)]) if jobs else None

    def list_jobs(self) -> list[JobInfo]:
        jobs = sorted(self._checked_body(self._request("GET", ""), list), key=lambda job: job.get("start_time") or 0)
        return [self._describe(job) for job in jobs if "owed/run" in (job.get("metadata") or {})]

    def logs(self, job: JobStatus) -> str | None:
        reply = self._request("GET", f"{quote(job.name)}/logs")
        return str(self._checked_body(reply, dict).get("logs", "")) if reply.ok else None

    def cancel(self, job: JobStatus) -> None:
        deadline = time.monotonic() + 4 * STOP_SECONDS
        while (info := self.state(job.name)) and info.status.is_active:
            if time.monotonic() > deadline:
                raise InputError(f"the job {job.name} at {self._url} has not stopped yet. Try again.")
            # The request is repeated, since a job that has not started yet can miss it.
            self._checked_body(self._request("POST", f"{quote(job.name)}/stop"), dict)
            time.sleep(0.5)

    def _wait_for(self, name: str, seconds: float) -> JobStatus | None:
        """A job's status once it has ended. If the time is up first, it is told to stop, and the result is None."""
        deadline = time.monotonic() + seconds
        while (info := self.state(name)) and info.status.is_active:
            if time.monotonic() > deadline:
                self._request("POST", f"{quote(name)}/stop")
                return None
            time.sleep(0.25)
        return info.status if info else None

    def _render(self, spec: JobSpec, number: int) -> RenderedJob:
        variables = {
            "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS),
            **ray_common.store_variables(spec, self._section),
            **{name: value for name, value in self._section.env.items() if isinstance(value, str)},
        }
        request: JsonObject = {
            "submission_id": f"{common.job_name(spec.run)}-{number}",
            "entrypoint": common.entry_point(spec),
            "runtime_env": {"env_vars": variables} | ({"pip": list(spec.requirements)} if spec.requirements else {}),
            "metadata": common.job_metadata(spec),
        }
        warnings = []
        if not common.is_loopback(self._url):
            warnings = ray_common.loopback_warnings(spec, variables)
            if not is_url(spec.run):
                warnings.append(f"the store {spec.run} is a folder, so the cluster's head must have it at that path.")
        return RenderedJob(request, warnings=warnings)

    def _jobs_by_number(self, run: str) -> dict[int, JsonObject]:
        jobs = self._checked_body(self._request("GET", ""), list)
        names = ((str(job.get("submission_id")).rpartition("-"), job) for job in jobs)
        return {int(end): job for (stem, _, end), job in names if stem == common.job_name(run) and end.isdecimal()}

    def _describe(self, job: JsonObject) -> JobInfo:
        state, metadata, name = _STATES.get(job["status"], "unknown"), job.get("metadata") or {}, job["submission_id"]
        why, code = ray_common.parse_failure(job.get("message") or "") if state == "failed" else (None, None)
        if state == "starting":
            why = job.get("message")
        if state == "succeeded":
            code = 0
        uid = f"{name}@{job.get('start_time')}"
        status = JobStatus(name, self._url, state, why, code, metadata.get("owed/bundle"), uid)
        submitted = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime((job.get("start_time") or 0) / 1000))
        return common.job_info(status, metadata, submitted)

    def _request(self, method: str, path: str, body: Manifest | None = None) -> requests.Response:
        token = _auth_token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            reply = requests.request(
                method, f"{self._url}/api/jobs/{path}", json=body, headers=headers, timeout=_TIMEOUT
            )
        except requests.RequestException as error:
            cause = " ".join(str(error).rpartition("Caused by ")[2].split())[:200]
            raise InputError(
                f"the Ray Jobs server at {self._url} can't be reached ({cause}). Give its dashboard's URL."
            ) from None
        if reply.status_code in (401, 403):
            problem = "rejects your token" if token else "wants a token"
            raise InputError(f"the Ray Jobs server at {self._url} {problem}. Put the cluster's in RAY_AUTH_TOKEN.")
        return reply

    def _checked_body(self, reply: requests.Response, kind: type) -> Any:
        """The reply's JSON. It is an error unless the request succeeded and the JSON is of the type `kind`."""
        try:
            if reply.ok and isinstance(body := reply.json(), kind):
                return body
        except ValueError:
            pass
        last_line = (reply.text.strip().splitlines() or [""])[-1][:300]
        raise InputError(
            f"{self._url} answers {reply.status_code} ({last_line}). "
            "Check that it is a Ray dashboard, usually on port 8265."
        )


def _check_entry_point(spec: JobSpec) -> str:
    """The shell command that makes only the real job's first checks: the release of owed, and the packages."""
    return f"owed check-job {common.quote_word(str(spec.options.job))}"


def _fatal_problem(check: JobStatus, printed: str) -> str | None:
    """Why the package check failed, if the real job is sure to fail for the same reason. Otherwise None."""
    if "No such command" in printed:
        return "its owed is too old to grade this sweep. Install the same build there as here."
    if check.exit_code in (_REFUSED, _NO_SUCH_PROGRAM):
        errors = _marked_lines(printed, markers.ERROR)
        return errors[-1] if errors else check.why
    if check.exit_code is None and "runtime_env" in (check.why or ""):
        return f"Ray can't set up its environment ({check.why}). Mend kubernetes.requirements."
    return None


def _marked_lines(printed: str, marker: str) -> list[str]:
    """The lines that start with the marker, without it."""
    return [line.removeprefix(marker) for line in printed.splitlines() if line.startswith(marker)]


def _checked_url(written: str) -> str:
    url = (written if "://" in written else f"http://{written}").rstrip("/")
    if "@" in url or "?" in url:
        raise InputError("--ray holds a login or a query, which would be stored. Put the token in RAY_AUTH_TOKEN.")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise InputError(f'--ray "{written}" must be the URL of a Ray dashboard, like http://head:8265.')


def _auth_token() -> str:
    """The cluster's token, from where Ray's own tools take it. It is empty if there is none."""
    token, token_path = os.environ.get("RAY_AUTH_TOKEN", "").strip(), os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(token_path or os.path.expanduser("~/.ray/auth_token"))
    if not token and (token_path or os.path.exists(path)):
        try:
            token = path.read_text(errors="replace").strip()
        except OSError as error:
            raise InputError(f"Ray's token in {path} can't be read ({error.strerror}). Set RAY_AUTH_TOKEN.") from None
    if not (token.isascii() and token.isprintable()):
        raise InputError("Ray's token has characters that a header can't hold. Set RAY_AUTH_TOKEN again.")
    return token

"""A job on a standing Ray cluster, through its Jobs API. Ray's own client would need all of ray[default] here."""

import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from owed_cluster.submit import entry
from owed_cluster.submit.driver import STOP_SECONDS
from owed_cluster.submit.patching import Table
from owed_loaders.errors import InputError
from owed_loaders.store import is_url
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.jobs.backend import Draft, Found, JobSpec, JobState, JobStatus, Manifest

_STATES: dict[str, JobState] = {
    "PENDING": "starting",
    "RUNNING": "running",
    "SUCCEEDED": "succeeded",
    "FAILED": "failed",
    "STOPPED": "cancelled",
}
_TIMEOUT = (10.0, 120.0)


class RayJobs:
    def __init__(self, url: str) -> None:
        self._url = _checked_url(url)
        self.place = ClusterRef(ray=self._url)

    def draft(self, order: JobSpec) -> Draft:
        return self._draft(order, 1)

    def checked(self, order: JobSpec) -> Draft:
        """Ray keeps ended jobs and their names. Two submissions at once pick one number, and Ray refuses the second."""
        return self._draft(order, max(self._jobs_of(order.run), default=0) + 1)

    def find(self, run: str) -> Found | None:
        jobs = self._jobs_of(run)
        return self._described(jobs[max(jobs)]) if jobs else None

    def look(self, name: str) -> Found | None:
        reply = self._ask("GET", quote(name))
        return None if reply.status_code == 404 else self._described(self._body(reply, dict))

    def create(self, draft: Draft) -> Found | None:
        reply, name = self._ask("POST", "", draft.manifest), str(draft.manifest["submission_id"])
        if not reply.ok and "already exists" in reply.text:
            return None
        self._body(reply, dict)
        return self.look(name)

    def cancel(self, job: JobStatus) -> None:
        deadline = time.monotonic() + 4 * STOP_SECONDS
        while (found := self.look(job.name)) and found.status.is_active:
            if time.monotonic() > deadline:
                raise InputError(f"the job {job.name} at {self._url} has not stopped yet. Try again.")
            # Each time, since a job that has not started yet can miss the request.
            self._body(self._ask("POST", f"{quote(job.name)}/stop"), dict)
            time.sleep(0.5)

    def output(self, job: JobStatus) -> str | None:
        reply = self._ask("GET", f"{quote(job.name)}/logs")
        return str(self._body(reply, dict).get("logs", "")) if reply.ok else None

    def _draft(self, order: JobSpec, number: int) -> Draft:
        given = {name: value for name, value in order.section.env.items() if isinstance(value, str)}
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS), **entry.store_settings(order), **given}
        request: Table = {
            "submission_id": f"{entry.job_name(order.run)}-{number}",
            "entrypoint": entry.entry_point(order),
            "runtime_env": {"env_vars": variables} | ({"pip": list(order.requirements)} if order.requirements else {}),
            "metadata": entry.marks(order),
        }
        warnings = []
        if not entry.is_loopback(self._url):
            warnings = entry.loopback_warnings(order, variables)
            if not is_url(order.run):
                warnings.append(f"the store {order.run} is a folder, so the cluster's head must have it at that path.")
        return Draft(request, warnings=warnings)

    def _jobs_of(self, run: str) -> dict[int, Table]:
        names = ((str(job.get("submission_id")).rpartition("-"), job) for job in self._body(self._ask("GET", ""), list))
        return {int(end): job for (stem, _, end), job in names if stem == entry.job_name(run) and end.isdecimal()}

    def _described(self, job: Table) -> Found:
        state, marks, name = _STATES.get(job["status"], "unknown"), job.get("metadata") or {}, job["submission_id"]
        why, code = entry.failure(job.get("message") or "") if state == "failed" else (None, None)
        if state == "starting":
            why = job.get("message")
        code, uid = 0 if state == "succeeded" else code, f"{name}@{job.get('start_time')}"
        return entry.marked(JobStatus(name, self._url, state, why, code, marks.get("owed/bundle"), uid), marks)

    def _ask(self, method: str, path: str, body: Manifest | None = None) -> requests.Response:
        token = _token()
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

    def _body(self, reply: requests.Response, kind: type) -> Any:
        try:
            if reply.ok and isinstance(body := reply.json(), kind):
                return body
        except ValueError:
            pass
        said = (reply.text.strip().splitlines() or [""])[-1][:300]
        raise InputError(
            f"{self._url} answers {reply.status_code} ({said}). Check that it is a Ray dashboard, usually on port 8265."
        )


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


def _token() -> str:
    """From where Ray's own tools take it."""
    token, named = os.environ.get("RAY_AUTH_TOKEN", "").strip(), os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or os.path.expanduser("~/.ray/auth_token"))
    if not token and (named or os.path.exists(path)):
        try:
            token = path.read_text(errors="replace").strip()
        except OSError as error:
            raise InputError(f"Ray's token in {path} can't be read ({error.strerror}). Set RAY_AUTH_TOKEN.") from None
    if not (token.isascii() and token.isprintable()):
        raise InputError("Ray's token has characters that a header can't hold. Set RAY_AUTH_TOKEN again.")
    return token

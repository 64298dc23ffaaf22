"""`owed jobs`: the jobs that a cluster has, whoever submitted them. It reads no store."""

from dataclasses import dataclass

from owed_loaders.errors import count
from owed_runner.display.document import Table, as_text, one_line
from owed_runner.jobs.backend import JobBackend, JobInfo, JobState


@dataclass(frozen=True)
class ListedJob:
    """One job. Its `run` is what `owed status`, `logs` and `cancel` take."""

    name: str
    run: str | None
    owner: str | None
    """None for a job of a release that recorded no owner."""
    submitted: str | None
    state: JobState
    why: str | None
    exit_code: int | None


@dataclass(frozen=True)
class JobList:
    """The result of `owed jobs`."""

    where: str
    jobs: list[ListedJob]
    """Oldest first."""
    pruned: list[str]
    """The names of the finished jobs that `--prune` deleted."""

    def __str__(self) -> str:
        rows = [["job", "owner", "submitted (UTC)", "state", "run"]]
        for job in self.jobs:
            submitted = (job.submitted or "-")[:16].replace("T", " ")
            rows.append([job.name, job.owner or "-", submitted, job.state, job.run or "-"])
        reasons = [one_line(f"{job.name}: {job.why.rstrip('.')}.") for job in self.jobs if job.why]
        deleted = f" Deleted {count(len(self.pruned), 'finished job')}." if self.pruned else ""
        closing = "\n".join([*reasons, f"{count(len(self.jobs), 'job')} in {self.where}.{deleted}"])
        return as_text([Table(rows), closing] if self.jobs else [closing])


def list_jobs(backend: JobBackend, owner: str | None, prune: bool) -> JobList:
    """List the cluster's jobs, or one owner's. With `prune`, first delete those of them that have expired."""
    found = [info for info in backend.list_jobs() if owner in (None, info.owner)]
    expired = [info for info in found if prune and info.expired]
    for info in expired:
        backend.cancel(info.status)
    kept = [_listed(info) for info in found if info not in expired]
    return JobList(str(backend.cluster), kept, [info.status.name for info in expired])


def _listed(info: JobInfo) -> ListedJob:
    job = info.status
    return ListedJob(job.name, info.run, info.owner, info.submitted, job.state, job.why, job.exit_code)

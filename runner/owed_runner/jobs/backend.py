"""Where a job is handed in. owed_cluster does it for Kubernetes, and for a Ray Jobs server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

from owed_loaders.rows import Json
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.planning.options import Options
from owed_runner.sweep.kubernetes import KubernetesSection

JobState: TypeAlias = Literal[
    "queued", "starting", "running", "preempted", "succeeded", "failed", "cancelled", "gone", "unknown"
]
Manifest: TypeAlias = dict[str, Json]


@dataclass(frozen=True)
class JobStatus:
    name: str
    where: str
    state: JobState
    """`gone` if its cluster no longer has it, and `unknown` if that can't be asked."""
    why: str | None = None
    exit_code: int | None = None
    """The run's, once the job has ended."""
    bundle: str | None = None
    uid: str = ""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "starting", "running", "preempted")

    def __str__(self) -> str:
        why = f": {self.why.rstrip('.')}" if self.why else ""
        return f"Job {self.name} in {self.where}: {self.state}{why}."


@dataclass(frozen=True)
class Found:
    """A job as its queue has it."""

    status: JobStatus
    settings: str | None = None
    after: int = 0


@dataclass(frozen=True)
class Workers:
    replicas: int
    gpus: int
    """For each of them."""


@dataclass(frozen=True)
class JobSpec:
    """What a job is to do, and what it needs for that."""

    label: str
    run: str
    """A URL or an absolute path."""
    bundle: str
    options: Options
    settings: str
    """A digest of the flags and of `[kubernetes]`, which the bundle doesn't cover."""
    section: KubernetesSection
    launch: Sequence[EngineLaunch]
    requirements: Sequence[str]
    variables: Mapping[str, str]
    """The environment variables that it reads, each with the key of the sweep that names it."""
    endpoints: Mapping[str, str]
    """The URLs that it calls, by the key of the sweep that gives each."""
    weights: Sequence[str]
    """The local folders and files that its engines load."""


@dataclass(frozen=True)
class Draft:
    manifest: Manifest
    workers: list[Workers] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class JobBackend(Protocol):
    """Making one contacts nothing. A failure is an InputError."""

    @property
    def place(self) -> ClusterRef: ...

    def draft(self, order: JobSpec) -> Draft:
        """The job, made without contacting the cluster."""

    def checked(self, order: JobSpec) -> Draft:
        """The job, once the cluster is known to accept it and to have all that it names. Nothing is created."""

    def find(self, run: str) -> Found | None:
        """The latest job that was submitted for this run."""

    def look(self, name: str) -> Found | None: ...

    def create(self, draft: Draft) -> Found | None:
        """None if another submission of this run came first."""

    def cancel(self, job: JobStatus) -> None:
        """Returns when the job has ended."""

    def output(self, job: JobStatus) -> str | None:
        """What the job has printed, if the cluster keeps that."""


OpenBackend: TypeAlias = Callable[[ClusterRef], JobBackend]

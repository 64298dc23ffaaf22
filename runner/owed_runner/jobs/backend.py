"""`JobBackend`, the interface to a cluster's scheduler, and the values that pass through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

from owed_loaders.rows import Json
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.options import Options
from owed_runner.sweep.file import Sweep

JobState: TypeAlias = Literal[
    "queued", "starting", "running", "preempted", "succeeded", "failed", "cancelled", "gone", "unknown"
]
Manifest: TypeAlias = dict[str, Json]
"""A job in the form that its scheduler takes. `owed submit --print` shows its `script`, or else all of it as YAML."""


@dataclass(frozen=True)
class JobStatus:
    """What a job is doing, and why."""

    name: str
    where: str
    """The job's cluster, in words for the user."""
    state: JobState
    """`gone` if its cluster no longer has it, and `unknown` if the cluster can't be asked."""
    why: str | None = None
    exit_code: int | None = None
    """The exit code of the job's `owed run`, once the job has ended."""
    bundle: str | None = None
    """The digest of the bundle that the job runs."""
    uid: str = ""
    """Tells apart the jobs of one run, which may all have the same name."""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "starting", "running", "preempted")

    def __str__(self) -> str:
        why = f": {self.why.rstrip('.')}" if self.why else ""
        return f"Job {self.name} in {self.where}: {self.state}{why}."


@dataclass(frozen=True)
class JobInfo:
    """What a cluster reports of a job: its status, and the metadata that it was submitted with."""

    status: JobStatus
    settings_digest: str | None = None
    after_attempt: int = 0
    """The number of the run's latest attempt when the job was submitted."""
    run: str | None = None
    owner: str | None = None
    """Who submitted it."""
    submitted: str | None = None
    """When it was submitted, in UTC, like "2026-01-31T09:30:00Z"."""
    stuck: bool = False
    """Whether the job is kept from starting by something other than waiting its turn.

    `--replace` replaces a stuck job even with an identical one. `--wait` gives up on a job that is both stuck and
    queued, since no time limit would end it.
    """
    expired: bool = False
    """Whether the job has ended and its retention time has passed. `cancel` then removes it from the cluster."""
    last_lines: str = ""
    """The end of a failed job's output, on a cluster that doesn't keep the whole output."""


@dataclass(frozen=True)
class BackendSettings:
    """What a backend's table in the sweep contributes to a `JobSpec`."""

    retries: int
    """How many more attempts the job makes while work is still owed."""
    requirements: list[str]
    """The packages that are installed for the job, as pip takes them."""
    requirements_key: str
    """The sweep key that lists them, for messages."""
    digest_input: object
    """All of the table's values. Their `repr` goes into `JobSpec.settings_digest`, so it must be stable."""
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class JobSpec:
    """What a job is to do and what it needs, in terms that any scheduler can use."""

    label: str
    """How messages name the sweep."""
    run: str
    """The run's URL or absolute path."""
    bundle: str
    """The digest of the bundle to run."""
    options: Options
    settings_digest: str
    """Covers what the bundle doesn't: the flags and the backend's settings."""
    engines: Sequence[EngineLaunch]
    """The engines that the plan launches."""
    requirements: Sequence[str]
    packages: Mapping[str, str]
    """The exact versions that the sweep's graders need. The job's terms say which of them are required."""
    variables: Mapping[str, str]
    """The environment variables that the job reads, each with the sweep key that names it."""
    endpoints: Mapping[str, str]
    """The URLs that the job calls, by the sweep key that gives each."""
    weights: Sequence[str]
    """The local folders and files that its engines load."""
    gpu_types: Mapping[str, str] = field(default_factory=dict)
    """Each engine's `gpu_type`, by model name. An engine that names no type is left out."""


@dataclass(frozen=True)
class Workers:
    """A group of GPU workers of one size."""

    replicas: int
    gpus: int
    """The number of GPUs that each worker has."""


@dataclass(frozen=True)
class RenderedJob:
    """A job that is ready to submit, with what the user should be told about it."""

    manifest: Manifest
    workers: list[Workers] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class JobBackend(Protocol):
    """One cluster's scheduler. Opening a backend contacts nothing, and every failure is an `InputError`.

    `settings`, `render` and `validate` use the backend's table in the sweep, so they need a backend that was opened
    with the sweep.
    """

    @property
    def cluster(self) -> ClusterRef:
        """The reference that job.json keeps, from which this backend can be opened again without the sweep.

        A new backend sets its `scheduler` and `server`. One with no `scheduler` is taken for Kubernetes.
        """

    def settings(self, resolved: ResolvedSweep) -> BackendSettings:
        """Check the backend's table against the rest of the sweep, and return what a `JobSpec` takes from it."""

    def render(self, spec: JobSpec) -> RenderedJob:
        """Build the job without contacting the cluster."""

    def validate(self, spec: JobSpec) -> RenderedJob:
        """Build the job, and check that the cluster accepts it and has all that it refers to. This creates nothing."""

    def check_packages(self, spec: JobSpec) -> list[str]:
        """Refuse a job whose environment lacks `spec.packages`. Return warnings about what could not be checked.

        This is the last check before a job is created, and may run something small on the cluster.
        """

    def submit(self, job: RenderedJob) -> JobInfo | None:
        """Create a job that `validate` returned. The result is None if another submission of the run came first."""

    def state(self, name: str) -> JobInfo | None:
        """The job with this name, or None if the cluster has none."""

    def find(self, run: str) -> JobInfo | None:
        """The latest job that was submitted for this run, or None if the cluster has none."""

    def list_jobs(self) -> list[JobInfo]:
        """Every job of owed's that the cluster still has, whoever submitted it, oldest first."""

    def logs(self, job: JobStatus) -> str | None:
        """What the job has printed, or None if the cluster keeps no output. The run's log is then shown instead."""

    def cancel(self, job: JobStatus) -> None:
        """Stop the job, and wait until it has ended."""


class OpenBackend(Protocol):
    """Chooses the backend for a cluster and opens it.

    For a job that exists, `cluster` comes from job.json. For a new submission it holds only what the flags say, and
    `sweep` gives the rest, along with the backend's settings.
    """

    def __call__(self, cluster: ClusterRef, sweep: Sweep | None = None, /) -> JobBackend: ...

"""job.json: the last job that was submitted for a run, so that anyone who has the run can find it."""

import logging

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.store import Store
from owed_runner.sweep.schema import Scheduler

FORMAT = 2
"""The newest format that this release reads."""
_NAME = "job.json"
log = logging.getLogger("owed")


class ClusterRef(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a job runs: a Ray Jobs server, a Slurm cluster, or a namespace of Kubernetes. It holds no credential."""

    ray: str | None = None
    namespace: str | None = None
    context: str | None = None
    server: str | None = None
    """The URL of Kubernetes's API. For any other scheduler, the cluster's name, which messages show."""
    scheduler: Scheduler | None = None
    """The backend's name, from the flags or from the backend. job.json has none for Kubernetes or Ray Jobs."""
    folder: str | None = None
    """A folder that the backend needs to find the job again. Slurm's keeps the job's output there."""

    @property
    def format(self) -> int:
        """The format that job.json needs for this cluster. A reader of format 1 knows only Kubernetes and Ray Jobs."""
        return 1 if self.scheduler in (None, "kubernetes") else 2

    def __str__(self) -> str:
        if self.scheduler and self.scheduler != "kubernetes":
            return f"the {self.scheduler.capitalize()} cluster {self.server}"
        return self.ray or f"the namespace {self.namespace}"


class JobFile(msgspec.Struct, frozen=True):
    """The contents of job.json. The field names are part of the stored format."""

    format: int
    place: ClusterRef
    name: str
    uid: str
    """Tells a run's jobs apart, since they may all have the same name."""
    bundle: str
    after: int
    """The number of the run's latest attempt when the job was submitted."""
    submitted: str
    cancelled: bool = False


class _AnyFormat(msgspec.Struct):
    """The one field that every format has. It is read first, so that a newer file is not taken for a damaged one."""

    format: int


def read(store: Store) -> JobFile | None:
    """Return the run's last job, or None if it has none or the file is damaged."""
    if (data := store.get(_NAME)) is None:
        return None
    where = f"{store.location}/{_NAME}"
    try:
        if (found := msgspec.json.decode(data, type=_AnyFormat).format) > FORMAT:
            raise InputError(f"{where} says format {found}, and this owed reads up to format {FORMAT}. Upgrade owed.")
        return msgspec.json.decode(data, type=JobFile)
    except (msgspec.DecodeError, UnicodeError) as error:
        log.warning("%s is damaged (%s). No answer is lost, and `owed submit` writes it again.", where, error)
        return None


def write(store: Store, job: JobFile) -> None:
    store.put(_NAME, msgspec.json.format(msgspec.json.encode(job)) + b"\n")

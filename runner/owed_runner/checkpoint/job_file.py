"""job.json: the last job that was submitted for a run, so that anyone who has the run can find it."""

import logging

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.store import Store

FORMAT = 1
_NAME = "job.json"
log = logging.getLogger("owed")


class ClusterRef(msgspec.Struct, frozen=True, omit_defaults=True):
    """A Ray Jobs server, or else a namespace of a Kubernetes cluster. It holds no credential."""

    ray: str | None = None
    namespace: str | None = None
    context: str | None = None
    server: str | None = None

    def __str__(self) -> str:
        return self.ray or f"the namespace {self.namespace}"


class JobFile(msgspec.Struct, frozen=True):
    format: int
    place: ClusterRef
    name: str
    uid: str
    """A run's jobs may all have one name, and this tells them apart."""
    bundle: str
    after: int
    """The run's latest attempt at submission."""
    submitted: str
    cancelled: bool = False


class _AnyFormat(msgspec.Struct):
    format: int


def read(store: Store) -> JobFile | None:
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

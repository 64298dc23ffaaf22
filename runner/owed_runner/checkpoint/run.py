"""A run, opened: its store and all that has been read from it."""

import contextlib
import os

import msgspec

from owed_loaders.errors import InputError, StoreError
from owed_loaders.store import Store, is_url, open_store
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.task_lists import TaskLists

FORMAT = 1
SWEEP, VALIDATION, TUNING = "sweep", "validation", "tuning"
_NAME = "run.json"


class _RunFile(msgspec.Struct, omit_defaults=True):
    format: int
    kind: str = SWEEP


def is_run(store: Store) -> bool:
    return kind_of(store) is not None


def kind_of(store: Store) -> str | None:
    """None if no run is here. One in a format that this release doesn't know is refused."""
    data = store.get(_NAME)
    if data is None:
        return None
    where = f"{store.location}/{_NAME}"
    try:
        found = msgspec.json.decode(data, type=_RunFile)
    except (msgspec.DecodeError, UnicodeError):
        store.sizes("attempts")  # A web server has a page for any name, and only a listing shows that it is no store.
        raise InputError(
            f'{where} is damaged, or is not owed\'s. If this is a run of format {FORMAT}, write {{"format": {FORMAT}}} '
            "in it. If not, choose another folder with -o."
        ) from None
    if found.format > FORMAT:
        raise InputError(
            f"{where} says format {found.format}, and this owed reads up to format {FORMAT}. Upgrade owed."
        )
    return found.kind


def mark_as_run(store: Store, kind: str) -> None:
    if not is_run(store):
        store.put(_NAME, msgspec.json.encode(_RunFile(FORMAT, kind)) + b"\n")


class Run:
    """Opening one writes nothing, and it need not exist yet."""

    def __init__(self, store: Store, kind: str = SWEEP) -> None:
        self.store, self.kind = store, kind
        found = kind_of(store)
        self.exists = found is not None
        if found == VALIDATION != kind:
            raise InputError(
                f"{store.location} is a validation. Go on with it by `owed validate --resume`, or name a run."
            )
        if found == TUNING != kind:
            raise InputError(
                f"{store.location} is a tuning. `owed report`, `status`, `logs` and `checkout` read it, `owed tune "
                "--resume` goes on with it, and its rounds/ and candidates/ hold its texts. Or name a sweep's run."
            )
        if found not in (None, kind):
            raise InputError(f"{store.location} is the run of a {found}, and not of a {kind}. Name another folder.")
        self.attempts = Attempts(store)
        self.checkpoint = Checkpoint(store)
        self.task_lists = TaskLists(store)
        self.refresh()

    @property
    def location(self) -> str:
        return self.store.location

    def refresh(self) -> bool:
        """Read what is new, and say whether anything was."""
        new_attempts = self.attempts.refresh()
        return self.checkpoint.refresh() or new_attempts


_OWN = {"attempts", "blobs", "bundles", "candidates", "damaged", "logs", "rounds", "segments", "tasks"}


def check_not_nested(location: str) -> None:
    """Anywhere else beneath a run is sound, as runs/eval is after `-o .`. So most locations cost no request."""
    parts = (location if is_url(location) else os.path.realpath(location)).split("/")
    for depth, part in enumerate(parts):
        if part in _OWN and _holds_a_run(outer := "/".join(parts[:depth]) or "/"):
            raise InputError(
                f"{location} is inside the run {outer}, which keeps its own files in {part}/. Choose another folder."
            )


def _holds_a_run(location: str) -> bool:
    with contextlib.suppress(InputError, StoreError):  # The credentials need not reach above the run.
        return is_run(open_store(location))
    return False

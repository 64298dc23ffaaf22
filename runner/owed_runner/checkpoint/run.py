"""A run, opened: its store and all that has been read from it."""

from owed_loaders.errors import InputError
from owed_loaders.store import Store
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.run_file import SWEEP, TUNING, VALIDATION, kind_of
from owed_runner.checkpoint.task_lists import TaskLists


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

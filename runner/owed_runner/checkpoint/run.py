"""A run, opened: its store and all that has been read from it."""

from owed_loaders.store import Store
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.run_file import is_run
from owed_runner.checkpoint.task_lists import TaskLists


class Run:
    """Opening one writes nothing, and it need not exist yet."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.exists = is_run(store)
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

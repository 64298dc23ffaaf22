"""What a command hands to `run_attempt`: a source of plans and a reporter."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Generic, Protocol, TypeVar

from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.run import Run
from owed_runner.lifecycle.errors import Interrupted
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.planning.plan import Work
from owed_runner.running.progress import AttemptTotals


class _Completable(Protocol):
    @property
    def complete(self) -> bool: ...


Result = TypeVar("Result", bound=_Completable)


class PlanSource(ABC):
    """Says what an attempt owes. A sweep has one plan, and a tuning has one for each step of its loop."""

    resolved: ResolvedSweep
    run: Run
    options: Options

    @abstractmethod
    def prepare(self) -> None:
        """Plan as far as possible, and raise if the attempt can't run. Nothing is written yet, not even a lease."""

    @abstractmethod
    def first_plan(self, run_changed: bool) -> Work:
        """The first work, asked for under the lease. `run_changed` says that another attempt wrote since `prepare`."""

    def next_plan(self) -> Work | None:
        """The work that is owed once the last plan's results are committed. None ends the attempt."""
        return None

    @property
    def standby_models(self) -> Collection[str]:
        """The models that a later plan may call. Their engines keep running in between."""
        return ()

    @property
    def document(self) -> Plan | None:
        """The first plan as a user reads it, if the source has one to log and show."""
        return None

    @abstractmethod
    def record(self, entry: AttemptEntry) -> AttemptEntry:
        """Store whatever must precede the attempt's entry, and return the entry with its cells filled in."""


class Reporter(ABC, Generic[Result]):
    """Writes a command's own files in the run, such as summary.json, and gives the command's result."""

    own_files: Sequence[str] = ()
    """The files that only this command writes. A folder that holds one of them and is not a run is refused."""

    def final_result(self) -> Result | None:
        """The stored result, if the run is over for good and needs no further attempt."""
        return None

    @abstractmethod
    def before_plan(self, entry: AttemptEntry) -> None:
        """Called before each plan's work. Earlier reports must not look current if this attempt is then killed."""

    def save_progress(self, entry: AttemptEntry) -> None:
        """Called several times a second while the work runs in another thread."""
        return

    def why_unfinished(self, stop_reason: str | None, totals: AttemptTotals) -> str | None:
        """The reason to store in the attempt's entry, if the attempt or some of its models stopped early."""
        stopped_models = [f"{name} stopped: {why}" for name, why in totals.stopped.items()]
        return "\n".join(filter(None, [stop_reason, *stopped_models])) or None

    @abstractmethod
    def sum_up(self, entry: AttemptEntry, owns_run: bool) -> Result:
        """The result of the attempt that has ended. If `owns_run` is false, the lease is lost: write nothing."""

    def interruption(self, signal: int, result: Result | None) -> Interrupted:
        """What the command raises after Ctrl-C or SIGTERM. `result` is None if the attempt had not begun."""
        return Interrupted(signal, None)

"""`owed status` of a tuning, from its last report. Each cell is a candidate on a split."""

from collections.abc import Iterator

from owed_loaders.store import Store
from owed_runner.checkpoint import lease
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.results.spending import spending_of
from owed_runner.results.summary import AttemptSummary
from owed_runner.tuning.report import Tuning
from owed_runner.workflows.status import CellStatus, RunStatus, State
from owed_runner.workflows.tuning.folder import TuningFolder


def status_of_tuning(store: Store) -> RunStatus:
    attempts, holder, tuning = Attempts(store), lease.live_holder(store), TuningFolder(store).report()
    attempts.refresh()
    entry = next(iter(attempts.entries), None)
    attempt = AttemptSummary()
    if entry:
        counts, used = (entry.inferred, entry.graded, entry.launched, entry.judged), spending_of(entry.usage.values())
        attempt = AttemptSummary(*counts, entry.number, stopped=entry.stopped, usage=used)
    complete, cells = bool(tuning and tuning.complete), list(_cells(tuning)) if tuning else []
    if holder:
        doing = {"tuning": tuning.reason.removesuffix(".")} if tuning and tuning.reason else {}
        return RunStatus(store.location, "running", complete, str(holder), attempt, doing, None, cells)
    state: State = "complete" if complete else "killed" if entry and not entry.ended else "stopped"
    return RunStatus(store.location, state, complete, None, attempt, {}, None, cells)


def _cells(tuning: Tuning) -> Iterator[CellStatus]:
    for each in tuning.candidates:
        test = tuning.scores.get("test") if each.name == tuning.winner else None
        for split, score in (("dev", each.dev), ("validation", each.validation), ("test", test)):
            if score:
                count = score.examples
                yield CellStatus(each.name, f"{tuning.benchmark}/{split}", count, count, count, score.passed)

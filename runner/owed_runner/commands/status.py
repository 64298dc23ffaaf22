"""`owed status`: how far a run has got, read from the store, so that the run may be in progress elsewhere."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from owed_loaders.store import Store
from owed_runner.checkpoint import job_file, lease
from owed_runner.checkpoint.attempt_entry import EngineStart
from owed_runner.checkpoint.attempts import AttemptEntry, Attempts
from owed_runner.jobs.backend import JobStatus, OpenBackend
from owed_runner.jobs.follow import job_status
from owed_runner.lifecycle.opening import Target, existing_run, latest_bundle, unpacked
from owed_runner.planning.plan import CellState, states_in
from owed_runner.results.attempt_summary import AttemptSummary, summarise_attempt
from owed_runner.results.samples import why_stopped
from owed_runner.results.spending import spending_of
from owed_runner.sweep.schema import DOLLARS
from owed_runner.tuning.folder import TuningFolder
from owed_runner.tuning.report import Tuning

State: TypeAlias = Literal["queued", "running", "complete", "stopped", "killed"]


@dataclass(frozen=True)
class CellStatus:
    """How far one cell has got, in trials."""

    model: str
    benchmark: str
    trials: int
    answered: int
    scored: int
    passed: int
    stopped_early: str | None = None


@dataclass(frozen=True)
class RunStatus:
    """What `owed status --json` prints."""

    run: str
    state: State
    """`queued` means that the run has a job which has not started, or which waits to start again."""
    complete: bool
    holder: str | None
    """Who holds the run's lease."""
    attempt: AttemptSummary
    models: dict[str, str]
    """While it runs: what models are waiting for."""
    seconds_left: float | None
    cells: list[CellStatus]
    job: JobStatus | None = None
    """The last job that was submitted for the run."""
    currency: str = DOLLARS
    starting: dict[str, EngineStart] = field(default_factory=dict)
    """While it runs: the engines that are starting, by model."""


def status_of(target: Target, open_backend: OpenBackend) -> RunStatus:
    """The status of a sweep's run. It runs no plug-in.

    It counts the trials of the bundle that is queued, or else of the latest attempt's, also when given a sweep file.
    """
    run = existing_run(target)
    submitted, entry = job_file.read(run.store), run.attempts.latest
    job = job_status(submitted, run.store, open_backend) if submitted else None
    holder = lease.live_holder(run.store)
    queued = submitted if job and job.is_active and holder is None else None
    with unpacked(run, queued.bundle if queued else latest_bundle(run)) as resolved:
        states = [each for each in states_in(run, resolved.cells) if not each.cell.is_retired]
    cells, currency = list(map(_cell_status, states)), resolved.sweep.section.currency
    complete = all(state.is_finished for state in states)
    attempt = summarise_attempt(entry, states)
    if holder is None:
        if killed := bool(entry and not entry.ended):
            attempt = dataclasses.replace(attempt, stopped="it was killed")
        unfinished: State = "queued" if queued else "killed" if killed else "stopped"
        return RunStatus(
            run.location,
            "complete" if complete else unfinished,
            complete,
            None,
            attempt,
            {},
            None,
            cells,
            job,
            currency,
        )
    attempt = dataclasses.replace(attempt, stopped=None)
    models, left, starting = (entry.states, _seconds_left(entry, attempt), entry.starting) if entry else ({}, None, {})
    return RunStatus(
        run.location, "running", complete, str(holder), attempt, models, left, cells, job, currency, starting
    )


def _cell_status(state: CellState) -> CellStatus:
    counts = (int(mask.sum()) for mask in (state.replied | state.failed_for_good, state.scored, state.passed))
    answered, scored, passed = counts
    names = state.cell.model_name, state.cell.benchmark.name
    return CellStatus(*names, len(state), answered, scored, passed, why_stopped(state))


def _seconds_left(entry: AttemptEntry, attempt: AttemptSummary) -> float | None:
    """An estimate from the attempt's average rate so far."""
    elapsed = (datetime.now(UTC) - datetime.fromisoformat(entry.started)).total_seconds()
    planned = sum(cell.to_grade for cell in entry.cells)
    return max(0.0, elapsed * (planned - attempt.graded) / attempt.graded) if attempt.graded else None


def status_of_tuning(store: Store) -> RunStatus:
    """The status of a tuning, from its last report. Each cell is a candidate on a split."""
    attempts, holder, tuning = Attempts(store), lease.live_holder(store), TuningFolder(store).report()
    attempts.refresh()
    entry = attempts.latest
    attempt = AttemptSummary()
    if entry:
        counts, used = (entry.inferred, entry.graded, entry.launched, entry.judged), spending_of(entry.usage.values())
        attempt = AttemptSummary(*counts, entry.number, stopped=entry.stopped, usage=used)
    complete, cells = bool(tuning and tuning.complete), list(_tuning_cells(tuning)) if tuning else []
    if holder:
        doing = {"tuning": tuning.reason.removesuffix(".")} if tuning and tuning.reason else {}
        return RunStatus(store.location, "running", complete, str(holder), attempt, doing, None, cells)
    state: State = "complete" if complete else "killed" if entry and not entry.ended else "stopped"
    return RunStatus(store.location, state, complete, None, attempt, {}, None, cells)


def _tuning_cells(tuning: Tuning) -> Iterator[CellStatus]:
    for each in tuning.candidates:
        test = tuning.scores.get("test") if each.name == tuning.winner else None
        for split, score in (("dev", each.dev), ("validation", each.validation), ("test", test)):
            if score:
                count = score.examples
                yield CellStatus(each.name, f"{tuning.benchmark}/{split}", count, count, count, score.passed)

"""The steps of an attempt: open, plan, take the lease, record the attempt, carry it out, and sum up."""

import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Generic, TypeAlias

from owed_loaders.errors import InputError, StoreError
from owed_runner.checkpoint import compaction
from owed_runner.checkpoint.guarded_store import LeaseLost
from owed_runner.checkpoint.lease import Lease
from owed_runner.checkpoint.run import Run
from owed_runner.lifecycle.errors import Unfinished
from owed_runner.lifecycle.recording import Recording, claim_folder
from owed_runner.lifecycle.run_log import RunLog
from owed_runner.lifecycle.seams import PlanSource, Reporter, Result
from owed_runner.planning.document import Plan
from owed_runner.planning.plan import Work
from owed_runner.running.progress import AttemptTotals, Progress
from owed_runner.running.stop import Stop

if TYPE_CHECKING:
    from owed_runner.running.executor import Executor

OpenExecutor: TypeAlias = Callable[[], AbstractContextManager["Executor"]]
"""Starts or joins Ray. It is called only if work is owed."""
Watch: TypeAlias = Callable[[Plan, Progress], AbstractContextManager[object]]
"""Shows an attempt for as long as it runs."""
_PREDECESSOR_SECONDS = 90.0
"""How long a job waits for the lease. It is longer than Kubernetes gives a pod to end."""
log = logging.getLogger("owed")


def run_attempt(
    opening: AbstractContextManager[tuple[PlanSource, Reporter[Result]]],
    open_executor: OpenExecutor,
    stop: Stop,
    watch: Watch | None = None,
) -> Result:
    """Make one attempt, and give its reporter's result.

    Entering `opening` reads the sweep, loads its tasks and opens its run. It is entered here so that the run's log
    gets what that warns of.
    """
    with RunLog() as logs, opening as (plans, reporter):
        logs.secrets = plans.resolved.sweep.secrets
        if (result := reporter.final_result()) is not None:
            return result
        plans.prepare()
        claim_folder(plans.run, reporter.own_files)
        with stop.on_signals(), leased(plans.run, stop, _PREDECESSOR_SECONDS if plans.options.job else 0) as lease:
            if lease.held:
                run_changed = plans.run.refresh()
                if (result := reporter.final_result()) is None:
                    attempt = _LeasedAttempt(plans, reporter, lease, logs, stop, watch)
                    result = attempt.run(plans.first_plan(run_changed), open_executor)
        # A caller knows by an incomplete result that the command has not finished, and this one's reports are unsaved.
        if lease.why_lost and not stop.signal and (result is None or result.complete):
            raise _without_lease(plans.run, "The run owes nothing now, and the same command reports on it.")
        if stop.signal or result is None:
            raise reporter.interruption(stop.signal or 0, result)
        return result


@contextlib.contextmanager
def leased(run: Run, stop: Stop, wait_seconds: float) -> Iterator[Lease]:
    """Take the run's lease, and let it guard the run's files.

    A preempted job's driver can outlive its job for a while, so a successor waits for it for `wait_seconds`.
    """

    def on_lost(why: str) -> None:
        stop.now(why)
        log.error("%s. This driver buys no more, saves what it has paid for, and stops.", why.removesuffix("."))

    deadline = time.monotonic() + wait_seconds
    lease = Lease(run.store.unguarded, on_lost, stop.event, run.attempts.has_unread)
    try:
        with contextlib.ExitStack() as held:
            while True:
                try:
                    held.enter_context(lease)
                    break
                except InputError:  # It has waited for a heartbeat of the holder's.
                    if time.monotonic() >= deadline:
                        raise
            with run.store.guarded_by(lease.confirm):
                yield lease
    except LeaseLost as error:
        raise _without_lease(
            run, "`owed status` says whether another driver is at work. If none is, run again."
        ) from error


def _without_lease(run: Run, advice: str) -> Unfinished:
    return Unfinished(f"this driver lost the lease of {run.location}, and left its reports as they are. {advice}")


class _LeasedAttempt(Generic[Result]):
    """The steps that come once the lease is held. To the driver it is the `LaterPlans`."""

    def __init__(
        self, plans: PlanSource, reporter: Reporter[Result], lease: Lease, logs: RunLog, stop: Stop, watch: Watch | None
    ) -> None:
        self._plans, self._reporter, self._logs, self._stop, self._watch = plans, reporter, logs, stop, watch
        self._lease = lease
        self._totals, self._progress = AttemptTotals(), Progress()
        self._is_recorded = False
        self._recording: Recording | None = None
        self._display = contextlib.ExitStack()

    def run(self, work: Work, open_executor: OpenExecutor) -> Result:
        try:
            with self._display:
                if work.any:
                    self._in_a_thread(lambda: self._carry_out(work, open_executor))
                recording = self._recording or self._begin()
            return self._sum_up(recording, worked=work.any)
        except StoreError as error:
            if not self._is_recorded or isinstance(error, LeaseLost):
                raise
            raise Unfinished(f"{error} Then run the same command again.") from error

    @property
    def standby_models(self) -> Collection[str]:
        return self._plans.standby_models

    def next_plan(self) -> Work | None:
        if (work := self._plans.next_plan()) and self._recording:
            self._before_plan(self._recording)
        return work

    def _before_plan(self, recording: Recording) -> None:
        with contextlib.suppress(LeaseLost):  # That has stopped the attempt, so the plan is not carried out.
            self._reporter.before_plan(recording.entry)

    def _in_a_thread(self, carry_out: Callable[[], None]) -> None:
        """This thread stays free for signals and for saving progress, and the caller may be inside an event loop."""
        with ThreadPoolExecutor(1, "owed-driver") as thread:
            working = thread.submit(carry_out)
            try:
                while not wait([working], timeout=0.2).done:
                    if self._recording and not self._stop.event.is_set():
                        self._recording.save_progress()
                        self._reporter.save_progress(self._recording.entry)
            except BaseException:
                self._stop.now("the caller failed")
                raise
            working.result()

    def _carry_out(self, work: Work, open_executor: OpenExecutor) -> None:
        log.info("Starting Ray…", extra={"for_a_terminal": True})
        with open_executor() as executor:
            # These are imported while Ray's workers start, and never by a run that owes nothing.
            import uvloop

            from owed_runner.running.attempt import Attempt

            self._check_models_fit(work, executor)
            entry = self._begin(before_work=True).entry
            if not self._stop.event.is_set():
                self._progress.phase = "running"
                attempt = Attempt(
                    number=entry.number,
                    checkpoint=self._plans.run.checkpoint,
                    lease=self._lease,
                    executor=executor,
                    servers=self._plans.resolved.servers,
                    secret_names=self._plans.resolved.sweep.secret_names,
                    options=self._plans.options,
                    stop=self._stop,
                    totals=self._totals,
                    progress=self._progress,
                    open_log=self._logs.open_engine_log,
                )
                uvloop.run(attempt.carry_out(work, self))

    def _check_models_fit(self, work: Work, executor: "Executor") -> None:
        resolved, job = self._plans.resolved, self._plans.options.job
        for name in dict.fromkeys([*work.calls, *self.standby_models]):
            model = resolved.servers[name]
            # A sweep that sets gpu_timeout expects nodes that are not there yet, and so does a job with workers.
            expects_nodes = model.section.gpu_timeout or (job and model.gpus <= job.gpus)
            if not expects_nodes and (why := executor.misfit(model.serving())):
                raise InputError(f"{resolved.sweep.label}: {model.field('gpus')}: {why}")

    def _begin(self, before_work: bool = False) -> Recording:
        """Record the attempt, and start to show it."""
        recording = Recording(self._plans, self._logs, self._totals, self._progress)
        self._is_recorded = True
        if before_work:
            self._before_plan(recording)
        self._recording = recording  # From here on, the main thread saves its progress.
        if self._watch and self._plans.document:
            self._display.enter_context(self._watch(self._plans.document, self._progress))
        return recording

    def _sum_up(self, recording: Recording, worked: bool) -> Result:
        with contextlib.suppress(StoreError):  # If the store is down, each write below waits for it and asks again.
            self._lease.renew()
        checkpoint, owns_run = self._plans.run.checkpoint, self._lease.held
        recording.end(self._reporter.why_unfinished(self._stop.why, self._totals))
        if owns_run and worked and not self._stop.event.is_set():
            recording.compact(compaction.AT_THE_END)
        checkpoint.refresh()
        if owns_run and not self._stop.event.is_set():
            recording.merge_partial_replies()
        result = self._reporter.sum_up(recording.entry, owns_run)
        checkpoint.own_segments.mark_damage()
        if owns_run:
            recording.save_logs()
        return result

"""`owed run`: plan, take the lease, record the attempt, carry it out, and sum up."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from owed_loaders.errors import InputError, OwedError, StoreError
from owed_runner.checkpoint.lease import Lease
from owed_runner.checkpoint.run import Run
from owed_runner.lifecycle import job_terms
from owed_runner.lifecycle.errors import Interrupted, Refused, Unfinished
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.lifecycle.recording import Recording, claim_folder
from owed_runner.lifecycle.run_log import RunLog
from owed_runner.lifecycle.sweep_plans import Planned, check_usable, make_plan
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.planning.preflight import preflight
from owed_runner.plugins.isolation import Processes
from owed_runner.results.summary import Summary
from owed_runner.running.progress import Progress
from owed_runner.running.stop import Stop
from owed_runner.sweep.section import within

if TYPE_CHECKING:
    from owed_runner.running.executor import Executor

OpenExecutor: TypeAlias = Callable[[], AbstractContextManager["Executor"]]
Watch: TypeAlias = Callable[[Plan, Progress], AbstractContextManager[object]]
"""Shows an attempt for as long as it runs."""
Record: TypeAlias = Callable[[ResolvedSweep, Run, Planned, Options, RunLog], Recording]
_PREDECESSOR_SECONDS = 90.0
"""Longer than Kubernetes gives a pod to end."""
log = logging.getLogger("owed")


def run_sweep(target: Target, options: Options, open_executor: OpenExecutor, watch: Watch | None = None) -> Summary:
    """One attempt. Nobody is there to run a job again, so it makes more while work is owed."""
    stop = Stop()
    summary = _attempt(target, options, open_executor, watch, stop)
    for retry in range(options.job.retries if options.job else 0):
        in_vain = retry and not (summary.attempt.inferred or summary.attempt.graded)
        if summary.complete or stop.why or in_vain:
            break
        log.info("Work is still owed, so the job makes another attempt.")
        try:
            summary = _attempt(target, options, open_executor, watch, stop)
        except OwedError as error:  # It has bought answers by now, so this is no refusal.
            raise Unfinished(str(error)) from error
    return summary


def _attempt(target: Target, asked: Options, open_executor: OpenExecutor, watch: Watch | None, stop: Stop) -> Summary:
    return attempt_on(opened(target), asked, open_executor, watch, stop, Recording, target.bundle)


def attempt_on(
    opening: AbstractContextManager[tuple[ResolvedSweep, Run]],
    asked: Options,
    open_executor: OpenExecutor,
    watch: Watch | None,
    stop: Stop,
    record: Record,
    bundle: str | None = None,
) -> Summary:
    summary = None
    with RunLog() as journal, opening as (resolved, run), Processes(lambda: bool(stop.signal)) as processes:
        job_terms.check_keys(asked.job, resolved)
        # A first plan, so that bad input and refusals write nothing, not even a lease.
        options = job_terms.what_is_left(asked, bundle, resolved, run)
        planned = _accepted_plan(resolved, run, options, processes)
        claim_folder(run)
        with stop.on_signals(), leased(run, stop, _PREDECESSOR_SECONDS if asked.job else 0) as lease:
            if lease.held:
                changed = run.refresh()
                options = job_terms.what_is_left(asked, bundle, resolved, run)
                if changed:
                    planned = _accepted_plan(resolved, run, options, processes)
                summary = _Driver(resolved, run, planned, options, journal, stop, record).drive(
                    open_executor, watch, processes, lease
                )
        if stop.signal or summary is None:
            raise Interrupted(stop.signal or 0, summary)
        return summary


@contextlib.contextmanager
def leased(run: Run, stop: Stop, patience: float) -> Iterator[Lease]:
    """A preempted or replaced job's driver can outlive its job for a while, so its successor waits for a live one."""
    deadline, lease = time.monotonic() + patience, Lease(run.store, stop.ask, stop.event)
    with contextlib.ExitStack() as held:
        while not lease.held and not stop.event.is_set():
            try:
                held.enter_context(lease)
            except InputError:
                if time.monotonic() >= deadline:
                    raise
        yield lease


def work_in_a_thread(work: Callable[[], None], tend: Callable[[], None], stop: Stop) -> None:
    """This thread stays free for signals and for `tend`, and the caller may already be inside an event loop."""
    with ThreadPoolExecutor(1, "owed-driver") as thread:
        working = thread.submit(work)
        try:
            while not wait([working], timeout=0.2).done:
                if not stop.event.is_set():
                    tend()
        except BaseException:
            stop.ask("the caller failed")
            raise
        working.result()


def _accepted_plan(resolved: ResolvedSweep, run: Run, options: Options, processes: Processes) -> Planned:
    planned = make_plan(resolved, run, options)
    check_usable(resolved, planned.work, processes)
    if planned.document.refused:
        raise Refused(planned.document)
    with within(resolved.sweep.label):
        if obstacle := next(preflight(planned.work), None):
            raise InputError(obstacle)
        for work in planned.work.cells:
            if work.to_infer:
                work.cell.model.headers()  # An agent with no model can still need its key.
        for name in planned.work.calls:
            model = resolved.servers[name]
            model.serving()
            if options.max_cost is not None:
                model.check_prices()
    if planned.work.any:
        processes.close()
    return planned


@dataclass
class _Driver:
    resolved: ResolvedSweep
    run: Run
    planned: Planned
    options: Options
    journal: RunLog
    stop: Stop
    record: Record
    progress: Progress = field(default_factory=Progress)
    recording: Recording | None = None

    def drive(self, open_executor: OpenExecutor, watch: Watch | None, processes: Processes, lease: Lease) -> Summary:
        try:
            with contextlib.ExitStack() as shown:

                def begin() -> Recording:
                    self.recording = self.record(self.resolved, self.run, self.planned, self.options, self.journal)
                    shown.enter_context(watch(self.planned.document, self.progress) if watch else nullcontext())
                    return self.recording

                if self.planned.work.any:
                    work_in_a_thread(lambda: self._work(open_executor, begin), self._tend, self.stop)
                recording = self.recording or begin()
            return recording.end(self.progress, self.stop.why, processes, lease.held, hurried=self.stop.event.is_set())
        except StoreError as error:
            if self.recording is None:
                raise
            raise Unfinished(f"{error} Then run the same command again.") from error

    def _tend(self) -> None:
        if self.recording:
            self.recording.tend(self.progress)

    def _work(self, open_executor: OpenExecutor, begin: Callable[[], Recording]) -> None:
        log.info("Starting Ray…", extra={"for_a_terminal": True})
        with open_executor() as executor:
            # Here, while Ray's workers start. A run that owes nothing does without them.
            import uvloop

            from owed_runner.running.attempt import Attempt

            for model in map(self.resolved.servers.__getitem__, self.planned.work.calls):
                # A sweep that sets gpu_timeout expects nodes that are not there yet, and so does a job with workers.
                expected = model.section.gpu_timeout or (self.options.job and model.gpus <= self.options.job.gpus)
                if not expected and (why := executor.misfit(model.serving())):
                    raise InputError(f"{self.resolved.sweep.label}: {model.field('gpus')}: {why}")
            number = begin().entry.number
            if not self.stop.event.is_set():
                self.progress.phase = "running"
                parts = (self.run.checkpoint, executor, self.resolved.servers, self.options, self.progress, self.stop)
                uvloop.run(Attempt(number, *parts, self.journal.open_engine_log).carry_out(self.planned.work))

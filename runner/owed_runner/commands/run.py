"""`owed plan` and `owed run`."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from functools import partial

from owed_loaders.errors import OwedError
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.jobs import terms
from owed_runner.lifecycle.attempt import OpenExecutor, Watch, run_attempt
from owed_runner.lifecycle.errors import Interrupted, Unfinished
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.lifecycle.recording import SUMMARY, as_json_file, put_file
from owed_runner.lifecycle.seams import Reporter
from owed_runner.lifecycle.sweep_plans import SweepPlans, check_usable, make_plan
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState, states_in
from owed_runner.plugins.isolation import Processes
from owed_runner.results.summarising import selection_summary, summarise_cell, summary_of
from owed_runner.results.summary import CellSummary, Summary
from owed_runner.running.stop import Stop

log = logging.getLogger("owed")


def plan_sweep(target: Target, options: Options) -> Plan:
    """What `run_sweep` would do. It writes nothing."""
    with opened(target) as (resolved, run), Processes() as processes:
        planned = make_plan(resolved, run, options)
        check_usable(resolved, planned.work, processes)
        return planned.document


def run_sweep(target: Target, options: Options, open_executor: OpenExecutor, watch: Watch | None = None) -> Summary:
    """Make one attempt. A cluster job may make more while work is owed, since nobody is there to start it again."""
    stop = Stop()
    summary = run_attempt(_opened(target, options, stop), open_executor, stop, watch)
    for retry in range(options.job.retries if options.job else 0):
        in_vain = retry and not (summary.attempt.inferred or summary.attempt.graded)
        if summary.complete or stop.why or in_vain:
            break
        log.info("Work is still owed, so the job makes another attempt.")
        try:
            summary = run_attempt(_opened(target, options, stop), open_executor, stop, watch)
        except OwedError as error:  # The job has bought answers by now, so this must not look like a refusal.
            raise Unfinished(str(error)) from error
    return summary


@contextlib.contextmanager
def _opened(target: Target, options: Options, stop: Stop) -> Iterator[tuple[SweepPlans, "SummaryReporter"]]:
    with opened(target) as (resolved, run), Processes(lambda: bool(stop.signal)) as processes:
        terms.check_keys(options.job, resolved)
        plans = SweepPlans(
            resolved, run, partial(terms.remaining_limits, options, target.bundle, resolved, run), processes
        )
        yield plans, SummaryReporter(plans, processes)


class SummaryReporter(Reporter[Summary]):
    """Stores the whole sweep's summary as summary.json, and gives that of the selected cells."""

    def __init__(self, plans: SweepPlans, processes: Processes) -> None:
        self._plans, self._run, self._processes = plans, plans.run, processes

    def before_plan(self, entry: AttemptEntry) -> None:
        states = self._plans.planned.states
        self._save(states, [summarise_cell(each, self._run.checkpoint, None) for each in states], entry)

    def sum_up(self, entry: AttemptEntry, owns_run: bool) -> Summary:
        checkpoint, planned = self._run.checkpoint, self._plans.planned
        states = planned.states
        if checkpoint.index is not states[0].index:
            states = states_in(self._run, self._plans.resolved.cells)
        whole = {each: summarise_cell(each, checkpoint, self._processes) for each in states}
        if owns_run:
            self._save(states, list(whole.values()), entry)
        selected = set(self._plans.options.select(self._plans.resolved))
        shown = [each.limited(entry.limit) for each in states]
        summary = selection_summary(
            self._run,
            shown,
            selected,
            entry,
            lambda each: whole.get(each) or summarise_cell(each, checkpoint, self._processes),
        )
        # A failure counts as scored until its retry has ended, so `--retry-failed` is done only when all have.
        retried = not entry.retry_failed or entry.inferred >= planned.document.to_infer
        return summary if retried else dataclasses.replace(summary, complete=False)

    def interruption(self, signal: int, result: Summary | None) -> Interrupted:
        return Interrupted(signal, result)

    def _save(self, states: Sequence[CellState], cells: Sequence[CellSummary], entry: AttemptEntry) -> None:
        put_file(self._run.store, SUMMARY, as_json_file(summary_of(self._run, states, cells, entry)))

"""A sweep's plan: making it, checking that it can be carried out, and giving it to an attempt."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from owed_loaders.errors import InputError, count
from owed_runner.checkpoint import token_limits
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.run import SHARED_ACROSS_LIMITS, SUPERSEDING, Run, require_format
from owed_runner.lifecycle.errors import Refused
from owed_runner.lifecycle.seams import PlanSource
from owed_runner.models.command_files import changed_in_place
from owed_runner.planning.cells import Cell, ResolvedSweep
from owed_runner.planning.describe import describe, preflight
from owed_runner.planning.document import Plan
from owed_runner.planning.limit_variants import limits_in
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState, Work, plan, states_in
from owed_runner.planning.reuse_names import advice_on_names
from owed_runner.plugins.isolation import Processes
from owed_runner.records.record import Status
from owed_runner.solvers.base import Plugin
from owed_runner.sweep.environment import redact
from owed_runner.sweep.section import within

log = logging.getLogger("owed")


class Planned(msgspec.Struct, frozen=True):
    """The state of a sweep's cells, the work that is owed, and the plan as a user reads it."""

    states: list[CellState]
    """The state of every cell of the sweep, selected or not."""
    work: Work
    """The work of the selected cells and tasks only."""
    document: Plan


class SweepPlans(PlanSource):
    """The source of plans for `owed run` and `owed validate`. The first plan holds all that is owed.

    Another plan follows only if a cell relied on results that did not come: replies that another cell was to buy with a
    higher token limit, or answers and grades that `stop_when` needs.
    """

    planned: Planned
    _latest: Work
    _to_infer: int
    """The number of answers that all the plans so far buy."""

    def __init__(self, resolved: ResolvedSweep, run: Run, options: Callable[[], Options], processes: Processes) -> None:
        """`options` is called again under the lease, since a job's limits shrink by what it used before a restart."""
        self.resolved, self.run, self.options = resolved, run, options()
        self._options, self._processes = options, processes

    def prepare(self) -> None:
        """Make the plan, and raise if it is refused or can't be carried out."""
        resolved = self.resolved
        self.planned = make_plan(resolved, self.run, self.options)
        work = self.planned.work
        check_usable(resolved, work, self._processes)
        if self.planned.document.refused:
            raise Refused(self.planned.document)
        with within(resolved.sweep.label):
            if problem := next(preflight(work), None):
                raise InputError(problem)
            for each in work.cells:
                if each.to_infer and each.cell.solver.model:
                    each.cell.solver.model.credentials()  # An agent with no model can still need its key.
            for name in work.calls:
                resolved.servers[name].serving()
                if self.options.max_cost is not None:
                    resolved.servers[name].check_prices()
        if work.any:  # The actors load the plug-ins again, so these processes would only sit idle.
            self._processes.close()

    def first_plan(self, run_changed: bool) -> Work:
        self.options = self._options()
        if run_changed:
            self.prepare()
        self._latest, self._to_infer = self.planned.work, self.planned.document.to_infer
        return self.planned.work

    def next_plan(self) -> Work | None:
        if not any(each.waiting.parts or each.state.sample for each in self._latest.cells):
            return None
        self.run.checkpoint.refresh()
        self.planned = replace(self.planned, states=states_in(self.run, self.resolved.cells))
        states, last = {each.cell: each.limited(self.options.limit) for each in self.planned.states}, self._latest
        return self._plan_after_waiting(states) or self._plan_after_stopping(states, last)

    def _plan_after_stopping(self, states: Mapping[Cell, CellState], last: Work) -> Work | None:
        """Plan the trials that are still untried, if `stop_when` is now sure to need any work.

        A cell may have relied on the answers of another cell, which then stopped early. Or the grades for its next
        stopping decision may have come after it stopped waiting. Only trials of the first plan are bought.
        """
        first = self.planned.work.cells
        has_progressed = any((states[each.cell].whole.scored & ~each.state.whole.scored).any() for each in last.cells)
        if not has_progressed or not any(each.state.sample for each in first):
            return None
        wanted = [states[each.cell] for each in first]
        untried = [each.unanswered & ~state.was_tried for each, state in zip(first, wanted, strict=True)]
        self._latest = plan(wanted, partial_replies=self.run.checkpoint.partial_replies, only=untried)
        return self._latest if any(each.is_certain for each in self._latest.cells) else None

    def _plan_after_waiting(self, states: Mapping[Cell, CellState]) -> Work | None:
        """Plan the trials that waited for a longer reply which then failed, or lacks the token ids needed to cut it."""
        if not any(each.waiting.parts for each in self._latest.cells):
            return None
        # A cell with a pairwise check is owed a grade for each answer that is now bought for its opponent.
        waited = [each for each in self._latest.cells if each.waiting.parts or each.awaited]
        index = self.run.checkpoint.index
        parts = [part for each in waited for part in each.waiting.parts]
        longer_replies, done_waiting = iter(index.find([part.keys for part in parts])), []
        for each in waited:
            done_waiting.append(np.zeros(len(each.state), np.bool_))
            for part in each.waiting.parts:  # If the longer reply is itself still owed, the trial goes on waiting.
                done_waiting[-1][part.trials] = index.status[next(longer_replies)] <= Status.TIMEOUT.code
        wanted = [states[each.cell] for each in waited]
        self._latest = plan(wanted, partial_replies=self.run.checkpoint.partial_replies, only=done_waiting)
        to_infer, most = sum(each.to_infer for each in self._latest.cells), self.options.max_infer
        self._to_infer += to_infer
        why = "The replies with the highest max_tokens can't all be cut, since some failed or came without token ids"
        if most is not None and self._to_infer > most:
            log.warning("%s. Buying %s more would pass --max-infer, so run again.", why, count(to_infer, "answer"))
            return None
        if to_infer:
            log.warning("%s. So %s more than planned will be bought.", why, count(to_infer, "answer"))
        return self._latest if self._latest.any else None

    @property
    def document(self) -> Plan:
        return self.planned.document

    def record(self, entry: AttemptEntry) -> AttemptEntry:
        planned = self.planned
        if any(work.state.index.has(Status.OK, work.state.set_aside[work.buy]).any() for work in planned.work.cells):
            require_format(self.run.store, SUPERSEDING)
        record_shared_limits(self.run, [work.state for work in planned.work.cells if work.shares_across_limits])
        if copied := copy_reused(self.run, planned):  # The bundle leaves out `reuse_from`, so it needs copies.
            log.debug("Copied %d records from the runs in reuse_from.", copied)
        self.run.task_lists.save([work.cell.benchmark.tasks.digests for work in planned.work.cells])
        cells = [
            replace(work.cell.entry, to_infer=cell.to_infer, to_grade=cell.to_grade, reasons=cell.reasons)
            for work, cell in zip(planned.work.cells, planned.document.cells, strict=True)
        ]
        sweep_cells = [(cell.model_name, cell.benchmark.name) for cell in self.resolved.current_cells]
        return replace(entry, cells=cells, sweep_cells=sweep_cells)


def make_plan(resolved: ResolvedSweep, run: Run, options: Options) -> Planned:
    """The plan that a dry run, a run and a submission all start from."""
    selected = set(options.select(resolved))
    states = states_in(run, resolved.cells)
    wanted = [each.limited(options.limit) for each in states if each.cell in selected]
    wanted = [each for each in wanted if not each.cell.is_retired or each.is_owed.any()] or wanted
    job_after = options.job.after if options.job else None
    work = plan(wanted, options.retry_failed, job_after, run.checkpoint.partial_replies)
    document = describe(work, resolved, run, options)
    warnings = [*advice_on_names(work, resolved, run, options), *document.warnings]
    return Planned(states, work, dataclasses.replace(document, warnings=warnings))


def check_usable(resolved: ResolvedSweep, work: Work, processes: Processes) -> None:
    """Raises InputError unless all that the work needs loads. Plug-ins are imported in their own processes."""
    with within(resolved.sweep.label):
        for name in work.calls:
            model = resolved.servers[name]
            model.base_url()
            in_place = model.untracked_files if resolved.sweep.bundle and model.section.depends_on else ()
            if path := next(changed_in_place(in_place, model.files), None):
                raise InputError(
                    f"{model.origin} reads {path}, which has changed since this bundle was made. "
                    "Undo the edit, or run the sweep file."
                )
        for place, code, role in plugins_of(work):
            if failure := processes.of(code, role).load():
                why = redact(failure.why, resolved.sweep.secrets)
                raise InputError(f"{place}: {code.reference} doesn't load: {why}")


def plugins_of(work: Work) -> Iterator[Plugin]:
    """The users' functions that the work and its summary will run."""
    for each in work.cells:
        if each.to_infer:
            yield from each.cell.solver.plugins()
        for check, ungraded in zip(each.cell.benchmark.checks, map(np.any, each.ungraded), strict=True):
            if ungraded and check.extractor.code:
                yield Plugin(check.extractor_place, check.extractor.code, "extractor")
            if ungraded and check.grader.code:
                yield Plugin(check.place, check.grader.code, "grader")
        for metric in each.cell.benchmark.plugin_metrics:
            yield Plugin(metric.place, metric.code, "metric")


def copy_reused(run: Run, planned: Planned) -> int:
    """Copy in the records that the sweep takes from `reuse_from`, and count them."""
    found = [each.ravel() for state in planned.states for each in (state.whole.answers, state.whole.grades)]
    index, sharing = run.checkpoint.index, []
    for state in planned.states:
        # Also copy the replies under other token limits, or the run would buy the cut-off ones again.
        for selection in state.selections.values():
            found.append(reused := selection.used[index.is_reused[selection.used]])
            if index.parent[reused].any() or (len(reused) and (state.from_other_limits | (state.sources >= 0)).any()):
                sharing.append(state)
    record_shared_limits(run, sharing)
    if run.reused:
        biased = [each.answer_keys[index.is_biased(each.answer_keys, each.answers)] for each in planned.states]
        run.inherit_bias(np.concatenate(biased))
    return run.checkpoint.copy_reused(np.concatenate(found))


def record_shared_limits(run: Run, states: Sequence[CellState]) -> None:
    """Record that these cells use replies of other token limits, which an older release would buy again."""
    if states:
        require_format(run.store, SHARED_ACROSS_LIMITS)
        own = [group.identity for state in states for group in state.cell.reply_groups]
        variants = [each for state in states for selection in state.selections.values() for each in selection.variants]
        token_limits.add(run.store, {each.key.hex(): limits_in(each.sampling) for each in (*own, *variants)})

"""A sweep's one plan: making it, checking that it can be carried out, and giving it to an attempt."""

import logging
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.run import SUPERSEDING, Run, require_format
from owed_runner.lifecycle.errors import Refused
from owed_runner.lifecycle.seams import PlanSource
from owed_runner.models.command_files import changed_in_place
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.describe import describe, preflight
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState, Work, look_up, plan
from owed_runner.plugins.isolation import Processes
from owed_runner.records.record import Status
from owed_runner.solvers.base import Plugin
from owed_runner.sweep.environment import redact
from owed_runner.sweep.section import within

log = logging.getLogger("owed")


class Planned(msgspec.Struct, frozen=True):
    """The state of a sweep's cells, the work that is owed, and the plan as a user reads it."""

    states: list[CellState]
    """Of every cell of the sweep."""
    work: Work
    """Of the selected cells and tasks."""
    document: Plan


class SweepPlans(PlanSource):
    """The source of plans for `owed run` and `owed validate`. There is one plan, which holds all that is owed."""

    planned: Planned

    def __init__(self, resolved: ResolvedSweep, run: Run, options: Callable[[], Options], processes: Processes) -> None:
        """`options` is called again under the lease, since a job's limits are less what its other starts have used."""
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
        return self.planned.work

    @property
    def document(self) -> Plan:
        return self.planned.document

    def record(self, entry: AttemptEntry) -> AttemptEntry:
        planned = self.planned
        if any(work.state.index.has(Status.OK, work.state.set_aside[work.buy]).any() for work in planned.work.cells):
            require_format(self.run.store, SUPERSEDING)
        if copied := copy_reused(self.run, planned):  # The entry's bundle names no other run, so they must be here.
            log.debug("Copied %d records from the runs in reuse_from.", copied)
        self.run.task_lists.save([work.cell.benchmark.tasks.digests for work in planned.work.cells])
        cells = [
            replace(work.cell.entry, to_infer=cell.to_infer, to_grade=cell.to_grade, reasons=cell.reasons)
            for work, cell in zip(planned.work.cells, planned.document.cells, strict=True)
        ]
        sweep_cells = [(cell.model_name, cell.benchmark.name) for cell in self.resolved.cells]
        return replace(entry, cells=cells, sweep_cells=sweep_cells)


def make_plan(resolved: ResolvedSweep, run: Run, options: Options) -> Planned:
    """The plan that a dry run, a run and a submission all start from."""
    selected = set(options.select(resolved))
    states = look_up(resolved.cells, run.checkpoint.index)
    wanted = [each.limited(options.limit) for each in states if each.cell in selected]
    work = plan(wanted, options.retry_failed, options.job.after if options.job else None)
    return Planned(states, work, describe(work, resolved, run, options))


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
            if broke := processes.of(code, role).load():
                raise InputError(f"{place}: {code.reference} doesn't load: {redact(broke.why, resolved.sweep.secrets)}")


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
    found = [each.ravel() for state in planned.states for each in (state.answers, state.grades)]
    return run.checkpoint.copy_reused(np.concatenate(found))

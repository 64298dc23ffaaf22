"""`owed plan`, which is also how `owed run` starts."""

from collections.abc import Iterator

import msgspec
import numpy as np

from owed_loaders.errors import InputError
from owed_runner.checkpoint.run import Run
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.models.command_files import changed_in_place
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.describe import describe
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState, Work, look_up, plan
from owed_runner.plugins.code import Code
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import Role
from owed_runner.sweep.section import within


class Planned(msgspec.Struct, frozen=True):
    states: list[CellState]
    """Of the whole sweep."""
    work: Work
    """Of the selected cells and tasks."""
    document: Plan


def plan_sweep(target: Target, options: Options) -> Plan:
    with opened(target) as (resolved, run), Processes() as processes:
        planned = make_plan(resolved, run, options)
        check_usable(resolved, planned.work, processes)
        return planned.document


def make_plan(resolved: ResolvedSweep, run: Run, options: Options) -> Planned:
    selected = set(options.select(resolved))
    states = look_up(resolved.cells, run.checkpoint.index)
    wanted = [each.first(options.limit) for each in states if each.cell in selected]
    work = plan(wanted, options.retry_failed, options.job.after if options.job else None)
    return Planned(states, work, describe(work, resolved, run, options))


def check_usable(resolved: ResolvedSweep, work: Work, processes: Processes) -> None:
    """Whatever the work needs must load. Plug-ins are imported in their own processes, and not called."""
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
                raise InputError(f"{place}: {code.reference} doesn't load: {broke.why}")


def plugins_of(work: Work) -> Iterator[tuple[str, Code, Role]]:
    for each in work.cells:
        if each.to_infer and (kit := each.cell.kit):
            if kit.agent:
                yield each.cell.model.field("agent"), kit.agent, "trial"
            yield from ((hook.place, hook.code, "trial") for hook in (kit.setup, kit.teardown, kit.validate) if hook)
        for check, ungraded in zip(each.cell.benchmark.checks, map(np.any, each.ungraded), strict=True):
            if ungraded and check.extractor.code:
                yield check.extractor_place, check.extractor.code, "extractor"
            if ungraded and check.grader.code:
                yield check.place, check.grader.code, "grader"
        for metric in each.cell.benchmark.metrics:
            yield metric.place, metric.code, "metric"

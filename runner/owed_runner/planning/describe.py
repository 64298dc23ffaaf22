"""From the work that is owed to the plan that a user reads."""

from collections.abc import Iterator

from owed_loaders.errors import InputError, listing
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.checkpoint.run import Run
from owed_runner.grading.packages import package_fault
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.changes import histories_of
from owed_runner.planning.cost import estimate
from owed_runner.planning.document import CellPlan, Plan
from owed_runner.planning.explain import changes_since_last_attempt, explain
from owed_runner.planning.infra_args import check_infra_args
from owed_runner.planning.options import Options
from owed_runner.planning.past import discarded_at_their_source
from owed_runner.planning.plan import Work
from owed_runner.planning.refuse import cells_added_and_removed, refusal


def preflight(work: Work) -> Iterator[str]:
    """What keeps this machine from grading the work. A run refuses. A plan only warns, since it may run elsewhere."""
    for check in work.checks:
        if fault := package_fault(check.grader.packages):
            yield f"{check.place}: this machine {fault}, which it grades with. Install that."
        elif why := check.grader.preflight():
            yield f"{check.place}: {why}"
    for each in work.cells:
        benchmark, repeats = each.cell.benchmark, each.cell.repeats
        for task, why in benchmark.tasks.ungradable.items():
            if each.ungraded[:, task * repeats : (task + 1) * repeats].any():
                yield f"{benchmark.source.place}: {why}"


def describe(work: Work, resolved: ResolvedSweep, run: Run, options: Options) -> Plan:
    """The plan of this work, with its reasons, its refusal if it has one, its cost and its warnings."""
    doubtful_flags = check_infra_args(resolved, run, work.calls)
    to_infer = sum(each.to_infer for each in work.cells)
    cells = cell_plans(work, resolved, run, options)
    launch = [
        EngineLaunch(name, model.section.engine, model.replicas_for(work.calls[name]), model.gpus)
        for name, model in resolved.servers.items()
        if model.section.engine and work.calls[name]
    ]
    return Plan(
        run=run.location,
        needs_inference=bool(work.calls or to_infer),
        to_infer=to_infer,
        to_grade=sum(cell.to_grade for cell in cells),
        to_judge=sum(cell.to_judge for cell in cells),
        launch=launch,
        cost=estimate(work, resolved.servers, run.attempts.entries, resolved.sweep.section.currency),
        cells=cells,
        refused=next((f"{cell.model} × {cell.benchmark}: {cell.refused}" for cell in cells if cell.refused), None),
        warnings=list(
            dict.fromkeys(
                [*doubtful_flags, *resolved.warnings, *discarded_at_their_source(run), *_warnings(work, resolved)]
            )
        ),
        kept_tokens=sum(cell.kept_tokens for cell in cells),
        least_to_infer=sum(cell.least_to_infer for cell in cells),
        estimated_to_infer=sum(cell.estimated_to_infer for cell in cells),
    )


def cell_plans(work: Work, resolved: ResolvedSweep, run: Run, options: Options) -> list[CellPlan]:
    to_infer = sum(each.to_infer for each in work.cells)
    sweep_wide = cells_added_and_removed(resolved, run.attempts.latest) if options.strict else []
    cells = []
    for each, history in zip(work.cells, histories_of(work.cells, resolved, run), strict=True):
        changed = changes_since_last_attempt(each, history)
        refused = refusal(each, history, changed, resolved, options, sweep_wide, to_infer)
        cells.append(explain(each, history, changed, refused))
    return cells


def _stopping_warnings(work: Work) -> Iterator[str]:
    selected = {(each.cell.benchmark, each.cell.model_name) for each in work.cells}
    for each in work.cells:
        benchmark, sample = each.cell.benchmark, each.state.sample
        if benchmark.stop_rule and sample is None:
            yield f"{benchmark.name}: stop_when doesn't apply under --limit, whose tasks are no random sample."
        if sample and each.to_infer:
            decisions = sample.decisions
            still_open = (name for name in decisions.questions_needing(sample.model) if not decisions.of[name].outcome)
            needed = {other for name in still_open for other in sample.rule.needed_by(name)} - decisions.reach.keys()
            if left_out := sorted(name for name in needed if (benchmark, name) not in selected):
                yield (
                    f"{each.cell.name} is compared with {listing(left_out, 5)}, which this run leaves out, so it can "
                    "go only as far as their stored answers do."
                )


def _warnings(work: Work, resolved: ResolvedSweep) -> Iterator[str]:
    for each in work.cells:
        solver, benchmark = each.cell.solver, each.cell.benchmark
        if each.to_infer:
            yield from solver.warnings()
        yield from benchmark.tasks.notices
        for code in [*benchmark.code, *(plugin.code for plugin in solver.plugins())] if each.to_grade else ():
            for path in code.left_out:
                yield f"{code.file.path} names {path}, which it will not find. If it reads it, list it in depends_on."
        if model := solver.model:
            for path in model.untracked_files:
                yield f"{model.origin} would not notice a change in {path}. If it reads it, list it in depends_on."
    yield from _stopping_warnings(work)
    yield from preflight(work)
    yield from credential_warnings(work, resolved)


def credential_warnings(work: Work, resolved: ResolvedSweep) -> Iterator[str]:
    """The API keys and headers that the work needs, and that are missing or unusable in this environment."""
    for name in work.calls:
        try:
            resolved.servers[name].credentials()
        except InputError as missing:  # A plan needs no key, and may be made where there is none.
            yield str(missing)

"""From the work that is owed to the plan that a user reads."""

import dataclasses
from collections.abc import Iterator

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.checkpoint.run import Run
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.cost import estimate
from owed_runner.planning.document import Plan
from owed_runner.planning.explain import explain, since_last_attempt
from owed_runner.planning.history import histories_of
from owed_runner.planning.options import Options
from owed_runner.planning.plan import Work
from owed_runner.planning.preflight import preflight
from owed_runner.planning.refuse import cells_come_and_gone, refusal


def describe(work: Work, resolved: ResolvedSweep, run: Run, options: Options) -> Plan:
    to_infer = sum(each.to_infer for each in work.cells)
    sweep_wide = cells_come_and_gone(resolved, next(iter(run.attempts.entries), None)) if options.strict else []
    cells = []
    for each, past in zip(work.cells, histories_of(work.cells, resolved, run), strict=True):
        since = since_last_attempt(each, past)
        refused = refusal(each, past, since, options, sweep_wide, to_infer)
        cells.append(dataclasses.replace(explain(each, past, since), refused=refused))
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
        cost=estimate(work, resolved.servers, run.attempts.entries),
        cells=cells,
        refused=next((f"{cell.model} × {cell.benchmark}: {cell.refused}" for cell in cells if cell.refused), None),
        warnings=list(dict.fromkeys(_warnings(work, resolved))),
    )


def _warnings(work: Work, resolved: ResolvedSweep) -> Iterator[str]:
    for each in work.cells:
        model, sampling = each.cell.model, each.cell.sampling
        unset = ["temperature"] * ("temperature" not in sampling)
        unset += ["max_tokens"] * sampling.keys().isdisjoint({"max_tokens", "max_completion_tokens"})
        if unset and each.to_infer and model.is_served and not each.cell.benchmark.section.likelihood:
            yield f"{model.origin} leaves {' and '.join(unset)} to the engine, whose default may change."
        yield from each.cell.benchmark.tasks.notices
        for code in [*each.cell.benchmark.code, *filter(None, [model.agent])] if each.to_grade else ():
            for path in code.left_out:
                yield f"{code.file.path} names {path}, which it will not find. If it reads it, list it in depends_on."
        for path in model.untracked_files:
            yield f"{model.origin} would not notice a change in {path}. If it reads it, list it in depends_on."
    yield from preflight(work)
    for name in work.calls:
        try:
            resolved.servers[name].headers()
        except InputError as missing:  # A plan needs no key, and may be made where there is none.
            yield str(missing)

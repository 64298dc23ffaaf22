"""`owed compare`: chooses which cells of one run, or of two, are compared with which."""

import contextlib
from collections.abc import Sequence

from owed_loaders.errors import InputError, listing, suggest
from owed_runner.commands.reading import RunResults, open_results
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.plan import CellState
from owed_runner.plugins.isolation import Processes
from owed_runner.results.compare.comparison import Comparison, Side, compare_cells
from owed_runner.results.measures.base import CellData


def compare_runs(first: Target, second: Target | None, models: Sequence[str], benchmarks: Sequence[str]) -> Comparison:
    """Compare two runs, or the models of one run if `second` is None.

    `models` is empty, or names one model for each side.
    """
    if len(models) not in (0, 2):
        raise InputError("--models takes two names, as in --models small hosted.")
    with contextlib.ExitStack() as stack:
        a = stack.enter_context(open_results(first))
        b = stack.enter_context(open_results(second)) if second else a
        sweeps = [side.resolved.sweep.section for side in (a, b)]
        known = dict.fromkeys(name for each in sweeps for name in (*each.benchmarks, *each.suites))
        for name in benchmarks:
            if name not in known:
                raise InputError(f"--benchmark {name}: there is no such benchmark. {suggest(name, known)}")
        benchmarks = [name for each in sweeps for name in each.with_members(benchmarks)]
        chosen = _model_pairs(a, b, models)
        pairs = [pair for names in chosen for pair in _cell_pairs(_cells_of(a, names[0]), _cells_of(b, names[1]))]
        pairs = [pair for pair in pairs if not benchmarks or any(s.cell.benchmark.name in benchmarks for s in pair)]
        if not pairs:
            have = (listing(each.cell.name for each in side.states) for side in ([a] if a is b else [a, b]))
            raise InputError(f"the two sides share no benchmark. The cells are {'; and '.join(have)}.")
        paired = {each for pair in pairs for each in pair}
        unpaired = [
            each.cell.name if a is b else f"{each.cell.name} in {side.run.location}"
            for position, side in enumerate((a, b))
            for each in side.states
            if each not in paired
            and (not models or each.cell.model_name == models[position])
            and (not benchmarks or each.cell.benchmark.name in benchmarks)
        ]
        processes = stack.enter_context(Processes())
        sides = [(_side(a, x, processes), _side(b, y, processes)) for x, y in pairs]
        return compare_cells((a.run.location, b.run.location), sides, list(dict.fromkeys(unpaired)), benchmarks)


def _side(results: RunResults, state: CellState, processes: Processes) -> Side:
    return Side(CellData(state, results.run.checkpoint, processes), results.run.attempts.entries)


def _model_pairs(a: RunResults, b: RunResults, models: Sequence[str]) -> list[tuple[str, str]]:
    """The models to compare.

    By default, one run's first model is compared with each of its others, and two runs' models are paired by name.
    """
    of_a, of_b = (list(dict.fromkeys(each.cell.model_name for each in side.states)) for side in (a, b))
    for name, known, side in zip(models, (of_a, of_b), (a, b), strict=False):
        if name not in known:
            raise InputError(
                f"--models {name}: {side.resolved.sweep.label} tests no such model. {suggest(name, known)}"
            )
    if a is b and models and models[0] == models[1]:
        raise InputError(f"--models names {models[0]} twice. Give two models, or a second run.")
    if models:
        return [(models[0], models[1])]
    if a is b and len(of_a) == 1:
        raise InputError(f"{a.resolved.sweep.label} tests only {of_a[0]}. Give a second run to compare it with.")
    if a is b:
        return [(of_a[0], other) for other in of_a[1:]]
    renamed = {_first_name(b, name): name for name in of_b if name not in of_a}
    partners = [(name, name if name in of_b else renamed.get(_first_name(a, name))) for name in of_a]
    if shared := [(name, partner) for name, partner in partners if partner]:
        return shared
    if len(of_a) == len(of_b) == 1:
        return [(of_a[0], of_b[0])]
    raise InputError(f"the runs share no model's name. Choose one of each, as in --models {of_a[0]} {of_b[0]}.")


def _first_name(side: RunResults, name: str) -> str:
    """The name that a model had before `renamed_from`, with its combination of a matrix."""
    model = side.resolved.models[name]
    return (model.section.renamed_from or model.server) + name.removeprefix(model.server)


def _cells_of(side: RunResults, model: str) -> dict[str, CellState]:
    """One model's cells, by the name of their benchmark."""
    return {each.cell.benchmark.name: each for each in side.states if each.cell.model_name == model}


def _cell_pairs(a: dict[str, CellState], b: dict[str, CellState]) -> list[tuple[CellState, CellState]]:
    """Pair two models' cells by the benchmark's name. A benchmark that was renamed is recognised by its tasks."""
    renamed = {each.cell.entry.tasks: each for name, each in b.items() if name not in a}
    found = [(each, b[name] if name in b else renamed.pop(each.cell.entry.tasks, None)) for name, each in a.items()]
    return [(each, other) for each, other in found if other is not None]

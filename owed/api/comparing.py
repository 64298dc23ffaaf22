"""The functions that compare a run with another run or with saved baselines."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from owed.api.arguments import GateFlags, Location, SweepOrRun, check_keywords, gatekeeper_of, several, target_of
from owed_loaders.errors import InputError
from owed_runner.commands import baseline
from owed_runner.commands.compare import compare_runs
from owed_runner.gate.baselines import BaselineUpdate, Kind
from owed_runner.gate.result import MAX_OWED, Gate
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.results.compare.comparison import Comparison
from owed_runner.results.output import local_path


class CellFlags(TypedDict, total=False):
    """Where a sweep's run is, and which of its cells count."""

    output_dir: Location | None
    set: str | Sequence[str]
    model: str | Sequence[str]
    benchmark: str | Sequence[str]


class _GateAndCellFlags(GateFlags, CellFlags, total=False):
    pass


def compare(
    run: SweepOrRun,
    other: SweepOrRun | None = None,
    *,
    models: Sequence[str] = (),
    benchmark: str | Sequence[str] = (),
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
) -> Comparison:
    """Compare two runs, or two `models` of one, task by task. Differences are the second minus the first."""
    if other is not None and output_dir:
        raise InputError(
            "--output-dir can't say which of two runs it means. Give the run's folder in place of its file."
        )
    second = None if other is None else target_of(other, False, None, set)
    return compare_runs(target_of(run, False, output_dir, set), second, several(models), several(benchmark))


def save_baseline(
    run: SweepOrRun,
    baselines: Location,
    *,
    kind: Kind | None = None,
    force: bool = False,
    max_owed: float | None = None,
    **flags: Unpack[CellFlags],
) -> BaselineUpdate:
    """Save the run's cells in the baselines file. Replacing a canary or a capability baseline takes `force`."""
    allowed = MAX_OWED if max_owed is None else max_owed
    update = baseline.Update(local_path(baselines, "--baselines"), False, force, allowed, kind)
    return baseline.update_baselines(*_select_cells(run, flags), update)


def promote_baseline(
    run: SweepOrRun,
    baselines: Location,
    *,
    force: bool = False,
    max_owed: float | None = None,
    **flags: Unpack[CellFlags],
) -> BaselineUpdate:
    """Replace each capability baseline that the run has improved on. A canary is never replaced."""
    allowed = MAX_OWED if max_owed is None else max_owed
    update = baseline.Update(local_path(baselines, "--baselines"), True, force, allowed)
    return baseline.update_baselines(*_select_cells(run, flags), update)


def gate(run: SweepOrRun, baselines: Location, **flags: Unpack[_GateAndCellFlags]) -> Gate:
    """Check the run against its baselines. A failed gate is returned, with `passed` false, and not raised."""
    cells = _select_cells(run, {name: value for name, value in flags.items() if name not in GateFlags.__annotations__})
    return gatekeeper_of(baselines, flags).gate(*cells)


def _select_cells(run: SweepOrRun, flags: Mapping[str, Any]) -> tuple[Target, Options]:
    check_keywords(flags, CellFlags)
    options = Options(several(flags.get("model") or ()), several(flags.get("benchmark") or ()))
    return target_of(run, False, flags.get("output_dir"), flags.get("set") or ()), options

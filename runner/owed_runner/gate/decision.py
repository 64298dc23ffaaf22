"""Decides which cells and suites block, given a run's results, the baselines and the rules. It writes nothing."""

from collections.abc import Sequence

from owed_runner.gate.baselines import Baselines
from owed_runner.gate.cells import CellCase, CellResults
from owed_runner.gate.result import SEVERITIES, Gate, GateCell, GateSuite, Rules
from owed_runner.gate.significance import HolmFamily
from owed_runner.gate.suites import SuiteCase
from owed_runner.planning.suites import Suite


def decide_gate(
    results: Sequence[CellResults],
    baselines: Baselines,
    rules: Rules,
    run: str,
    file: str,
    suites: Sequence[tuple[str, Suite]] = (),
) -> Gate:
    """Decide on every cell, on these models' suites, and on the run as a whole.

    `run` and `file` are only used to name them in the result.
    """
    known = baselines.by_cell()
    cases = {
        (each.model, each.benchmark): CellCase(each, known.get((rules.against or each.model, each.benchmark)), rules)
        for each in results
    }
    suite_cases = [
        SuiteCase(model, suite, {name: cases[model, name] for name in suite.terms if (model, name) in cases}, rules)
        for model, suite in suites
    ]
    evidence = [each for case in cases.values() for each in case.evidence.values()]
    family = HolmFamily([*evidence, *(case.evidence for case in suite_cases if case.evidence)], rules)
    cells, of_suites = [case.decide(family) for case in cases.values()], [case.decide(family) for case in suite_cases]
    every: list[GateCell | GateSuite] = [*cells, *of_suites]
    missing = [cell for cell in cells if cell.kind is None]
    blocking = sum(each.status == "blocked" for each in every)
    incomplete = sum(cell.status == "incomplete" for cell in cells)
    code = 1 if blocking or (missing and rules.require_baselines) else 3 if incomplete else 0
    return Gate(
        run=run,
        baselines=file,
        passed=not code,
        exit_code=code,
        severity=max((each.severity for each in every), key=SEVERITIES.index),
        checked=sum(bool(each.checks) for each in every),
        skipped=len(missing),
        blocking=blocking,
        incomplete=incomplete,
        cells=cells,
        warnings=[_no_baseline_warning(cell, baselines, file) for cell in missing],
        rules=rules,
        suites=of_suites,
    )


def _no_baseline_warning(cell: GateCell, baselines: Baselines, file: str) -> str:
    other = next((each.model for each in baselines.baselines if each.benchmark == cell.benchmark), None)
    alternative = f", or hold it to another model's, as with --against {other}" if other else ""
    return f"{cell.name} has no baseline in {file}. Add one with `owed baseline save`{alternative}."

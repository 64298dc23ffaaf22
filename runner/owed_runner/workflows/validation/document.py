"""A validation as its user reads it: what `owed validate --json` prints, and its summary.json."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.planning.cells import Benchmark
from owed_runner.planning.standing import Standing
from owed_runner.workflows.validation import doubts
from owed_runner.workflows.validation.cells import EMPTY, GOLD, why_no_gold
from owed_runner.workflows.validation.verdicts import TaskResult, ran_in, task_results

_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class BenchmarkValidation:
    benchmark: str
    tasks: int
    valid: int
    invalid: int
    error: int
    timeout: int
    owed: int
    """Not checked yet."""


@dataclass(frozen=True)
class Validation:
    run: str
    checked: int
    """The tasks that this attempt ran."""
    benchmarks: list[BenchmarkValidation]
    complete: bool
    """Whether every task is valid or invalid."""
    warnings: list[str]
    problems: list[TaskResult]
    """The first few. results.jsonl has them all."""


def validation_of(
    standings: Sequence[Standing],
    benchmarks: Sequence[Benchmark],
    checkpoint: Checkpoint,
    attempt: int,
    with_gold: bool,
) -> tuple[Validation, list[TaskResult]]:
    counts, results, warnings, checked = [], list[TaskResult](), list[str](), 0
    for benchmark in benchmarks:
        own = [each for each in standings if each.cell.benchmark.name == benchmark.name]
        warnings += _warnings(benchmark, own, with_gold)
        if checks := [each for each in own if each.cell.model.name != EMPTY]:
            rows = list(task_results(checks, checkpoint))
            seen = Counter(row.status for row in rows)
            figures = (seen["valid"], seen["invalid"], seen["error"], seen["timeout"], seen["owed"])
            counts.append(BenchmarkValidation(benchmark.name, len(rows), *figures))
            checked += int(np.any([ran_in(attempt, each) for each in checks], axis=0).sum())
            results += rows
    if broken := [check.teardown_error for row in results for check in row.checks.values() if check.teardown_error]:
        warnings.append(f"teardown broke in {len(broken):,} of the checks: {broken[0]}")
    complete = all(each.valid + each.invalid == each.tasks for each in counts)
    problems = [row for row in results if row.status not in ("valid", "owed")][:_PROBLEMS_SHOWN]
    return Validation(checkpoint.store.location, checked, counts, complete, warnings, problems), results


def _warnings(benchmark: Benchmark, standings: Sequence[Standing], with_gold: bool) -> Iterator[str]:
    yield from benchmark.tasks.notices
    yield from doubts.repeated_tasks(benchmark)
    if with_gold and (why := why_no_gold(benchmark)):
        yield f"{GOLD} is not checked: {why}"
    for empty in (each for each in standings if each.cell.model.name == EMPTY):
        yield from doubts.lenient_graders(empty)

"""A validation as its user reads it: what `owed validate --json` prints, and its summary.json."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields

import numpy as np

from owed_loaders.errors import count, listing
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.display.document import Block, BulletList, Table
from owed_runner.display.notebook import Tabular
from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.plan import CellState
from owed_runner.records import keys
from owed_runner.records.keys import Mask
from owed_runner.tasks.rendered import Rendered
from owed_runner.validation.cells import EMPTY, GOLD, why_no_gold
from owed_runner.validation.verdicts import TaskResult, ran_in, task_results

_UNRENDERED = Rendered((), None).request_digest()


def _repeated_tasks(benchmark: Benchmark) -> Iterator[str]:
    """Warnings of tasks that share a prompt. They make no task invalid, but are probably a mistake."""
    digests = benchmark.tasks.digests
    rendered = digests.prompt != np.void(_UNRENDERED)
    pairs = keys.column(map(keys.combined, digests.prompt.tolist(), digests.target.tolist()))
    if (copies := rendered & (keys.occurrences(pairs) > 0)).any():
        which = _task_listing(benchmark, copies)
        yield f"{benchmark.name}: duplicate tasks, with the prompt and target of an earlier one: {which}."
    first = keys.find(digests.prompt, digests.prompt)
    if (conflicting := rendered & np.isin(first, first[digests.target != digests.target[first]])).any():
        yield f"{benchmark.name}: the same prompt has different targets in {_task_listing(benchmark, conflicting)}."


def _lenient_graders(empty: CellState) -> Iterator[str]:
    benchmark = empty.cell.benchmark
    for check, grades in zip(benchmark.checks, empty.grades, strict=True):
        if (passed := empty.index.passed[grades]).any():
            yield f"{benchmark.name}: grader {check.name} passes an empty reply on {_task_listing(benchmark, passed)}."


def _task_listing(benchmark: Benchmark, which: Mask) -> str:
    tasks, positions = benchmark.tasks, np.flatnonzero(which).tolist()
    names = [str(tasks.id_of(at, tasks.row(at))) if tasks.id_column else f"task {at + 1}" for at in positions[:5]]
    return f"{count(len(positions), 'task')} ({listing(names)}{', …' * (len(positions) > 5)})"


_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class BenchmarkValidation:
    """How many of one benchmark's tasks have each verdict."""

    benchmark: str
    tasks: int
    valid: int
    invalid: int
    error: int
    timeout: int
    owed: int
    """The tasks that are not checked yet."""


@dataclass(frozen=True)
class Validation(Tabular):
    """The result of `owed validate`."""

    run: str
    checked: int
    """The tasks that this attempt ran."""
    benchmarks: list[BenchmarkValidation]
    complete: bool
    """Whether every task is valid or invalid."""
    warnings: list[str]
    problems: list[TaskResult]
    """The first few. results.jsonl has them all."""

    def _rows(self) -> Iterable[object]:
        return self.benchmarks

    def _blocks(self) -> Iterator[Block]:
        headings = [field.name for field in fields(BenchmarkValidation)]
        yield Table([headings, *(list(map(str, astuple(each))) for each in self.benchmarks)], right=headings[1:])
        if self.problems:
            found = [f"{each.benchmark} {each.id}: {each.status}: {each.reason or ''}" for each in self.problems]
            yield BulletList("The first problems:", found)
        yield from (f"warning: {each}" for each in self.warnings)


def validation_of(
    states: Sequence[CellState],
    benchmarks: Sequence[Benchmark],
    checkpoint: Checkpoint,
    attempt: int,
    with_gold: bool,
) -> tuple[Validation, list[TaskResult]]:
    """The summary of these cells in this attempt, and the result of every task."""
    counts, results, warnings, checked = [], list[TaskResult](), list[str](), 0
    for benchmark in benchmarks:
        own = [each for each in states if each.cell.benchmark.name == benchmark.name]
        warnings += _warnings(benchmark, own, with_gold)
        if checks := [each for each in own if each.cell.model_name != EMPTY]:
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


def _warnings(benchmark: Benchmark, states: Sequence[CellState], with_gold: bool) -> Iterator[str]:
    yield from benchmark.tasks.notices
    yield from _repeated_tasks(benchmark)
    if with_gold and (why := why_no_gold(benchmark)):
        yield f"{GOLD} is not checked: {why}"
    for empty in (each for each in states if each.cell.model_name == EMPTY):
        yield from _lenient_graders(empty)

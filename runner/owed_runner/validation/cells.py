"""A validation as cells: each check of a benchmark is a solver whose answers are given."""

import dataclasses
import logging
from collections.abc import Collection, Iterator
from functools import partial

import msgspec

from owed_loaders.errors import InputError, listing
from owed_loaders.rows import Located
from owed_runner.grading.checks import ANY_ANSWER_PASSES, Check, build_checks
from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.cells import Cell, ResolvedSweep
from owed_runner.records import keys
from owed_runner.solvers.given_answer import GivenAnswerSolver
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.limits import LimitError
from owed_runner.sweep.section import within
from owed_runner.tasks.rendered import Rendered, read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Render, Tasks, read_tasks

SETUP, GOLD, EMPTY = "setup", "gold", "empty"
"""A validation's checks, as its output calls them. They are not `Check`s, which are graders with their extractors.

Each stands where a sweep's cell has a model. `empty` only warns of graders that are too lenient.
"""
log = logging.getLogger("owed")


def load_validation(sweep: Sweep, checks: Collection[str], concurrency: int) -> ResolvedSweep:
    """The cells of these checks. The sweep's models are dropped, so a validation needs no weights and no API key."""
    own = {name: section for name, section in sweep.section.benchmarks.items() if not section.lm_eval}
    if left_out := [name for name in sweep.section.benchmarks if name not in own]:
        why = f"{sweep.label}: lm-eval's tasks have no reference reply, so {listing(left_out)} can't be validated."
        if not own:
            raise InputError(f"{why} `owed plan` checks that they load, and `owed tasks` shows their requests.")
        log.warning("%s", why)
    kept: dict[str, object] = {"models": {}, "benchmarks": own} | ({"suites": {}} if left_out else {})
    sweep = dataclasses.replace(sweep, section=sweep.section.model_copy(update=kept))
    with within(sweep.label):
        if not sweep.section.benchmarks:
            raise InputError("the sweep has no benchmarks. Add a section like [benchmarks.sums].")
        benchmarks = {name: _load_benchmark(name, sweep) for name in sweep.section.benchmarks}
        cells = [
            Cell(_solver(name, benchmark.source, concurrency), dataclasses.replace(benchmark, checks=graders))
            for benchmark in benchmarks.values()
            for name, graders in _checks_of(benchmark, checks)
        ]
        if not any(cell.model_name != EMPTY for cell in cells):
            raise InputError(f"--only-gold has nothing to check: {why_no_gold(next(iter(benchmarks.values())))}")
    return ResolvedSweep(sweep, {}, benchmarks, cells)


def _solver(check: str, source: TaskSource, concurrency: int) -> GivenAnswerSolver:
    if check == GOLD:
        hooks = (source.setup, source.teardown, source.validator)
        return GivenAnswerSolver(GOLD, source, lambda task: task.gold or "", concurrency, *hooks)
    around = (source.setup, source.teardown) if check == SETUP else ()
    return GivenAnswerSolver(check, source, lambda _: "", concurrency, *around)


def why_no_gold(benchmark: Benchmark) -> str | None:
    """Why the benchmark's reference answers can't be checked, or None if they can."""
    section = benchmark.section
    if benchmark.source.validator:
        return None
    if section.gold is None and section.target is None:
        return f"{benchmark.source.place} has no reference answer. Give it gold, a target, or a validate function."
    if not _graders(benchmark):
        return f"{benchmark.source.place} has no grader that works without a model. Give it a validate function."
    return None


def _checks_of(benchmark: Benchmark, wanted: Collection[str]) -> Iterator[tuple[str, list[Check]]]:
    """Each check that applies to the benchmark, with the graders of its cell."""
    if SETUP in wanted:
        yield SETUP, [ANY_ANSWER_PASSES]
    if GOLD in wanted and not why_no_gold(benchmark):
        yield GOLD, [ANY_ANSWER_PASSES] if benchmark.source.validator else _graders(benchmark)
    if GOLD in wanted and _graders(benchmark):
        yield EMPTY, _graders(benchmark)


def _graders(benchmark: Benchmark) -> list[Check]:
    """The required graders that work without a model. A likelihood benchmark has none, since it grades no text."""
    if not benchmark.section.generates_text:
        return []
    return [check for check in benchmark.checks if check.required and not check.grader.needs_model]


def _load_benchmark(name: str, sweep: Sweep) -> Benchmark:
    source = TaskSource(sweep, name)
    section = source.section.model_copy(update={"repeats": 1})
    graded = section.graders or section.target
    checks = build_checks(section, source.place, sweep, None) if graded else []
    tasks = _keyed_by_everything(read_tasks(source, checks, partial(_with_gold_or_error, source)))
    source.load_validator()
    return Benchmark(name, section, source, tasks, checks, [])


def _with_gold_or_error(source: TaskSource, task: Located, plain_render: Render) -> Rendered:
    """Render a task with its reference answer. An error is kept with the task, so that the others are still checked."""
    try:
        rendered = plain_render(task)
        return msgspec.structs.replace(rendered, gold=source.renderer.gold(task, rendered.target))
    except LimitError:
        raise
    except InputError as error:
        return Rendered((), None, error=str(error))


def _keyed_by_everything(tasks: Tasks) -> Tasks:
    """The tasks with keys that also cover the row, the targets and the hidden files, since a check sees those too."""
    rendered = map(read_rendered, map(tasks.rendered.__getitem__, range(len(tasks))))
    parts = zip(tasks.digests.prompt.tolist(), tasks.grading_digests.tolist(), rendered, strict=True)
    digests = keys.column(keys.combined(asked, against, keys.text_digest(each.gold)) for asked, against, each in parts)
    return dataclasses.replace(tasks, digests=dataclasses.replace(tasks.digests, key=keys.numbered(digests)))

"""A validation as cells. Each check is a stand-in for a model, whose answer is given."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located
from owed_runner.agents.protocol import TrialInput, TrialSpec
from owed_runner.grading.checks import ANY_ANSWER_PASSES, Check, build_checks
from owed_runner.models.model import Model
from owed_runner.planning.cells import Benchmark, Cell, ResolvedSweep
from owed_runner.records import keys
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.section import within
from owed_runner.tasks.hooks import Hook, load_hook
from owed_runner.tasks.rendered import Rendered, read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Render, Tasks, read_tasks

SETUP, GOLD, EMPTY = "setup", "gold", "empty"
"""The last tries the graders on an empty reply. It only warns."""


@dataclass(frozen=True, eq=False)
class CheckCell(Cell):
    @cached_property
    def kit(self) -> TrialSpec:
        source, name = self.benchmark.source, self.model.name
        if name == EMPTY:
            return TrialSpec(name)
        hooks = (source.setup, source.teardown, self.benchmark.validator if name == GOLD else None)
        setup, teardown, validate = map(self._with_limit, hooks)
        return TrialSpec(
            name, None, False, setup, teardown, validate, kept_bytes=int(source.section.keep_files_mb * 2**20)
        )

    @cached_property
    def manner(self) -> dict[str, Json]:
        hooks = {"setup": self.kit.setup, "validate": self.kit.validate}
        return {key: hook.code.identity for key, hook in hooks.items() if hook}

    def assignment(self, key: bytes, task: int, repeat: int) -> TrialInput:
        tasks = self.benchmark.tasks
        gold = read_rendered(tasks.rendered[task]).gold if self.model.name == GOLD else None
        return TrialInput(key, tasks.rendered[task], 0, gold or "", tasks.rows[task] if self.kit.validate else b"")

    def _with_limit(self, hook: Hook | None) -> Hook | None:
        return hook and dataclasses.replace(hook, timeout=hook.timeout or self.benchmark.section.timeout)


def load_validation(sweep: Sweep, checks: Collection[str], concurrency: int) -> ResolvedSweep:
    """The sweep's models are never looked at, so it needs neither them nor their weights or keys."""
    sweep = dataclasses.replace(sweep, section=sweep.section.model_copy(update={"models": {}}))
    with within(sweep.label):
        if not sweep.section.benchmarks:
            raise InputError("the sweep has no benchmarks. Add a section like [benchmarks.sums].")
        benchmarks = {name: _load_benchmark(name, sweep) for name in sweep.section.benchmarks}
        models = {name: _stand_in(name, sweep, concurrency) for name in (*checks, EMPTY)}
        cells: list[Cell] = [
            CheckCell(models[name], dataclasses.replace(benchmark, checks=graders))
            for benchmark in benchmarks.values()
            for name, graders in _checks_of(benchmark, checks)
        ]
        if not any(cell.model.name != EMPTY for cell in cells):
            raise InputError(f"--only-gold has nothing to check: {why_no_gold(next(iter(benchmarks.values())))}")
    return ResolvedSweep(sweep, models, benchmarks, cells)


def why_no_gold(benchmark: Benchmark) -> str | None:
    section = benchmark.section
    if benchmark.validator:
        return None
    if section.gold is None and section.target is None:
        return f"{benchmark.source.place} has no reference answer. Give it gold, a target, or a validate function."
    if not _graders(benchmark):
        return f"{benchmark.source.place} has no grader that works without a model. Give it a validate function."
    return None


def _checks_of(benchmark: Benchmark, wanted: Collection[str]) -> Iterator[tuple[str, list[Check]]]:
    if SETUP in wanted:
        yield SETUP, [ANY_ANSWER_PASSES]
    if GOLD in wanted and not why_no_gold(benchmark):
        yield GOLD, [ANY_ANSWER_PASSES] if benchmark.validator else _graders(benchmark)
    if GOLD in wanted and _graders(benchmark):
        yield EMPTY, _graders(benchmark)


def _graders(benchmark: Benchmark) -> list[Check]:
    """A likelihood has no reply that could be given."""
    return (
        []
        if benchmark.section.likelihood
        else [check for check in benchmark.checks if check.required and not check.grader.needs_model]
    )


def _load_benchmark(name: str, sweep: Sweep) -> Benchmark:
    source = TaskSource(sweep, name)
    section = source.section.model_copy(update={"repeats": 1})
    graded = section.graders or section.target
    checks = build_checks(section, source.place, sweep, None) if graded else []
    tasks = _keyed_by_everything(read_tasks(source, checks, partial(_with_gold_or_error, source)))
    return Benchmark(
        name, section, source, tasks, checks, [], load_hook(section.validator, f"{source.place}.validate", sweep)
    )


def _with_gold_or_error(source: TaskSource, task: Located, plain_render: Render) -> Rendered:
    """Render a task with its reference answer. An error is kept with the task, so that the others are still checked."""
    try:
        rendered = plain_render(task)
        return msgspec.structs.replace(rendered, gold=source.renderer.gold(task, rendered.target))
    except InputError as error:
        return Rendered((), None, error=str(error))


def _keyed_by_everything(tasks: Tasks) -> Tasks:
    """A check sees the whole row, the targets and the hidden files, which an answer's key leaves out."""
    rendered = map(read_rendered, map(tasks.rendered.__getitem__, range(len(tasks))))
    parts = zip(tasks.digests.prompt.tolist(), tasks.grading_digests.tolist(), rendered, strict=True)
    digests = keys.column(keys.combined(asked, against, keys.text_digest(each.gold)) for asked, against, each in parts)
    return dataclasses.replace(tasks, digests=dataclasses.replace(tasks.digests, key=keys.numbered(digests)))


def _stand_in(name: str, sweep: Sweep, concurrency: int) -> Model:
    section = ModelSection.model_construct(model=name, concurrency=concurrency, max_infra_retries=0)
    return Model(name, section, name, name, sweep.folder)

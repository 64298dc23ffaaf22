"""From a sweep to its cells: every model and benchmark resolved, and every task rendered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from owed_loaders.errors import InputError, suggest
from owed_loaders.rows import Json
from owed_runner.agents.protocol import TrialInput, TrialSpec
from owed_runner.checkpoint.attempts import CellEntry, CheckEntry
from owed_runner.grading.checks import Check, build_checks, unique_name
from owed_runner.models.loading import load_models
from owed_runner.models.model import Model
from owed_runner.plugins.api import INFRA_EXCEPTIONS
from owed_runner.plugins.code import Code
from owed_runner.records import keys
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.schema import PinSection
from owed_runner.sweep.section import dotted, within
from owed_runner.tasks.hooks import Hook
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Tasks, read_tasks


class Metric(msgspec.Struct, frozen=True):
    name: str
    place: str
    code: Code
    timeout: float


@dataclass(frozen=True, eq=False)
class Benchmark:
    name: str
    section: BenchmarkSection
    source: TaskSource
    tasks: Tasks
    checks: list[Check]
    metrics: list[Metric]
    validator: Hook | None = None
    """Loaded only for a validation."""

    @property
    def required(self) -> list[bool]:
        """For each check, whether a trial must pass it."""
        return [check.required for check in self.checks]

    @property
    def code(self) -> list[Code]:
        of_checks = [code for check in self.checks for code in (check.extractor.code, check.grader.code) if code]
        hooks = [hook.code for hook in (self.source.setup, self.source.teardown, self.validator) if hook]
        return [*of_checks, *hooks, *(metric.code for metric in self.metrics)]


@dataclass(frozen=True, eq=False)
class Cell:
    model: Model
    benchmark: Benchmark

    @property
    def name(self) -> str:
        return f"{self.model.name} × {self.benchmark.name}"

    @property
    def repeats(self) -> int:
        return self.benchmark.section.repeats

    @cached_property
    def sampling(self) -> Mapping[str, Json]:
        """Nothing is sampled for a likelihood."""
        section = self.benchmark.section
        return {} if section.likelihood or not self.model.is_served else self.model.section.sampling | section.sampling

    @cached_property
    def raw(self) -> bool:
        section = self.benchmark.section
        return bool(section.likelihood) or (section.api or self.model.section.api) == "completions"

    @cached_property
    def manner(self) -> dict[str, Json]:
        """All else that shapes every answer, besides the model and the sampling."""
        section, setup = self.benchmark.section, self.benchmark.source.setup
        parts: dict[str, Json] = {
            "api": "completions" if self.raw and self.model.is_served else None,
            "setup": setup.code.identity if setup else None,
            "keep_files_mb": section.keep_files_mb if self.model.agent else None,
        }
        return {key: value for key, value in parts.items() if value is not None}

    @cached_property
    def kit(self) -> TrialSpec | None:
        """None where a trial is one call."""
        model, section, source = self.model, self.benchmark.section, self.benchmark.source
        if model.agent is None:
            return None
        infra = INFRA_EXCEPTIONS | set(model.section.infra_exceptions)
        kept = int(section.keep_files_mb * 2**20)
        return TrialSpec(
            model.server,
            model.agent,
            model.is_served,
            source.setup,
            source.teardown,
            None,
            section.timeout,
            kept,
            infra,
        )

    def assignment(self, key: bytes, task: int, repeat: int) -> TrialInput:
        return TrialInput(key, self.benchmark.tasks.rendered[task], repeat)

    @cached_property
    def key(self) -> bytes:
        return keys.cell_key(self.model.identity, self.sampling, self.manner)

    def check(self) -> None:
        """Raises InputError if the model can't be asked as the benchmark says."""
        engine = self.model.engine
        if self.benchmark.section.likelihood and self.model.agent:
            raise InputError("an agent has no likelihoods. Leave it out with the benchmark's models.")
        if self.benchmark.section.likelihood and engine and not engine.likelihoods:
            raise InputError(
                f"likelihood needs the log-probabilities of a prompt, which {self.model.section.engine} doesn't "
                "return. Use vllm or sglang, or leave this model out with the benchmark's models."
            )
        if self.raw and "chat_template_kwargs" in self.sampling:
            raise InputError('sampling sets "chat_template_kwargs", and completions use no chat template. Remove it.')
        self.model.check_sampling(self.sampling)

    @cached_property
    def entry(self) -> CellEntry:
        """The cell as an attempt records it."""
        benchmark = self.benchmark
        return CellEntry(
            model=self.model.name,
            benchmark=benchmark.name,
            source=benchmark.section.source,
            key=self.key.hex(),
            recipe={
                **self.model.identity,
                **benchmark.source.renderer.identity,
                **self.manner,
                "sampling": self.sampling,
            },
            tasks=benchmark.tasks.digests.digest,
            repeats=self.repeats,
            checks={each.name: CheckEntry(each.extractor.identity, each.grader_identity) for each in benchmark.checks},
            metrics={metric.name: metric.code.identity for metric in benchmark.metrics},
            infrastructure=self.model.infrastructure(),
            source_commit=benchmark.tasks.commit,
            group_by=benchmark.section.group_by,
        )


@dataclass(frozen=True)
class ResolvedSweep:
    """A whole sweep, ready to be planned."""

    sweep: Sweep
    models: dict[str, Model]
    benchmarks: dict[str, Benchmark]
    cells: list[Cell]

    @cached_property
    def servers(self) -> dict[str, Model]:
        """For each engine or endpoint, a model that it serves."""
        return {model.server: model for model in self.models.values()}


def resolve_sweep(sweep: Sweep, recorded: Sequence[PinSection]) -> ResolvedSweep:
    with within(sweep.label):
        for table, example in (("models", "small"), ("benchmarks", "sums")):
            if not getattr(sweep.section, table):
                raise InputError(f"the sweep has no {table}. Add a section like [{table}.{example}].")
        models = load_models(sweep, recorded)
        benchmarks = {name: _load_benchmark(name, sweep, models) for name in sweep.section.benchmarks}
        tested = _tested_by_default(models, list(benchmarks.values()))
        if tune := sweep.section.tune:  # Like a judge, a proposer is not tested only for being there.
            tested = {
                name for name in tested if name == tune.model or not models[name].matches_name(tune.proposer)
            } or tested
        cells = [
            Cell(model, benchmark)
            for model in models.values()
            for benchmark in benchmarks.values()
            if any(map(model.matches_name, benchmark.section.models or tested))
        ]
        for cell in cells:
            with within(cell.name):
                cell.check()
                if not sweep.bundle:  # What a run already holds must stay readable.
                    _check_matrix(cell, sweep)
    return ResolvedSweep(sweep, models, benchmarks, cells)


def _check_matrix(cell: Cell, sweep: Sweep) -> None:
    varied, section = sweep.section.models[cell.model.origin].matrix, cell.benchmark.section
    if not section.likelihood and (shared := sorted(varied.keys() & section.sampling.keys())):
        raise InputError(
            f"{dotted(['benchmarks', cell.benchmark.name, 'sampling', shared[0]])} would cancel "
            f"{cell.model.field('matrix')}, and give the same answers several names. Remove one of the two (a preset "
            "or [defaults] may set the first), or leave this model out with the benchmark's models."
        )


def _load_benchmark(name: str, sweep: Sweep, models: Mapping[str, Model]) -> Benchmark:
    section, place = sweep.section.benchmarks[name], dotted(["benchmarks", name])
    for model in section.models or ():
        if not any(each.matches_name(model) for each in models.values()):
            raise InputError(f'{place}.models has "{model}", which is not in the sweep. {suggest(model, models)}')

    source = TaskSource(sweep, name)
    checks = build_checks(section, place, sweep, models)
    metrics = _load_metrics(section, place, sweep)
    return Benchmark(name, section, source, read_tasks(source, checks), checks, metrics)


def _load_metrics(section: BenchmarkSection, place: str, sweep: Sweep) -> list[Metric]:
    metrics: dict[str, Metric] = {}
    for number, table in enumerate(section.metrics):
        with within(here := f"{place}.metrics.{number}"):
            code = sweep.load_code(table.function, table.depends_on)
            name = unique_name(table.name, code.function, metrics)
        metrics[name] = Metric(name, here, code, table.timeout)
    return list(metrics.values())


def _tested_by_default(models: Mapping[str, Model], benchmarks: Sequence[Benchmark]) -> set[str]:
    """Every model that is not only a judge. If all of them judge, all are tested."""
    judges = {name for benchmark in benchmarks for check in benchmark.checks for name in check.grader.asks}
    listed = {name for benchmark in benchmarks for name in benchmark.section.models or ()}
    tested = {
        name for name, model in models.items() if model.server not in judges or any(map(model.matches_name, listed))
    }
    return tested or set(models)

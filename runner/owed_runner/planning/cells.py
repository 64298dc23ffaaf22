"""From a sweep to its cells: every model and benchmark resolved, and every task rendered."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from owed_loaders.errors import InputError, count
from owed_runner.checkpoint.attempts import CellEntry
from owed_runner.models.family import EarlierMembers
from owed_runner.models.loading import load_models
from owed_runner.models.model import Model
from owed_runner.planning.benchmarks import Benchmark, BenchmarkLoader
from owed_runner.planning.limit_variants import ReplyGroup, distinct_limits, reply_groups
from owed_runner.planning.stopping.rule import load_rule
from owed_runner.records import keys
from owed_runner.records.keys import Keys
from owed_runner.solvers import solver_for
from owed_runner.solvers.base import Solver
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.limits import MAX_CELLS, MAX_GRADES, MAX_TRIALS, check_total
from owed_runner.sweep.schema import PinSection
from owed_runner.sweep.section import dotted, within


@dataclass(frozen=True, eq=False)
class Cell:
    """One solver on one benchmark. In a sweep, that is one model on it."""

    solver: Solver
    benchmark: Benchmark

    @property
    def model_name(self) -> str:
        return self.solver.name

    @property
    def name(self) -> str:
        return f"{self.model_name} × {self.benchmark.name}"

    @property
    def repeats(self) -> int:
        return self.benchmark.section.repeats

    @property
    def is_retired(self) -> bool:
        """Whether its model is a family's earlier checkpoint. Such a cell is owed grades, but never an answer."""
        return bool(self.solver.model and self.solver.model.is_retired)

    @property
    def key(self) -> bytes:
        """The digest of its solver's identity. With one identity for all its tasks, it is in every answer's key."""
        return self.solver.identity.key

    @cached_property
    def identity_keys(self) -> frozenset[bytes]:
        """The digests of the identities in its answers' keys. Two cells can share answers only if they share one."""
        return frozenset(each.identity.key for each in self.solver.keyed_tasks)

    @cached_property
    def reply_groups(self) -> list[ReplyGroup]:
        return reply_groups(self.solver, self.benchmark.tasks.digests.key, self.repeats)

    def answer_keys(self) -> Keys:
        """One key for each trial: all the repeats of the first task, then those of the second, and so on."""
        tasks = self.benchmark.tasks.digests.key
        first, *others = self.solver.keyed_tasks
        if not others:
            return keys.answer_keys(first.identity.key, tasks, self.repeats)
        found = np.empty((len(tasks), self.repeats), tasks.dtype)
        for identity, own, _ in (first, *others):
            found[own] = keys.answer_keys(identity.key, tasks[own], self.repeats).reshape(-1, self.repeats)
        return found.ravel()

    @cached_property
    def entry(self) -> CellEntry:
        """The cell as an attempt records it."""
        common, identity, model = self.benchmark.entry, self.solver.identity, self.solver.model
        return replace(
            common,
            model=self.model_name,
            key=self.key.hex(),
            recipe={**identity.model, **common.recipe, **identity.options, "sampling": identity.sampling},
            infrastructure=model.infrastructure if model else {},
            agent_file=model.agent.file.path if model and model.agent else None,
            other_keys=sorted(key.hex() for key in self.identity_keys - {self.key}),
            other_limits=distinct_limits(each.identity for each in self.reply_groups if each.identity.key != self.key),
        )


@dataclass(frozen=True)
class ResolvedSweep:
    """A whole sweep, ready to be planned."""

    sweep: Sweep
    models: dict[str, Model]
    benchmarks: dict[str, Benchmark]
    cells: list[Cell]
    warnings: Sequence[str] = ()
    """Warnings about earlier results of the run that this sweep leaves out."""

    @cached_property
    def current_cells(self) -> list[Cell]:
        """The cells that the sweep itself asks for, without those of retired checkpoints."""
        return [cell for cell in self.cells if not cell.is_retired]

    @cached_property
    def servers(self) -> dict[str, Model]:
        """For each engine or endpoint, a model that it serves."""
        return {model.server: model for model in self.models.values() if not model.is_retired}


def resolve_sweep(sweep: Sweep, recorded: Sequence[PinSection], members: EarlierMembers | None = None) -> ResolvedSweep:
    """Load a sweep's models and tasks, and pair them. `recorded` holds the weights that earlier attempts resolved."""
    with within(sweep.label):
        for table, example in (("models", "small"), ("benchmarks", "sums")):
            if not getattr(sweep.section, table):
                raise InputError(f"the sweep has no {table}. Add a section like [{table}.{example}].")
        loader = BenchmarkLoader(sweep)
        models = load_models(sweep, recorded, loader.found_to_need_likelihoods, members)
        benchmarks = loader.load(models)
        tested = _tested_by_default(models, list(benchmarks.values()))
        if tune := sweep.section.tune:  # Like a judge, a proposer is not tested only for being there.
            tested = {
                name for name in tested if name == tune.model or not models[name].matches_name(tune.proposer)
            } or tested
        benchmarks = {name: _with_stop_rule(each, models, tested) for name, each in benchmarks.items()}
        wanted = {benchmark: _names_tested_on(benchmark, tested) for benchmark in benchmarks.values()}
        pairs = [
            (model, benchmark)
            for model in models.values()
            for benchmark, names in wanted.items()
            if not names.isdisjoint(model.names)
        ]
        if not sweep.bundle:
            _check_size([benchmark for model, benchmark in pairs if not model.is_retired])
        cells = [Cell(solver_for(model, benchmark.source), benchmark) for model, benchmark in pairs]
        for cell in (each for each in cells if not each.is_retired):
            with within(cell.name):
                cell.solver.check()
                if not sweep.bundle:  # What a run already holds must stay readable.
                    _check_matrix(cell, sweep)
    return ResolvedSweep(sweep, models, benchmarks, cells)


def _names_tested_on(benchmark: Benchmark, by_default: set[str]) -> set[str]:
    return {*(benchmark.section.models or by_default), *(each.name for each in benchmark.opponents.values())}


def _with_stop_rule(benchmark: Benchmark, models: Mapping[str, Model], tested: set[str]) -> Benchmark:
    if benchmark.section.stop_when is None:
        return benchmark
    names = _names_tested_on(benchmark, tested)
    own = {name: model for name, model in models.items() if not names.isdisjoint(model.names)}
    graded_by = benchmark.checks, benchmark.metrics
    rule = load_rule(benchmark.section, benchmark.source.place, benchmark.tasks, graded_by, own)
    return dataclasses.replace(benchmark, stop_rule=rule)


def _check_size(of_cells: Sequence[Benchmark]) -> None:
    """Refuse a sweep whose plan would not fit in memory. `of_cells` holds the benchmark of each cell."""
    check_total(len(of_cells), MAX_CELLS, "cells (models × benchmarks)", "Split it into several sweeps.")
    trials = {each: cells * len(each.tasks) * each.section.repeats for each, cells in Counter(of_cells).items()}
    if not trials:
        return
    largest = max(trials, key=trials.__getitem__)
    advice = (
        f"{largest.source.place} has {count(of_cells.count(largest), 'model')} × {count(len(largest.tasks), 'task')} × "
        f"{count(largest.section.repeats, 'repeat')}. Lower repeats, set sample, or split the sweep."
    )
    check_total(sum(trials.values()), MAX_TRIALS, "trials", advice)
    grades = sum(n * (sum(check.asks.values()) or 1) for each, n in trials.items() for check in each.checks)
    check_total(grades, MAX_GRADES, "grades and judges' calls", "Use fewer graders, votes or repeats.")


def _check_matrix(cell: Cell, sweep: Sweep) -> None:
    """Refuse a benchmark whose sampling overrides a value that the model's `matrix` varies."""
    if (model := cell.solver.model) is None:
        return
    overridden = cell.benchmark.section.sampling.keys() & cell.solver.identity.sampling.keys()
    if shared := sorted(sweep.section.models[model.origin].matrix.keys() & overridden):
        raise InputError(
            f"{dotted(['benchmarks', cell.benchmark.name, 'sampling', shared[0]])} would cancel "
            f"{model.field('matrix')}, and give the same answers several names. Remove one of the two (a preset "
            "or [defaults] may set the first), or leave this model out with the benchmark's models."
        )


def _tested_by_default(models: Mapping[str, Model], benchmarks: Sequence[Benchmark]) -> set[str]:
    """Every model that is not only a judge. If all of them judge, all are tested."""
    judges = {name for benchmark in benchmarks for check in benchmark.checks for name in check.asks}
    listed = {name for benchmark in benchmarks for name in benchmark.section.models or ()}
    tested = {name for name, model in models.items() if model.server not in judges or listed.intersection(model.names)}
    return tested or set(models)

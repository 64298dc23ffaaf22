"""Loads a sweep's benchmarks: their tasks, checks, metrics and suites."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from owed_loaders.errors import InputError, suggest
from owed_runner.checkpoint.attempts import CellEntry, CheckEntry
from owed_runner.grading.checks import Check, build_checks
from owed_runner.lm_eval.grader import lm_eval_check
from owed_runner.lm_eval.metric import lm_eval_metric
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.models.model import Model
from owed_runner.planning.scores import Metric, PluginMetric, check_score, load_metrics, score_scales
from owed_runner.planning.stopping.rule import StopRule
from owed_runner.planning.suites import MemberScore, Suite, load_suite
from owed_runner.plugins.code import Code
from owed_runner.solvers import solver_for
from owed_runner.solvers.base import Solver
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.section import dotted
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Tasks, read_tasks


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A benchmark of the sweep, with its tasks read and its graders built."""

    name: str
    section: BenchmarkSection
    source: TaskSource
    tasks: Tasks
    checks: list[Check]
    metrics: list[Metric]
    suites: Sequence[Suite] = ()
    """The suites that include this benchmark."""
    opponents: Mapping[int, Solver] = dataclasses.field(default_factory=dict)
    """The opponent's solver for each pairwise check, by the check's position."""
    stop_rule: StopRule | None = None

    @property
    def plugin_metrics(self) -> list[PluginMetric]:
        return [metric for metric in self.metrics if isinstance(metric, PluginMetric)]

    @property
    def required(self) -> list[bool]:
        """For each check, whether a trial must pass it."""
        return [check.required for check in self.checks]

    @cached_property
    def entry(self) -> CellEntry:
        """What the entries of its cells have in common."""
        return CellEntry(
            model="",
            benchmark=self.name,
            source=self.section.source,
            key="",
            recipe=self.source.identity,
            tasks=self.tasks.digests.digest,
            repeats=self.section.repeats,
            checks={each.name: CheckEntry(each.extractor_identity, each.grader_identity) for each in self.checks},
            metrics={metric.name: metric.identity for metric in self.metrics},
            infrastructure={},
            source_commit=self.tasks.commit,
            group_by=self.section.group_by,
            score=self.section.score,
            suites={suite.name: suite.identity for suite in self.suites},
            has_stop_when=self.section.stop_when is not None,
        )

    @property
    def code(self) -> list[Code]:
        """All of the user's code that it runs."""
        of_checks = [code for check in self.checks for code in (check.extractor.code, check.grader.code) if code]
        hooks = [hook.code for hook in (self.source.setup, self.source.teardown, self.source.validator) if hook]
        return [*of_checks, *hooks, *(metric.code for metric in self.plugin_metrics)]


class BenchmarkLoader:
    """Loads a sweep's benchmarks in two steps, with the models loaded in between.

    A model must know whether it will be asked for likelihoods, which for lm-eval's tasks only their requests show. So
    those are built first. The rest waits for the models, since a check may use one as its judge.
    """

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, sections = sweep, sweep.section.benchmarks
        self._lm_eval = {name: LmEvalSource(sweep, name) for name, each in sections.items() if each.lm_eval}

    @property
    def found_to_need_likelihoods(self) -> list[str]:
        """The benchmarks that ask for likelihoods, though their sections don't set `likelihood`."""
        return [name for name, source in self._lm_eval.items() if source.asks_for_likelihoods]

    def load(self, models: Mapping[str, Model]) -> dict[str, Benchmark]:
        sweep, benchmarks = self._sweep, {}
        for name in sweep.section.benchmarks:
            _check_listed_models(name, sweep, models)
            source = self._lm_eval.get(name)
            benchmarks[name] = _lm_eval_benchmark(source) if source else _native_benchmark(name, sweep, models)
        return _with_suites(benchmarks, sweep)


def _check_listed_models(name: str, sweep: Sweep, models: Mapping[str, Model]) -> None:
    for model in sweep.section.benchmarks[name].models or ():
        if not any(each.matches_name(model) for each in models.values()):
            place = dotted(["benchmarks", name])
            raise InputError(f'{place}.models has "{model}", which is not in the sweep. {suggest(model, models)}')


def _lm_eval_benchmark(source: LmEvalSource) -> Benchmark:
    check, metric = lm_eval_check(source), lm_eval_metric(source)
    metric.scale.check_holds(f"{source.place}.min_score", source.section.min_score)
    section = source.section.model_copy(update={"score": metric.name})
    return Benchmark(source.name, section, source, source.table, [check], [metric])


def _native_benchmark(name: str, sweep: Sweep, models: Mapping[str, Model]) -> Benchmark:
    source = TaskSource(sweep, name)
    section, place = source.section, source.place
    checks = build_checks(section, place, sweep, {own: each for own, each in models.items() if not each.is_retired})
    metrics = load_metrics(section, place, sweep)
    if section.score is None and (
        scoring := [each for each in checks if each.grader.gives_the_score and each.required]
    ):
        section = section.model_copy(update={"score": scoring[0].name})
    check_score(section, place, checks, metrics)
    opponents = {
        position: solver_for(models[check.opponent_model], source)
        for position, check in enumerate(checks)
        if check.opponent_model
    }
    return Benchmark(name, section, source, read_tasks(source, checks), checks, metrics, opponents=opponents)


def _with_suites(benchmarks: Mapping[str, Benchmark], sweep: Sweep) -> dict[str, Benchmark]:
    scores = {
        name: MemberScore(
            each.section.score,
            score_scales(each.section.score, each.checks, each.metrics),
            is_metric=each.section.score not in (None, *(check.name for check in each.checks)),
        )
        for name, each in benchmarks.items()
    }
    suites = [load_suite(name, section, scores) for name, section in sweep.section.suites.items()]
    return {
        name: dataclasses.replace(each, suites=[suite for suite in suites if name in suite.terms])
        for name, each in benchmarks.items()
    }

"""Picks the measure that a benchmark's `score` names, and gives the values of all its metrics."""

import logging
from collections.abc import Iterator

from owed_runner.grading.checks import Check
from owed_runner.lm_eval.metric import LmEvalMetric
from owed_runner.planning.plan import CellState
from owed_runner.planning.scores import LikelihoodMetric, Metric, PluginMetric, score_sources
from owed_runner.plugins.worker import PluginFailure
from owed_runner.results.measures.base import CellData, Measure, NoScore
from owed_runner.results.measures.likelihood import LikelihoodMeasure
from owed_runner.results.measures.lm_eval import LmEvalMeasure, lm_eval_figures
from owed_runner.results.measures.means import PASS_RATE, GraderMean, gives_partial_scores, required_graders
from owed_runner.results.measures.plugin import PluginMeasure, check_in_range, result_of
from owed_runner.sweep.section import dotted

log = logging.getLogger("owed")


def headline_of(cell: CellData) -> Measure:
    """The measure of the cell's score."""
    benchmark = cell.state.cell.benchmark
    if (score := benchmark.section.score) is None:
        return PASS_RATE
    sources = score_sources(score, benchmark.checks, benchmark.metrics)
    if isinstance(first := sources[0], Check):
        return GraderMean(first.name, first.scale)
    if isinstance(first, LikelihoodMetric):
        return LikelihoodMeasure.of(first)
    if isinstance(first, LmEvalMetric):
        return LmEvalMeasure.of(first, cell)
    return PluginMeasure(score, [each for each in sources if isinstance(each, PluginMetric)], cell)


def unset_score_warning(state: CellState) -> str | None:
    """The warning for a benchmark with no `score`, if `owed compare` uses another measure than the other commands."""
    benchmark, graders = state.cell.benchmark, required_graders(state)
    if benchmark.section.score is not None or not gives_partial_scores(state):
        return None
    differ = ", while `owed compare` uses the graders' mean" * (len({each.scale for each in graders}) == 1)
    return (
        f"{benchmark.name} has partial scores. The report and the gate use its pass rate{differ}. For one number "
        f'everywhere, set score = "{graders[0].name}" in [{dotted(["benchmarks", benchmark.name])}].'
    )


def other_measures(cell: CellData) -> Iterator[Measure]:
    """The graders' means and the built-in metrics, which a summary shows whatever the score is."""
    benchmark = cell.state.cell.benchmark
    yield from (GraderMean(check.name, check.scale) for check in benchmark.checks)
    yield from (LikelihoodMeasure.of(each) for each in benchmark.metrics if isinstance(each, LikelihoodMetric))


def metric_values(cell: CellData) -> dict[str, float | None]:
    """Each metric's value, or each figure of one that returns a dict. A figure whose name is taken is METRIC.FIGURE.

    A value is None if the metric fails, if nothing is scored, or if the cell has no processes.
    """
    benchmark = cell.state.cell.benchmark
    values: dict[str, float | None] = {}
    names, score = {metric.name for metric in benchmark.metrics}, benchmark.section.score
    for metric in benchmark.metrics:
        try:
            figures = _figures_of(metric, cell)
        except NoScore as error:
            figures = {metric.name: None}
            # If the score comes from this metric, the summary has a warning of its own.
            if score is None or score_sources(score, benchmark.checks, benchmark.metrics) != [metric]:
                log.warning("%s: %s.", cell.state.cell.name, error)
        for name, value in figures.items():
            is_taken = name in values or (name in names and name != metric.name)
            values[f"{metric.name}.{name}" if is_taken else name] = value
    return values


def _figures_of(metric: Metric, cell: CellData) -> dict[str, float | None]:
    if cell.processes is None or not cell.state.scored.any():
        return {metric.name: None}
    if isinstance(metric, LikelihoodMetric):
        return {metric.name: LikelihoodMeasure.of(metric).value(cell)}
    if isinstance(metric, LmEvalMetric):
        return lm_eval_figures(cell)
    result = result_of(metric, cell)
    if isinstance(result, PluginFailure):
        raise NoScore(f"metric {metric.name} has no value: {result.why}")
    if not isinstance(result, dict):
        check_in_range(metric.name, result, metric.scale)
        return {metric.name: result}
    for name in (name for name, value in result.items() if value is None):
        log.warning("%s: metric %s gives no finite number as %s.", cell.state.cell.name, metric.name, name)
    return result

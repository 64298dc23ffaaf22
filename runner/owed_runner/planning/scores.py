"""A benchmark's metrics, and what its `score` names. Nothing here is in a key, so changing it buys nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from owed_loaders.errors import InputError, listing, suggest
from owed_loaders.rows import Json
from owed_runner.grading.checks import Check, unique_name
from owed_runner.lm_eval.metric import LmEvalMetric
from owed_runner.plugins.code import Code
from owed_runner.plugins.returns import figure_names, spells_out
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.grading_sections import MetricSection
from owed_runner.sweep.scale import ANY_NUMBER, SHARE, Scale
from owed_runner.sweep.section import within

_LIKELIHOOD_SCALES = {
    "perplexity": Scale((1.0, None), higher_is_better=False),
    "word_perplexity": Scale((1.0, None), higher_is_better=False),
    "byte_perplexity": Scale((1.0, None), higher_is_better=False),
    "bits_per_byte": Scale((0.0, None), higher_is_better=False),
}


class _WholeCellMetric:
    """A metric that is computed over all of a cell's trials at once, and is not the mean of a check's grades."""

    def check_to_stop_on(self, score: str, place: str) -> int:
        """Raises InputError, since `stop_when` needs a check whose grades average to the score."""
        raise InputError(
            f"{place} needs a pass rate or a grader's mean, and the score {score} is a metric. "
            "Make a grader the score, or remove stop_when."
        )


@dataclass(frozen=True)
class PluginMetric(_WholeCellMetric):
    """A user's function over all of a cell's scored trials. It returns one figure, or a dict of them."""

    name: str
    place: str
    scale: Scale
    code: Code
    timeout: float
    resamples: int

    @property
    def identity(self) -> dict[str, Json]:
        return self.code.identity | self.scale.differences_from(ANY_NUMBER)

    @cached_property
    def figures(self) -> frozenset[str] | None:
        """The keys that its result can have, if its source shows them."""
        return figure_names(self.code)

    def may_give(self, score: str) -> bool:
        """Whether it can return a dict with this figure, which may also be written METRIC.FIGURE.

        A figure whose name is not in the metric's code must be written that way, or any misspelt score would be
        accepted.
        """
        if self.figures is None:
            return score.startswith(f"{self.name}.") or spells_out(self.code, score)
        return not self.figures.isdisjoint({score, score.removeprefix(f"{self.name}.")})


@dataclass(frozen=True)
class LikelihoodMetric(_WholeCellMetric):
    """A built-in metric of a cell's log-likelihoods, such as perplexity."""

    name: str
    kind: str
    scale: Scale

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": self.kind}


Metric: TypeAlias = PluginMetric | LikelihoodMetric | LmEvalMetric


def load_metrics(section: BenchmarkSection, place: str, sweep: Sweep) -> list[Metric]:
    metrics: dict[str, Metric] = {}
    for number, table in enumerate(section.metrics):
        with within(here := f"{place}.metrics.{number}"):
            if table.function in _LIKELIHOOD_SCALES:
                _check_likelihood_metric(table, section)
                name = unique_name(table.name, table.function, metrics)
                metrics[name] = LikelihoodMetric(name, table.function, _LIKELIHOOD_SCALES[table.function])
                continue
            if table.function.isidentifier():
                raise InputError(
                    f'"{table.function}" is no built-in metric, so it must name a file and a function in it, like '
                    f'"metrics.py:bleu". {suggest(table.function, _LIKELIHOOD_SCALES)}'
                )
            code = sweep.load_code(table.function, table.depends_on)
            name = unique_name(table.name, code.function, metrics)
        metrics[name] = PluginMetric(name, here, table.scale(ANY_NUMBER), code, table.timeout, table.bootstrap_samples)
    return list(metrics.values())


def _check_likelihood_metric(table: MetricSection, section: BenchmarkSection) -> None:
    kind, is_rolling = table.function, section.likelihood == "rolling"
    if extra := sorted(table.model_fields_set - {"function", "name"}):
        raise InputError(f"{kind} is built in, and takes no {extra[0]}. Remove it.")
    if kind != "perplexity" and not is_rolling:
        raise InputError(f'{kind} needs the likelihood of whole texts. Set likelihood = "rolling", or remove it.')
    if kind == "perplexity" and is_rolling:
        raise InputError(
            "perplexity is that of a continuation. For rolling text, use word_perplexity, byte_perplexity or "
            "bits_per_byte."
        )
    if not section.likelihood:
        raise InputError("perplexity needs log-likelihoods, and this benchmark generates replies. Set likelihood.")


def score_sources(score: str, checks: Sequence[Check], metrics: Sequence[Metric]) -> Sequence[Check | Metric]:
    """The grader or the metric that `score` names, or else the users' metrics that may return such a figure."""
    every: list[Check | Metric] = [*checks, *metrics]
    if named := [each for each in every if each.name == score and score in _known_names(each)]:
        return named
    plugins = [each for each in metrics if isinstance(each, PluginMetric) and each.may_give(score)]
    return [each for each in plugins if score.startswith(f"{each.name}.")] or plugins


def score_scales(score: str | None, checks: Sequence[Check], metrics: Sequence[Metric]) -> list[Scale]:
    """The scale of a benchmark's score. There are several only if it is not known which metric will give it."""
    return [SHARE] if score is None else list(dict.fromkeys(s.scale for s in score_sources(score, checks, metrics)))


def _known_names(source: Check | Metric) -> list[str]:
    """Its name, or its figures if it is known to return a dict."""
    return sorted(source.figures) if isinstance(source, PluginMetric) and source.figures else [source.name]


def _why_unknown(score: str, checks: Sequence[Check], metrics: Sequence[Metric]) -> str:
    plugins = [each for each in metrics if isinstance(each, PluginMetric)]
    if named := next((each for each in plugins if each.name == score), None):
        return f"a metric that returns several figures. Choose one: {listing(_known_names(named))}."
    names = [*(each.name for each in checks), *(name for each in metrics for name in _known_names(each))]
    why = f"which names no grader or metric. {suggest(score, names)}"
    if unknown := next((each.name for each in plugins if each.figures is None), None):
        return f'{why} If it is a key of a dict that {unknown} returns, write "{unknown}.{score}".'
    return why


def check_score(section: BenchmarkSection, place: str, checks: Sequence[Check], metrics: Sequence[Metric]) -> None:
    """Refuse a `score` that can name nothing, and a `min_score` that is not on its scale."""
    if (score := section.score) is not None:
        sources = score_sources(score, checks, metrics)
        if not sources:
            raise InputError(f'{place}.score is "{score}", {_why_unknown(score, checks, metrics)}')
        if sum(each.name == score for each in sources) > 1:
            raise InputError(f'{place}.score is "{score}", which names both a grader and a metric. Rename one.')
    scales = score_scales(score, checks, metrics)
    try:
        if len(scales) == 1:
            scales[0].check_holds(f"{place}.min_score", section.min_score)
    except InputError as error:
        if score is None and (metrics or any(not check.scale.is_share for check in checks)):
            raise InputError(f"{error} The score is the pass rate, unless score names a grader or a metric.") from None
        raise

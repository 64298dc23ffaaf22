"""The numbers in a trial's row: its scores as the report counts them, its tokens, and when its answer was bought."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.grading.checks import Check
from owed_runner.grading.verdict import read_grade_payload
from owed_runner.lm_eval.metric import LmEvalMetric
from owed_runner.lm_eval.values import as_number
from owed_runner.models.family import TrainingStep, training_steps
from owed_runner.models.model import Model
from owed_runner.models.request import Request
from owed_runner.planning.plan import CellState
from owed_runner.planning.scores import score_sources
from owed_runner.planning.trial_scores import grader_scores
from owed_runner.plugins.isolation import Processes
from owed_runner.records.keys import Positions
from owed_runner.results.statistics import Values

_CHUNK = 4096


class TrialFigures(NamedTuple):
    """The figures that go into a `TrialRow`. They mean nothing for a trial that has no answer."""

    score: float | None
    graders: Sequence[float | None]
    """In the order of the benchmark's checks."""
    prompt_tokens: int
    completion_tokens: int
    attempt: int
    time: str | None
    step: int | None


def figures_of(state: CellState, checkpoint: Checkpoint, trials: Positions) -> Iterator[TrialFigures]:
    """The figures of each of these trials of the cell."""
    index, checkpoint_step = state.index, training_step(state.cell.solver.model)
    step = checkpoint_step.step if checkpoint_step else None
    of_graders = [grader_scores(state, position) for position in range(len(state.grades))]
    headline = _headline_scores(state, checkpoint, trials, of_graders)
    for start in range(0, len(trials), _CHUNK):
        chunk = trials[start : start + _CHUNK]
        answers = state.answers[chunk]
        columns = zip(
            _numbers(headline[chunk]),
            zip(*(_numbers(scores[chunk]) for scores in of_graders), strict=True),
            index.prompt_tokens[answers].tolist(),
            index.completion_tokens[answers].tolist(),
            index.attempt[answers].tolist(),
            _iso_times(checkpoint.times(answers)),
            [step] * len(chunk),
            strict=True,
        )
        yield from map(TrialFigures._make, columns)


def training_step(model: Model | None) -> TrainingStep | None:
    """None unless the model is a checkpoint. A number that overflows 64 bits is no step, but a hash or a date."""
    found = training_steps({model.name: model}).get(model.name) if model else None
    return found if found and found.step < 2**63 else None


def _headline_scores(
    state: CellState, checkpoint: Checkpoint, trials: Positions, of_graders: Sequence[Values]
) -> Values:
    """A column whose mean is the cell's score, with NaN for no value. Only its entries at `trials` need be right."""
    benchmark = state.cell.benchmark
    if benchmark.section.score is None:
        return np.where(state.scored, state.passed, np.nan)
    source, *_ = score_sources(benchmark.section.score, benchmark.checks, benchmark.metrics)
    if isinstance(source, Check):
        return of_graders[benchmark.checks.index(source)]
    if isinstance(source, LmEvalMetric) and source.is_mean:
        return _lm_eval_scores(state, checkpoint, trials, source)
    return np.full(len(state), np.nan)


def _lm_eval_scores(state: CellState, checkpoint: Checkpoint, trials: Positions, metric: LmEvalMetric) -> Values:
    """Each document's own value of the figure.

    The report scores a generation that failed as an empty reply. That is the worst end of the range, so lm-eval need
    only be started for a figure whose range has no such end.
    """
    scores, graded = np.full(len(state), np.nan), trials[state.graded[trials]]
    for start in range(0, len(graded), _CHUNK):
        chunk = graded[start : start + _CHUNK]
        payloads = checkpoint.payloads_at(state.grades[0, chunk])
        values = (read_grade_payload(payload).values if payload else None for payload in payloads)
        scores[chunk] = [as_number((each or {}).get(metric.name)) for each in values]
    failed, subtasks = [], metric.source.snapshot.header.subtasks
    for trial in trials[state.failed_for_good[trials]].tolist():
        document = metric.source.document(trial // state.cell.repeats)
        is_generated = all(isinstance(request, Request) for request in document.requests)
        if is_generated and metric.name in subtasks[document.subtask].figures:
            failed.append(trial)
    if math.isfinite(metric.scale.worst):
        scores[failed] = metric.scale.worst
    elif failed:
        from owed_runner.results.measures.base import CellData
        from owed_runner.results.measures.lm_eval import values_of_failures

        with Processes() as processes:
            of_empty = values_of_failures(CellData(state, checkpoint, processes), metric.source)
        scores[failed] = [as_number(of_empty.get(trial, {}).get(metric.name)) for trial in failed]
    return scores


def _numbers(values: Values) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _iso_times(seconds: Values) -> list[str | None]:
    """Every text has milliseconds, so that the texts sort and one format parses them all."""
    distinct, positions = np.unique(seconds, return_inverse=True)
    stamps = np.round(distinct * 1000).astype("datetime64[ms]")
    texts = [None if text == "NaT" else text for text in np.datetime_as_string(stamps, timezone="UTC").tolist()]
    return [texts[position] for position in positions.tolist()]

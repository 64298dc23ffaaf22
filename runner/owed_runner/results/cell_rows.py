"""A cell's summary as one flat row, for `owed export --summary`."""

import dataclasses
from dataclasses import dataclass

from owed_runner.models.model import Model
from owed_runner.results.summary import CellSummary
from owed_runner.results.trial_figures import training_step


@dataclass(frozen=True, slots=True)
class CellRow:
    """What `owed export --summary` writes for one cell. A file has a column for each entry of the last four fields."""

    model: str
    benchmark: str
    family: str | None
    step: int | None
    score: float | None
    ci95_low: float | None
    ci95_high: float | None
    standard_error: float | None
    headline: str | None
    """The grader or metric that `score` is of. None for the pass rate."""
    higher_is_better: bool
    complete: bool
    tasks: int
    trials: int
    scored: int
    owed: int
    passed: int
    failed: int
    timeout: int
    truncated: int
    unparsed: int
    infra_error: int
    grader_error: int
    discarded: int
    biased: bool
    retired: bool
    stopped_early: str | None
    prompt_tokens: int
    completion_tokens: int
    majority: float | None
    macro: float | None
    source_commit: str | None
    read_by_fallback: int
    grader_timeouts: int
    graders: dict[str, float | None]
    metrics: dict[str, float | None]
    pass_at: dict[str, float | None]
    pass_all: dict[str, float | None]


def cell_row(cell: CellSummary, model: Model | None) -> CellRow:
    family, step = training_step(model) or (None, None)
    low, high = cell.ci95 or (None, None)
    return CellRow(
        model=cell.model,
        benchmark=cell.benchmark,
        family=family,
        step=step,
        score=cell.score,
        ci95_low=low,
        ci95_high=high,
        standard_error=cell.standard_error,
        headline=cell.score_name,
        higher_is_better=cell.scale.higher_is_better,
        complete=cell.is_finished,
        tasks=cell.tasks,
        trials=cell.trials,
        scored=cell.scored,
        owed=cell.owed,
        passed=cell.passed,
        **dataclasses.asdict(cell.counts),
        discarded=cell.discarded,
        biased=cell.biased,
        retired=cell.retired,
        stopped_early=cell.stopped_early,
        prompt_tokens=cell.tokens.prompt,
        completion_tokens=cell.tokens.completion,
        majority=cell.majority,
        macro=cell.macro,
        source_commit=cell.source_commit,
        read_by_fallback=cell.read_by_fallback,
        grader_timeouts=cell.grader_timeouts,
        graders=cell.graders,
        metrics=cell.metrics,
        pass_at=cell.pass_at,
        pass_all=cell.pass_all,
    )

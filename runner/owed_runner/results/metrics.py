"""Users' metrics, each over all of a cell's scored trials."""

import logging

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.planning.plan import CellState
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes
from owed_runner.results.trials import TrialRow, bytes_of, trial_rows
from owed_runner.sweep.environment import redact

log = logging.getLogger("owed")


def custom_metrics(state: CellState, checkpoint: Checkpoint, processes: Processes | None) -> dict[str, float | None]:
    """Null for a metric that breaks, where nothing is scored, and if no `processes` are given to run it in."""
    metrics = state.cell.benchmark.metrics
    values: dict[str, float | None] = dict.fromkeys(metric.name for metric in metrics)
    if not metrics or processes is None or not state.scored.any():
        return values
    trials = [_trial(row) for row in trial_rows(state, checkpoint) if row.passed is not None]
    for metric in metrics:
        (result,) = processes.of(metric.code, "metric").map([trials], metric.timeout)
        if isinstance(result, float):
            values[metric.name] = result
        else:
            why = redact(getattr(result, "why", ""), state.cell.model.secrets())
            log.warning("%s: metric %s has no value: %s.", state.cell.name, metric.name, why)
    return values


def _trial(row: TrialRow) -> Trial:
    return Trial(
        output=row.output or "",
        extracted=row.extracted,
        target=row.target,
        task=row.task,
        prompt=row.prompt,
        repeat=row.repeat,
        reasoning=row.reasoning,
        truncated=row.truncated,
        id=row.id if isinstance(row.id, int) else str(row.id),
        status=row.status,
        passed=row.passed,
        grades={name: Grade(grade.score, grade.passed, grade.reason) for name, grade in row.grades.items()},
        other_targets=tuple(row.targets[1:]),
        transcript=row.transcript,
        files={name: bytes_of(text) for name, text in row.files.items()},
    )

"""`owed status`: how far a run has got, read from the store while it may be going on elsewhere."""

import dataclasses
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from owed_runner.checkpoint import lease
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.planning.standing import Standing, stand
from owed_runner.results.summary import AttemptSummary, summarise_attempt
from owed_runner.workflows.opening import Target, opened


@dataclass(frozen=True)
class CellStatus:
    model: str
    benchmark: str
    trials: int
    answered: int
    scored: int
    passed: int


@dataclass(frozen=True)
class RunStatus:
    run: str
    state: Literal["running", "complete", "stopped", "killed"]
    complete: bool
    holder: str | None
    attempt: AttemptSummary
    models: dict[str, str]
    """While it runs: what models are waiting for."""
    seconds_left: float | None
    cells: list[CellStatus]


def status_of(target: Target) -> RunStatus:
    """Of the latest attempt's bundle, also when given a sweep file. It runs no plug-in."""
    with opened(target) as (matrix, run):
        standings, entry = stand(matrix.cells, run.checkpoint.index), run.attempts.entries[0]
        holder = lease.live_holder(run.store)
    cells = list(map(_cell_status, standings))
    complete = all(cell.scored == cell.trials for cell in cells)
    attempt = summarise_attempt(entry, standings)
    if holder is None:
        state: Literal["complete", "stopped", "killed"] = (
            "complete" if complete else "stopped" if entry.ended else "killed"
        )
        return RunStatus(run.location, state, complete, None, attempt, {}, None, cells)
    attempt = dataclasses.replace(attempt, stopped=None)
    return RunStatus(
        run.location, "running", complete, str(holder), attempt, entry.states, _left(entry, attempt), cells
    )


def _cell_status(standing: Standing) -> CellStatus:
    counts = (int(mask.sum()) for mask in (standing.replied | standing.lost, standing.scored, standing.passed))
    return CellStatus(standing.cell.model.name, standing.cell.benchmark.name, len(standing), *counts)


def _left(entry: AttemptEntry, attempt: AttemptSummary) -> float | None:
    """At the attempt's average rate so far."""
    elapsed = (datetime.now(UTC) - datetime.fromisoformat(entry.started)).total_seconds()
    planned = sum(cell.to_grade for cell in entry.cells)
    return max(0.0, elapsed * (planned - attempt.graded) / attempt.graded) if attempt.graded else None

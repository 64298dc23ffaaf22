"""What one attempt did and used, for a run's summary, its page and `owed status`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from owed_runner.checkpoint.attempts import AttemptEntry, EngineLaunch
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState
from owed_runner.records.record import Status
from owed_runner.results.spending import Spending, spending_of


@dataclass(frozen=True)
class AttemptSummary:
    """What one attempt did. `number` is None if the run has had no attempt."""

    inferred: int = 0
    graded: int = 0
    launched: list[EngineLaunch] = field(default_factory=list)
    judged: int = 0
    number: int | None = None
    retry_failed: bool = False
    stopped: str | None = None
    """Why the attempt, or some of its models, ended early."""
    usage: Spending = field(default_factory=Spending)
    flags: list[str] = field(default_factory=list)
    """The flags that shaped the attempt's plan, each with its value, as in `--limit 300`."""


def summarise_attempt(entry: AttemptEntry | None, states: Sequence[CellState]) -> AttemptSummary:
    if entry is None:
        return AttemptSummary()
    counts, stopped = (entry.inferred, entry.graded, entry.judged), entry.stopped
    if entry.ended is None:
        counts, stopped = _counted_from_records(entry.number, states), "it is still running, or it was killed"
    (inferred, graded, judged), used = counts, spending_of(entry.usage.values())
    return AttemptSummary(
        inferred, graded, entry.launched, judged, entry.number, entry.retry_failed, stopped, used, flags_of(entry)
    )


def flags_of(entry: AttemptEntry) -> list[str]:
    """An attempt's flags. The first release recorded none, so for its attempts they are inferred from the cells."""
    if entry.flags is not None:
        return entry.flags
    selected = [(cell.model, cell.benchmark) for cell in entry.cells]
    models, benchmarks = (dict.fromkeys(names[part] for names in selected) for part in (0, 1))
    has_more_models = any(model not in models and benchmark in benchmarks for model, benchmark in entry.sweep_cells)
    has_more_benchmarks = any(benchmark not in benchmarks for _, benchmark in entry.sweep_cells)
    chosen = Options(
        [*models] * has_more_models, [*benchmarks] * has_more_benchmarks, entry.limit, retry_failed=entry.retry_failed
    )
    return chosen.flags


def _counted_from_records(number: int, states: Sequence[CellState]) -> tuple[int, int, int]:
    """How many trials an attempt inferred and graded, and how many judge calls it made, by the records that it wrote.

    An attempt that has not ended has no final counts in its entry.
    """
    index, inferred, graded = states[0].index, [], 0
    for state in (each.whole for each in states):
        own_answer = index.attempt[state.answers] == number
        ended = state.replied | state.failed_for_good
        own_grade = (index.attempt[state.grades] == number).any(axis=0)
        inferred.append(state.answers[own_answer & ended & ~index.was_shortened(state.answers)])
        graded += int(((own_grade & state.graded) | (own_answer & state.failed_for_good)).sum())
    calls = index.is_call & (index.attempt == number) & (index.status != Status.INFRA_ERROR.code)
    judges = any(check.asks for state in states for check in state.cell.benchmark.checks)
    return len(np.unique(np.concatenate(inferred))), graded, int(calls.sum()) * judges

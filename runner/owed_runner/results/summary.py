"""The summary: what `owed run --json` and `owed report --json` print. It is counted from narrow columns alone."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from owed_runner.checkpoint.attempts import AttemptEntry, EngineLaunch
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.run import Run
from owed_runner.grading.checks import main_check
from owed_runner.grading.verdict import NO_VOTE, UNKNOWN_VOTE
from owed_runner.planning.plan import CellState
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes
from owed_runner.records import keys
from owed_runner.records.record import Status
from owed_runner.results import statistics
from owed_runner.results.spending import Savings, Spending, savings_of, spending_of
from owed_runner.results.trials import TrialRow, bytes_of, trial_rows
from owed_runner.sweep.environment import redact
from owed_runner.tasks.table import Groups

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
            model = state.cell.solver.model
            why = redact(getattr(result, "why", ""), model.secrets() if model else {})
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


@dataclass(frozen=True)
class GroupSummary:
    tasks: int
    scored: int
    passed: int
    score: float | None
    ci95: tuple[float, float] | None


def by_group(groups: Groups | None, scored: statistics.Counts, passed: statistics.Counts) -> dict[str, GroupSummary]:
    """`scored` and `passed` have an entry for each of the first tasks."""
    if groups is None:
        return {}
    numbers = groups.of_task[: len(scored)]
    order = np.argsort(numbers, kind="stable")
    summaries = {}
    for tasks in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        total, good = int(scored[tasks].sum()), int(passed[tasks].sum())
        interval = statistics.interval(scored[tasks], passed[tasks])
        summary = GroupSummary(len(tasks), total, good, good / total if total else None, interval)
        summaries[groups.names[numbers[tasks[0]]]] = summary
    return dict(sorted(summaries.items()))


def macro_average(groups: dict[str, GroupSummary]) -> float | None:
    """Each group counts the same, whatever its size. One with nothing scored is left out."""
    scores = [group.score for group in groups.values() if group.score is not None]
    return sum(scores) / len(scores) if scores else None


@dataclass(frozen=True)
class Counts:
    failed: int
    timeout: int
    truncated: int
    unparsed: int
    infra_error: int
    grader_error: int


@dataclass(frozen=True)
class Tokens:
    prompt: int
    completion: int


@dataclass(frozen=True)
class CellSummary:
    model: str
    benchmark: str
    tasks: int
    trials: int
    scored: int
    passed: int
    score: float | None
    ci95: tuple[float, float] | None
    counts: Counts
    pass_at: dict[str, float | None]
    pass_all: dict[str, float | None]
    majority: float | None
    """With repeats: the share of tasks whose most frequent answer passes."""
    metrics: dict[str, float | None]
    tokens: Tokens
    owed: int
    graders: dict[str, float | None]
    """Each grader's mean score over the scored trials."""
    groups: dict[str, GroupSummary]
    micro: float | None
    """With `group_by`: the average over trials, which is `score`."""
    macro: float | None
    """With `group_by`: the average over groups."""
    source_commit: str | None


@dataclass(frozen=True)
class AttemptSummary:
    inferred: int = 0
    graded: int = 0
    launched: list[EngineLaunch] = field(default_factory=list)
    judged: int = 0
    number: int | None = None
    retry_failed: bool = False
    stopped: str | None = None
    """Why it ended early, or why some of its models did."""
    usage: Spending = field(default_factory=Spending)


@dataclass(frozen=True)
class Summary:
    run: str
    complete: bool
    attempt: AttemptSummary
    cells: list[CellSummary]
    usage: Spending
    """Of all the run's attempts."""
    saved: Savings
    """By the latest attempt."""


def summary_of(
    run: Run, states: Sequence[CellState], cells: Sequence[CellSummary], entry: AttemptEntry | None
) -> Summary:
    used = spending_of(each for attempt in run.attempts.entries for each in attempt.usage.values())
    complete, saved = not any(cell.owed for cell in cells), savings_of(entry, run.attempts.entries, states)
    return Summary(run.location, complete, summarise_attempt(entry, states), list(cells), used, saved)


def summarise_cell(state: CellState, checkpoint: Checkpoint, processes: Processes | None) -> CellSummary:
    cell, index = state.cell, state.index
    scored, passed = (mask.reshape(-1, cell.repeats).sum(axis=1) for mask in (state.scored, state.passed))
    total, good = int(scored.sum()), int(passed.sum())
    score, groups = good / total if total else None, by_group(cell.benchmark.tasks.groups, scored, passed)
    counts = Counts(
        failed=int(index.has(Status.FAILED, state.answers).sum()),
        timeout=int(state.timed_out.sum()),
        truncated=int(index.truncated[state.answers].sum()),
        unparsed=int(index.unparsed[state.grades].any(axis=0).sum()),
        infra_error=int(index.has(Status.INFRA_ERROR, state.answers).sum()),
        grader_error=int(index.has(Status.GRADER_ERROR, state.grades).any(axis=0).sum()),
    )
    return CellSummary(
        model=cell.model_name,
        benchmark=cell.benchmark.name,
        tasks=len(scored),
        trials=len(state),
        scored=total,
        passed=good,
        score=score,
        ci95=statistics.interval(scored, passed),
        counts=counts,
        pass_at=statistics.pass_at(scored, passed, cell.repeats),
        pass_all=statistics.pass_all(scored, passed, cell.repeats),
        majority=_majority(state),
        metrics=custom_metrics(state, checkpoint, processes),
        tokens=Tokens(*(int(column[state.answers].sum()) for column in (index.prompt_tokens, index.completion_tokens))),
        owed=len(state) - total,
        graders={
            check.name: float(index.score[found[state.graded]].sum()) / total if total else None
            for check, found in zip(cell.benchmark.checks, state.grades, strict=True)
        },
        groups=groups,
        micro=score if groups else None,
        macro=macro_average(groups),
        source_commit=cell.benchmark.tasks.commit,
    )


def _majority(state: CellState) -> float | None:
    """Over the tasks that have all their repeats scored. A grade's digest is that of its answer in canonical form."""
    if (repeats := state.cell.repeats) == 1:
        return None
    ballots = state.index.digest[state.grades[main_check(state.cell.benchmark.checks)]]
    if (state.graded & (ballots == np.void(UNKNOWN_VOTE))).any():
        return None  # An earlier release graded it.
    answers = np.where(state.graded & (ballots != np.void(NO_VOTE)), keys.find(ballots, ballots), -1)
    whole = state.scored.reshape(-1, repeats).all(axis=1)
    return statistics.majority(answers.reshape(-1, repeats)[whole], state.passed.reshape(-1, repeats)[whole])


def summarise_attempt(entry: AttemptEntry | None, states: Sequence[CellState]) -> AttemptSummary:
    if entry is None:
        return AttemptSummary()
    counts, stopped = (entry.inferred, entry.graded, entry.judged), entry.stopped
    if entry.ended is None:
        counts, stopped = _counted_from_records(entry.number, states), "it is still running, or it was killed"
    (inferred, graded, judged), used = counts, spending_of(entry.usage.values())
    return AttemptSummary(inferred, graded, entry.launched, judged, entry.number, entry.retry_failed, stopped, used)


def _counted_from_records(number: int, states: Sequence[CellState]) -> tuple[int, int, int]:
    index, inferred, graded = states[0].index, [], 0
    for state in states:
        own_answer = index.attempt[state.answers] == number
        own_grade = (index.attempt[state.grades] == number).any(axis=0)
        inferred.append(state.answers[own_answer & (state.replied | state.failed_for_good)])
        graded += int(((own_grade & state.graded) | (own_answer & state.failed_for_good)).sum())
    calls = index.is_call & (index.attempt == number) & (index.status != Status.INFRA_ERROR.code)
    judges = any(check.grader.asks for state in states for check in state.cell.benchmark.checks)
    return len(np.unique(np.concatenate(inferred))), graded, int(calls.sum()) * judges

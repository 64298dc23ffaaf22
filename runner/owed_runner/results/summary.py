"""A run's summary, which `owed run --json` and `owed report --json` print.

It is counted from the checkpoint's index. Payloads are read only for the user's own metrics, which are given the whole
trials, and for the few replies that `copies.py` samples.
"""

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
from owed_runner.results.copies import copies_warning
from owed_runner.results.spending import Savings, Spending, savings_of, spending_of
from owed_runner.results.trials import TrialRow, bytes_of, trial_rows
from owed_runner.sweep.environment import redact
from owed_runner.tasks.table import Groups

log = logging.getLogger("owed")


@dataclass(frozen=True)
class Counts:
    """How many of a cell's trials had each kind of problem."""

    failed: int
    timeout: int
    truncated: int
    unparsed: int
    infra_error: int
    grader_error: int


@dataclass(frozen=True)
class Tokens:
    """The tokens of a cell's answers."""

    prompt: int
    completion: int


@dataclass(frozen=True)
class GroupSummary:
    """The score of the tasks that have one value in the benchmark's `group_by` column."""

    tasks: int
    scored: int
    passed: int
    score: float | None
    ci95: tuple[float, float] | None


@dataclass(frozen=True)
class CellSummary:
    """One model's scores on one benchmark."""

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
    """How many trials have no score yet."""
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


@dataclass(frozen=True)
class Summary:
    """A run's scores, its latest attempt, and what it has cost."""

    run: str
    complete: bool
    attempt: AttemptSummary
    cells: list[CellSummary]
    usage: Spending
    """What all the run's attempts used together."""
    saved: Savings
    """What the latest attempt saved by resuming."""
    warnings: list[str] = field(default_factory=list, kw_only=True)
    """Reasons to doubt a score, each with what to do."""


def summary_of(
    run: Run, states: Sequence[CellState], cells: Sequence[CellSummary], entry: AttemptEntry | None
) -> Summary:
    """Put the cells' summaries together with the run's spending. `entry` is the latest attempt, if there is one."""
    used = spending_of(each for attempt in run.attempts.entries for each in attempt.usage.values())
    complete, saved = not any(cell.owed for cell in cells), savings_of(entry, run.attempts.entries, states)
    by_name = {(each.cell.model_name, each.cell.benchmark.name): each for each in states}
    shown = (by_name[cell.model, cell.benchmark].first(cell.tasks) for cell in cells)
    warnings = [warning for state in shown if (warning := copies_warning(state, run.checkpoint))]
    attempt = summarise_attempt(entry, states)
    return Summary(run.location, complete, attempt, list(cells), used, saved, warnings=warnings)


def summarise_cell(state: CellState, checkpoint: Checkpoint, processes: Processes | None) -> CellSummary:
    """Count a cell's scores. The user's metrics run in `processes`, and are None without them."""
    cell, index = state.cell, state.index
    scored, passed = (mask.reshape(-1, cell.repeats).sum(axis=1) for mask in (state.scored, state.passed))
    total, total_passed = int(scored.sum()), int(passed.sum())
    score = total_passed / total if total else None
    groups = _group_summaries(cell.benchmark.tasks.groups, scored, passed)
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
        passed=total_passed,
        score=score,
        ci95=statistics.interval(scored, passed),
        counts=counts,
        pass_at=statistics.pass_at(scored, passed, cell.repeats),
        pass_all=statistics.pass_all(scored, passed, cell.repeats),
        majority=_majority(state),
        metrics=_custom_metrics(state, checkpoint, processes),
        tokens=Tokens(*(int(column[state.answers].sum()) for column in (index.prompt_tokens, index.completion_tokens))),
        owed=len(state) - total,
        graders={
            check.name: float(index.score[found[state.graded]].sum()) / total if total else None
            for check, found in zip(cell.benchmark.checks, state.grades, strict=True)
        },
        groups=groups,
        micro=score if groups else None,
        macro=_macro_average(groups),
        source_commit=cell.benchmark.tasks.commit,
    )


def summarise_attempt(entry: AttemptEntry | None, states: Sequence[CellState]) -> AttemptSummary:
    if entry is None:
        return AttemptSummary()
    counts, stopped = (entry.inferred, entry.graded, entry.judged), entry.stopped
    if entry.ended is None:
        counts, stopped = _counted_from_records(entry.number, states), "it is still running, or it was killed"
    (inferred, graded, judged), used = counts, spending_of(entry.usage.values())
    return AttemptSummary(inferred, graded, entry.launched, judged, entry.number, entry.retry_failed, stopped, used)


def _counted_from_records(number: int, states: Sequence[CellState]) -> tuple[int, int, int]:
    """How many trials an attempt inferred and graded, and how many judge calls it made, by the records that it wrote.

    An attempt that has not ended has no final counts in its entry.
    """
    index, inferred, graded = states[0].index, [], 0
    for state in states:
        own_answer = index.attempt[state.answers] == number
        own_grade = (index.attempt[state.grades] == number).any(axis=0)
        inferred.append(state.answers[own_answer & (state.replied | state.failed_for_good)])
        graded += int(((own_grade & state.graded) | (own_answer & state.failed_for_good)).sum())
    calls = index.is_call & (index.attempt == number) & (index.status != Status.INFRA_ERROR.code)
    judges = any(check.grader.asks for state in states for check in state.cell.benchmark.checks)
    return len(np.unique(np.concatenate(inferred))), graded, int(calls.sum()) * judges


def _majority(state: CellState) -> float | None:
    """The majority-vote score, over the tasks that have all their repeats scored.

    A grade's digest is that of its extracted answer in canonical form, so equal answers cast the same vote.
    """
    if (repeats := state.cell.repeats) == 1:
        return None
    votes = state.index.digest[state.grades[main_check(state.cell.benchmark.checks)]]
    if (state.graded & (votes == np.void(UNKNOWN_VOTE))).any():
        return None  # An earlier release graded some trial, and recorded no vote.
    answers = np.where(state.graded & (votes != np.void(NO_VOTE)), keys.find(votes, votes), -1)
    fully_scored = state.scored.reshape(-1, repeats).all(axis=1)
    return statistics.majority(
        answers.reshape(-1, repeats)[fully_scored], state.passed.reshape(-1, repeats)[fully_scored]
    )


def _group_summaries(
    groups: Groups | None, scored: statistics.Counts, passed: statistics.Counts
) -> dict[str, GroupSummary]:
    """The score of each group. `scored` and `passed` count by task, and under `--limit` cover only the first tasks."""
    if groups is None:
        return {}
    numbers = groups.of_task[: len(scored)]
    order = np.argsort(numbers, kind="stable")
    summaries = {}
    for tasks in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        total, total_passed = int(scored[tasks].sum()), int(passed[tasks].sum())
        interval = statistics.interval(scored[tasks], passed[tasks])
        summary = GroupSummary(len(tasks), total, total_passed, total_passed / total if total else None, interval)
        summaries[groups.names[numbers[tasks[0]]]] = summary
    return dict(sorted(summaries.items()))


def _macro_average(groups: dict[str, GroupSummary]) -> float | None:
    """The mean of the groups' scores, whatever their sizes. A group with nothing scored is left out."""
    scores = [group.score for group in groups.values() if group.score is not None]
    return sum(scores) / len(scores) if scores else None


def _custom_metrics(state: CellState, checkpoint: Checkpoint, processes: Processes | None) -> dict[str, float | None]:
    """Run each of the user's metrics over all of the cell's scored trials.

    A value is None if the metric fails, if nothing is scored, or if no `processes` are given to run it in.
    """
    metrics = state.cell.benchmark.plugin_metrics
    values: dict[str, float | None] = dict.fromkeys(metric.name for metric in metrics)
    if not metrics or processes is None or not state.scored.any():
        return values
    trials = [_metric_trial(row) for row in trial_rows(state, checkpoint) if row.passed is not None]
    for metric in metrics:
        (result,) = processes.of(metric.code, "metric").map([trials], metric.timeout)
        if isinstance(result, float):
            values[metric.name] = result
        else:
            model = state.cell.solver.model
            secrets = state.cell.benchmark.source.sweep.secrets | (model.secrets() if model else {})
            why = redact(getattr(result, "why", ""), secrets)
            log.warning("%s: metric %s has no value: %s.", state.cell.name, metric.name, why)
    return values


def _metric_trial(row: TrialRow) -> Trial:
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

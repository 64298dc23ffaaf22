"""The summary: what `owed run --json` and `owed report --json` print. It is counted from narrow columns alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from owed_runner.checkpoint.attempts import AttemptEntry, EngineLaunch
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.run import Run
from owed_runner.grading.checks import main_check
from owed_runner.grading.verdict import ABSTAINS, UNKNOWN
from owed_runner.planning.standing import Standing
from owed_runner.plugins.isolation import Processes
from owed_runner.records import keys
from owed_runner.records.status import Status
from owed_runner.results import statistics
from owed_runner.results.groups import GroupSummary, by_group, macro_average
from owed_runner.results.metrics import custom_metrics
from owed_runner.results.savings import Savings, savings_of
from owed_runner.results.spending import Spending, spending_of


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
    run: Run, standings: Sequence[Standing], cells: Sequence[CellSummary], entry: AttemptEntry | None
) -> Summary:
    used = spending_of(each for attempt in run.attempts.entries for each in attempt.usage.values())
    complete, saved = not any(cell.owed for cell in cells), savings_of(entry, run.attempts.entries, standings)
    return Summary(run.location, complete, summarise_attempt(entry, standings), list(cells), used, saved)


def summarise_cell(standing: Standing, checkpoint: Checkpoint, processes: Processes | None) -> CellSummary:
    cell, index = standing.cell, standing.index
    scored, passed = (mask.reshape(-1, cell.repeats).sum(axis=1) for mask in (standing.scored, standing.passed))
    total, good = int(scored.sum()), int(passed.sum())
    score, groups = good / total if total else None, by_group(cell.benchmark.tasks.groups, scored, passed)
    counts = Counts(
        failed=int(index.has(Status.FAILED, standing.answers).sum()),
        timeout=int(standing.timed_out.sum()),
        truncated=int(index.truncated[standing.answers].sum()),
        unparsed=int(index.unparsed[standing.grades].any(axis=0).sum()),
        infra_error=int(index.has(Status.INFRA_ERROR, standing.answers).sum()),
        grader_error=int(index.has(Status.GRADER_ERROR, standing.grades).any(axis=0).sum()),
    )
    return CellSummary(
        model=cell.model.name,
        benchmark=cell.benchmark.name,
        tasks=len(scored),
        trials=len(standing),
        scored=total,
        passed=good,
        score=score,
        ci95=statistics.interval(scored, passed),
        counts=counts,
        pass_at=statistics.pass_at(scored, passed, cell.repeats),
        pass_all=statistics.pass_all(scored, passed, cell.repeats),
        majority=_majority(standing),
        metrics=custom_metrics(standing, checkpoint, processes),
        tokens=Tokens(
            *(int(column[standing.answers].sum()) for column in (index.prompt_tokens, index.completion_tokens))
        ),
        owed=len(standing) - total,
        graders={
            check.name: float(index.score[found[standing.graded]].sum()) / total if total else None
            for check, found in zip(cell.benchmark.checks, standing.grades, strict=True)
        },
        groups=groups,
        micro=score if groups else None,
        macro=macro_average(groups),
        source_commit=cell.benchmark.tasks.commit,
    )


def _majority(standing: Standing) -> float | None:
    """Over the tasks that have all their repeats scored. A grade's digest is that of its answer in canonical form."""
    if (repeats := standing.cell.repeats) == 1:
        return None
    ballots = standing.index.digest[standing.grades[main_check(standing.cell.benchmark.checks)]]
    if (standing.graded & (ballots == np.void(UNKNOWN))).any():
        return None  # An earlier release graded it.
    answers = np.where(standing.graded & (ballots != np.void(ABSTAINS)), keys.find(ballots, ballots), -1)
    whole = standing.scored.reshape(-1, repeats).all(axis=1)
    return statistics.majority(answers.reshape(-1, repeats)[whole], standing.passed.reshape(-1, repeats)[whole])


def summarise_attempt(entry: AttemptEntry | None, standings: Sequence[Standing]) -> AttemptSummary:
    if entry is None:
        return AttemptSummary()
    counts, stopped = (entry.inferred, entry.graded, entry.judged), entry.stopped
    if entry.ended is None:
        counts, stopped = _counted_from_records(entry.number, standings), "it is still running, or it was killed"
    (inferred, graded, judged), used = counts, spending_of(entry.usage.values())
    return AttemptSummary(inferred, graded, entry.launched, judged, entry.number, entry.retry_failed, stopped, used)


def _counted_from_records(number: int, standings: Sequence[Standing]) -> tuple[int, int, int]:
    index, inferred, graded = standings[0].index, [], 0
    for standing in standings:
        own_answer = index.attempt[standing.answers] == number
        own_grade = (index.attempt[standing.grades] == number).any(axis=0)
        inferred.append(standing.answers[own_answer & (standing.replied | standing.lost)])
        graded += int(((own_grade & standing.graded) | (own_answer & standing.lost)).sum())
    calls = index.is_call & (index.attempt == number) & (index.status != Status.INFRA_ERROR.code)
    judges = any(check.grader.asks for standing in standings for check in standing.cell.benchmark.checks)
    return len(np.unique(np.concatenate(inferred))), graded, int(calls.sum()) * judges

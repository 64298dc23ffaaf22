"""What the checks say of each task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from owed_loaders.rows import Json
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.grading.verdict import read_remarks
from owed_runner.models.outcome import Payload, read_payload
from owed_runner.planning.standing import Standing
from owed_runner.records.keys import Mask, Positions
from owed_runner.records.status import Status
from owed_runner.solving.rendered import read_rendered

Verdict: TypeAlias = Literal["error", "timeout", "invalid", "owed", "valid"]
RANKS: tuple[Verdict, ...] = ("error", "timeout", "invalid", "owed", "valid")
"""Across a task's checks, the earliest here counts."""
_HUNG = "it gave no result in"
_CHUNK = 4096


@dataclass(frozen=True)
class CheckResult:
    status: Verdict
    reason: str | None = None
    teardown_error: str | None = None


@dataclass(frozen=True)
class TaskResult:
    """A row of results.jsonl."""

    benchmark: str
    id: Json
    position: int
    status: Verdict
    reason: str | None
    checks: dict[str, CheckResult]


def task_results(standings: Sequence[Standing], checkpoint: Checkpoint) -> Iterator[TaskResult]:
    """`standings` are the checks of one benchmark."""
    benchmark, names = standings[0].cell.benchmark, [each.cell.model.name for each in standings]
    for task, results in enumerate(zip(*(_check_results(each, checkpoint) for each in standings), strict=True)):
        worst = min(results, key=lambda result: RANKS.index(result.status))
        name = benchmark.tasks.id_of(task, benchmark.tasks.row(task))
        yield TaskResult(benchmark.name, name, task, worst.status, worst.reason, dict(zip(names, results, strict=True)))


def ran_in(attempt: int, standing: Standing) -> Mask:
    index = standing.index
    ran: Mask = (index.attempt[_shown(standing)] == attempt).any(axis=0)
    return ran


def _shown(standing: Standing) -> Positions:
    """The answer's record, and then each grade's. For what is still owed, the last try is the one to tell of."""
    index, found = standing.index, np.vstack([standing.answers, standing.grades])
    owed = (found >= 0) & ~np.vstack([standing.replied | standing.lost, standing.has_grade])
    if owed.any():
        found[owed] = index.latest(index.key[found[owed]])
    return found


def _check_results(standing: Standing, checkpoint: Checkpoint) -> Iterator[CheckResult]:
    found = _shown(standing)
    for start in range(0, len(standing), _CHUNK):
        answers, *grades = (checkpoint.payloads_at(each) for each in found[:, start : start + _CHUNK])
        for task, (answer, *remarks) in enumerate(zip(answers, *grades, strict=True), start):
            if answer is None:
                yield CheckResult("owed")
                continue
            payload = read_payload(answer)
            status, reason = _of_answer(standing, task, found[0, task], payload) or _of_grades(standing, task, remarks)
            yield CheckResult(status, reason, payload.teardown_error)


def _of_answer(standing: Standing, task: int, record: int, payload: Payload) -> tuple[Verdict, str] | None:
    if payload.reply:
        return None
    if standing.index.status[record] == Status.FAILED.code:
        # A fault names a line, which may have moved since.
        return "invalid", read_rendered(standing.cell.benchmark.tasks.rendered[task]).fault or payload.errors[-1]
    return "timeout" if standing.index.status[record] == Status.TIMEOUT.code else "error", payload.errors[-1]


def _of_grades(standing: Standing, task: int, stored: Sequence[bytes | None]) -> tuple[Verdict, str | None]:
    results: list[tuple[Verdict, str | None]] = [("valid", None)]
    for check, record, payload in zip(standing.cell.benchmark.checks, standing.grades[:, task], stored, strict=True):
        remarks = read_remarks(payload) if payload else None
        if remarks is None:
            results.append(("owed", None))
        elif remarks.error is not None:
            results.append(("timeout" if _HUNG in remarks.error else "error", f"{check.name}: {remarks.error}"))
        elif standing.index.unparsed[record]:
            results.append(
                ("invalid", f"{check.name}: the extractor finds nothing in the reference answer, which gold can word")
            )
        elif not standing.index.passed[record]:
            results.append(
                ("invalid", f"{check.name} fails the reference answer{f': {remarks.reason}' if remarks.reason else ''}")
            )
    return min(results, key=lambda result: RANKS.index(result[0]))

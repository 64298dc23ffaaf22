"""What the checks say of each task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from owed_loaders.rows import Json
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.grading.verdict import read_grade_payload
from owed_runner.models.outcome import Payload, read_payload
from owed_runner.planning.plan import CellState
from owed_runner.plugins.worker import TIMED_OUT
from owed_runner.records.keys import Mask, Positions
from owed_runner.records.record import Status
from owed_runner.sweep.scale import SHARE
from owed_runner.tasks.rendered import read_rendered

Verdict: TypeAlias = Literal["error", "timeout", "invalid", "owed", "valid"]
RANKS: tuple[Verdict, ...] = ("error", "timeout", "invalid", "owed", "valid")
"""If a task's checks give different verdicts, the one that is listed first here is the task's."""
_CHUNK = 4096


@dataclass(frozen=True)
class CheckResult:
    """One check's verdict on one task."""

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


def task_results(states: Sequence[CellState], checkpoint: Checkpoint) -> Iterator[TaskResult]:
    """Each task's result, from the cells of one benchmark's checks."""
    benchmark, names = states[0].cell.benchmark, [each.cell.model_name for each in states]
    for task, results in enumerate(zip(*(_check_results(each, checkpoint) for each in states), strict=True)):
        worst = min(results, key=lambda result: RANKS.index(result.status))
        name = benchmark.tasks.id_of(task, benchmark.tasks.row(task))
        yield TaskResult(benchmark.name, name, task, worst.status, worst.reason, dict(zip(names, results, strict=True)))


def ran_in(attempt: int, state: CellState) -> Mask:
    """The tasks on which this attempt ran the check."""
    index = state.index
    ran: Mask = (index.attempt[_records(state)] == attempt).any(axis=0)
    return ran


def _records(state: CellState) -> Positions:
    """The index positions of each task's answer (row 0) and grades (a row for each check).

    For a result that is still owed, it is the record of the latest try.
    """
    index, found = state.index, np.vstack([state.answers, state.grades])
    owed = (found >= 0) & ~np.vstack([state.replied | state.failed_for_good, state.has_grade])
    if owed.any():
        found[owed] = index.latest(index.key[found[owed]])
    return found


def _check_results(state: CellState, checkpoint: Checkpoint) -> Iterator[CheckResult]:
    found = _records(state)
    for start in range(0, len(state), _CHUNK):
        answers, *grades = (checkpoint.payloads_at(each) for each in found[:, start : start + _CHUNK])
        for task, (answer, *stored_grades) in enumerate(zip(answers, *grades, strict=True), start):
            if answer is None:
                yield CheckResult("owed")
                continue
            payload = read_payload(answer)
            status, reason = _of_answer(state, task, found[0, task], payload) or _of_grades(state, task, stored_grades)
            yield CheckResult(status, reason, payload.teardown_error)


def _of_answer(state: CellState, task: int, record: int, payload: Payload) -> tuple[Verdict, str] | None:
    if payload.reply:
        return None
    if state.index.status[record] == Status.FAILED.code:
        # A rendering error names a line, which may have moved, so today's is preferred to the stored one.
        return "invalid", read_rendered(state.cell.benchmark.tasks.rendered[task]).error or payload.errors[-1]
    return "timeout" if state.index.status[record] == Status.TIMEOUT.code else "error", payload.errors[-1]


def _of_grades(state: CellState, task: int, stored: Sequence[bytes | None]) -> tuple[Verdict, str | None]:
    results: list[tuple[Verdict, str | None]] = [("valid", None)]
    for check, record, payload in zip(state.cell.benchmark.checks, state.grades[:, task], stored, strict=True):
        grade = read_grade_payload(payload) if payload else None
        if grade is None:
            results.append(("owed", None))
        elif grade.error is not None:
            results.append(("timeout" if TIMED_OUT in grade.error else "error", f"{check.name}: {grade.error}"))
        elif state.index.status[record] == Status.TIMEOUT.code:
            results.append(("timeout", f"{check.name}: {grade.reason}"))
        elif state.index.unparsed[record]:
            results.append(
                ("invalid", f"{check.name}: the extractor finds nothing in the reference answer. Reword that with gold")
            )
        elif not state.index.passed[record]:
            why = f"{check.name} fails the reference answer"
            if check.scale != SHARE:
                why += f" (score {state.index.score[record]:g}, threshold {check.threshold:g})"
            results.append(("invalid", f"{why}: {grade.reason}" if grade.reason else why))
    return min(results, key=lambda result: RANKS.index(result[0]))

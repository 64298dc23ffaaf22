"""One cell's share of an attempt: its answers are bought, and each goes on to the checks that lack it."""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from owed_runner.checkpoint.checkpoint import RecordRef
from owed_runner.grading.checks import Check
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call, LikelihoodRequest, Request, for_repeat
from owed_runner.planning.plan import CellWork
from owed_runner.records.keys import Positions
from owed_runner.records.record import Record, Status
from owed_runner.running.agent_scheduler import AgentScheduler
from owed_runner.running.grading import Answer, Desk, GradeQueue
from owed_runner.running.progress import CellProgress
from owed_runner.tasks.lines import Lines
from owed_runner.tasks.rendered import read_raw_rendered

_SHORTEST, _LONG, _LONGEST = 16, 256, 1024
_TELLING_BYTES = 300
_MESSAGE = b'{"role":'


def prefix_batches(trials: Positions, repeats: int, rendered: Lines) -> Iterator[list[int]]:
    """Each goes to one replica. Tasks that start alike are brought together, and the rest keep the source's order."""
    tasks, of_trial = np.unique(trials // repeats, return_inverse=True)
    headers, openings = _groups(tasks.tolist(), rendered)
    order = np.lexsort((openings[of_trial], headers[of_trial]))
    has_header = headers > 0
    group = np.where(has_header, -headers, openings)[of_trial][order]
    trials = trials[order]
    new_group, new_task = (
        np.append(np.flatnonzero(np.diff(each)) + 1, len(trials)) for each in (group, trials // repeats)
    )
    start = 0
    while start < len(trials):
        ends = (_first_from(new_group, start + _SHORTEST), _first_from(new_task, start + _LONG), start + _LONGEST)
        yield trials[start : (start := min(ends))].tolist()


def _groups(tasks: list[int], rendered: Lines) -> tuple[Positions, Positions]:
    """Numbers for each task's messages before the last, with 0 for none, and for the start of its last."""
    seen_headers, seen_openings = {hash(b"[["): 0}, dict[int, int]()
    headers, openings = np.zeros(len(tasks), np.int64), np.arange(len(tasks))
    for position, line in enumerate(map(rendered.__getitem__, tasks)):
        if (last := line.rfind(_MESSAGE)) > 2:
            headers[position] = seen_headers.setdefault(hash(line[:last]), len(seen_headers))
        if len(line) > last + _TELLING_BYTES:
            openings[position] = seen_openings.setdefault(hash(line[: last + _TELLING_BYTES]), position)
    return headers, openings


def _first_from(ends: Positions, least: int) -> int:
    return int(ends[min(int(np.searchsorted(ends, least)), len(ends) - 1)])


class CellRun:
    def __init__(self, work: CellWork, desk: Desk, room_for: Callable[[Check], asyncio.Semaphore]) -> None:
        self.work, self.cell = work, work.cell
        self.progress = CellProgress(work.cell.name, work.cell.model.server, work.to_infer, work.to_grade)
        self.answered = asyncio.Event()
        """Set once every answer that this cell buys is committed, or never will be."""
        self._desk = desk
        self._grades_left = work.ungraded.sum(axis=0)
        self._in_flight: dict[bytes, int] = {}
        borrowed = np.flatnonzero(work.unanswered & ~work.buy)
        self.borrowed: dict[bytes, int] = dict(
            zip(work.state.answer_keys[borrowed].tolist(), borrowed.tolist(), strict=True)
        )
        """The trials whose answers an earlier cell buys, by key."""
        self.lanes: list[GradeQueue] = []
        for check, ungraded in zip(work.cell.benchmark.checks, work.ungraded, strict=True):
            if ungraded.any():
                self.lanes.append(GradeQueue(work.state, check, desk, room_for(check), self._graded))
                self.lanes[-1].add(self._stored_answers(np.flatnonzero(ungraded & ~work.unanswered)))

    async def buy(self, borrowers: Sequence["CellRun"], crew: AgentScheduler) -> None:
        def committed(records: list[Record], places: list[RecordRef]) -> None:
            self.progress.inferred += sum(record.status is not Status.INFRA_ERROR for record in records)
            self._arrived(self._in_flight, records, places)
            for other in borrowers:
                other._arrived(other.borrowed, records, places)

        def deliver(outcome: Outcome) -> None:
            records = [outcome.record("answer")]
            self._desk.writer.add(records, lambda places: committed(records, places))

        if self.work.to_infer and self.cell.kit:
            trials = itertools.chain.from_iterable(self._to_buy())
            await crew.solve(self.cell, itertools.starmap(self.cell.assignment, trials), deliver)
        elif self.work.to_infer:
            await self._desk.spender.buy(self.cell.model.server, self._calls(borrowers), self.work.to_infer, committed)

    def _to_buy(self) -> Iterator[list[tuple[bytes, int, int]]]:
        """Each trial's key, task and repeat, in stretches."""
        state, repeats = self.work.state, self.cell.repeats
        # Those that broke last time go last, so that they can't stop the model before the rest have had their turn.
        for part in (self.work.buy & (state.answers < 0), self.work.buy & (state.answers >= 0)):
            for trials in prefix_batches(np.flatnonzero(part), repeats, self.cell.benchmark.tasks.rendered):
                keys = state.answer_keys[trials].tolist()
                self._in_flight.update(zip(keys, trials, strict=True))
                yield [(key, *divmod(trial, repeats)) for key, trial in zip(keys, trials, strict=True)]

    def _calls(self, borrowers: Sequence["CellRun"]) -> Iterator[list[Call]]:
        cell, raw = self.cell, self.cell.raw
        rendered, timeout = cell.benchmark.tasks.rendered, cell.benchmark.section.timeout
        samplings = [for_repeat(cell.sampling, repeat) for repeat in range(cell.repeats)]
        for stretch in self._to_buy():
            calls = []
            for key, task, repeat in stretch:
                asked = read_raw_rendered(rendered[task])
                messages = bytes(asked.messages)
                request = (
                    LikelihoodRequest(messages, asked.continuations)
                    if asked.continuations
                    else Request(messages, samplings[repeat], raw)
                )
                calls.append(Call(key, request, timeout and _longest(timeout, key, borrowers)))
            yield calls

    def _stored_answers(self, trials: Positions) -> Iterator[Answer]:
        """In the order in which they are stored, so that each segment is read once."""
        state, index = self.work.state, self.work.state.index
        trials = trials[np.argsort(index.segment[state.answers[trials]], kind="stable")]
        found = state.answers[trials]
        return map(Answer, trials.tolist(), index.digest[found].tolist(), self._desk.checkpoint.refs(found))

    def _arrived(self, expected: dict[bytes, int], records: Sequence[Record], places: Sequence[RecordRef]) -> None:
        answers = []
        for record, place in zip(records, places, strict=True):
            if (trial := expected.pop(record.key, None)) is None:
                continue
            if record.status is Status.OK:
                answers.append(Answer(trial, record.digest, place))
            elif record.status is Status.INFRA_ERROR:
                self.progress.errors += 1
            else:
                self.progress.graded += 1  # It has lost, and no grader need say so.
        for lane in self.lanes:
            lane.add(answers)

    def _graded(self, trials: list[int], errors: int) -> None:
        self._grades_left[trials] -= 1
        self.progress.graded += int((self._grades_left[trials] == 0).sum())
        self.progress.errors += errors


def _longest(timeout: float, key: bytes, borrowers: Sequence[CellRun]) -> float | None:
    """A shared answer is given as long as the most patient cell allows, or that cell would still owe it."""
    limits = [timeout, *(other.cell.benchmark.section.timeout for other in borrowers if key in other.borrowed)]
    return None if None in limits else max(filter(None, limits))

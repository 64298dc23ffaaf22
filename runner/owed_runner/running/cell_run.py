"""One cell's share of an attempt: its solver answers the trials, and each answer is queued for its checks."""

import asyncio
from collections.abc import Callable, Iterator, Sequence, Set

import numpy as np

from owed_runner.checkpoint.checkpoint import RecordRef
from owed_runner.grading.checks import Check
from owed_runner.grading.verdict import read_grade_payload
from owed_runner.models.outcome import Outcome, read_payload
from owed_runner.models.reply import Reply
from owed_runner.planning.continuing import WaitingPart
from owed_runner.planning.plan import CellWork, answer_digests
from owed_runner.records.keys import Positions
from owed_runner.records.record import Record, Status
from owed_runner.running.call_cache import CallCache
from owed_runner.running.context import AttemptContext
from owed_runner.running.early_stopping import EarlyStopScheduler
from owed_runner.running.grading import CommittedAnswer, GradeQueue, PairwiseQueue
from owed_runner.running.progress import CellProgress
from owed_runner.running.stored_replies import StoredReplies
from owed_runner.running.widespread_failures import FailureScreen
from owed_runner.solvers.base import OwedTrial, OwedTrials, SolverContext
from owed_runner.tasks.lines import Lines

_SHORTEST, _LONG, _LONGEST = 16, 256, 1024
"""A batch ends at a new prefix once it has 16 trials, at a new task once it has 256, and always at 1,024."""
_BATCH_BYTES = 8 << 20
"""It also ends once its tasks are this large, since all its calls are made at once."""
_PREFIX_BYTES = 300
"""How much of the start of their last message two tasks must share to be bought together."""
_MESSAGE = b'{"role":'


class CellRun:
    """Carries out one cell's work.

    Two cells can need the same answer. The earlier cell buys it, and the later cell is its dependent. A cell with two
    tasks that ask the same depends on itself. A cell is also a dependent, whatever the order, if it waits for the
    replies of a cell with a higher token limit. It then keeps or cuts each reply as that is committed.
    """

    def __init__(
        self,
        work: CellWork,
        context: AttemptContext,
        calls: CallCache,
        slots_for: Callable[[Check], asyncio.Semaphore],
        early_stop: EarlyStopScheduler | None = None,
    ) -> None:
        """With `early_stop`, trials are graded and bought as it releases them. Otherwise all start at once."""
        self.work, self.cell, self._context, self._early_stop = work, work.cell, context, early_stop
        self.answered = asyncio.Event()
        """Set once every answer that this cell buys is committed, or never will be."""
        self._progress = CellProgress(work.cell.name, work.cell.solver.server, work.to_infer, work.to_grade)
        context.progress.cells.append(self._progress)
        self._grades_left = work.ungraded.sum(axis=0)
        self._in_flight: dict[bytes, int] = {}
        self.failures = FailureScreen(work)
        shared = np.flatnonzero(work.needs_call & ~work.buy)
        self.bought_by_others: dict[bytes, list[int]] = {}
        """The trials whose answers an earlier trial buys, by key."""
        for key, trial in zip(work.state.answer_keys[shared].tolist(), shared.tolist(), strict=True):
            self.bought_by_others.setdefault(key, []).append(trial)
        self._waiting: dict[bytes, list[tuple[int, WaitingPart]]] = {}
        """The trials that wait for a longer reply, by its key."""
        for part in work.waiting.parts:
            for key, trial in zip(part.keys.tolist(), part.trials.tolist(), strict=True):
                self._waiting.setdefault(key, []).append((trial, part))
        self._buyer_keys = {part.buyer.identity.key for part in work.waiting.parts}
        if self.bought_by_others:
            self._buyer_keys |= self.cell.identity_keys
        self._stored = StoredReplies(work, context.checkpoint)
        self.grade_queues: list[GradeQueue] = []
        self.compared_by: list[PairwiseQueue] = []
        """The queues, of any cell, that wait for this cell's answers as their opponent's."""
        for row, (check, ungraded) in enumerate(zip(work.cell.benchmark.checks, work.ungraded, strict=True)):
            if ungraded.any():
                kind = PairwiseQueue if row in work.awaited else GradeQueue
                queue = kind(work, row, context, calls, slots_for(check), self._on_graded)
                queue.on_verdicts = early_stop.on_verdicts if early_stop else None
                self.grade_queues.append(queue)
        if early_stop:
            early_stop.queues = self.grade_queues
        else:
            self._grade_stored(np.arange(len(work.state)))

    def watch_opponents(self, runs: Sequence["CellRun"]) -> None:
        """Subscribe this cell's pairwise queues to the new answers of their opponents, which are among `runs`."""
        for queue in self.grade_queues:
            if isinstance(queue, PairwiseQueue) and queue.awaited_cell:
                next(run for run in runs if run.cell is queue.awaited_cell).compared_by.append(queue)

    def may_depend_on(self, other: "CellRun") -> bool:
        return not self._buyer_keys.isdisjoint(other.cell.identity_keys)

    async def cut_stored_replies(self) -> None:
        """Make the answers that are the starts of stored replies. It returns before the last are committed."""
        cuts = self._stored.cuts()
        while self.work.cut.any() and not self._context.stop.event.is_set():
            if (chunk := await asyncio.to_thread(next, cuts, None)) is None:
                break
            self._commit_cuts(chunk)
            if self._context.writer.is_lagging:
                await self._context.writer.flush()

    async def solve(self, dependents: Sequence["CellRun"], context: SolverContext) -> None:
        """Have the solver answer the trials that this cell buys. It returns before the last are committed."""

        def deliver(outcomes: list[Outcome]) -> None:
            commit(self.failures.take(outcomes))

        def commit(outcomes: list[Outcome]) -> None:
            if records := list(map(self._stored.record, outcomes)):
                self._context.writer.add(records, lambda refs: committed(records, refs))

        def committed(records: list[Record], refs: list[RecordRef]) -> None:
            inferred = sum(record.status is not Status.INFRA_ERROR for record in records)
            self._context.totals.inferred += inferred
            self._progress.inferred += inferred
            self._on_answers(self._take_in_flight, records, refs)
            for other in dependents:
                other._on_answers(other._take_bought_by_others, records, refs)
                if other._waiting:
                    other._on_longer_replies(records, refs)

        async def buy(trials: Positions, is_wanted: Callable[[], bool] = lambda: True) -> None:
            if len(trials := trials[to_buy[trials]]):
                batches, tasks = self._batches(trials, dependents, is_wanted), self.cell.benchmark.tasks
                owed = OwedTrials(self.cell.name, tasks, len(trials), batches, deliver, self._whole_reply)
                await self.cell.solver.solve(owed, context)

        await self._stored.load_starts()
        for origin in self._stored.partial_origins():
            self._context.writer.partial.note_origin(*origin)
        to_buy = self.work.buy & ~self._stored.unreadable
        try:
            await (self._early_stop.run(self._grade_stored, buy) if self._early_stop else buy(np.flatnonzero(to_buy)))
        finally:
            commit(self.failures.finish(context.problems.has_stopped(self.cell.solver.server)))

    def served_names(self, endpoints: Set[str]) -> Iterator[tuple[str, str]]:
        """Each endpoint that the cell will call, with the model name that it gave for the latest answer or grade."""
        work, state = self.work, self.work.state
        for server in endpoints & self.cell.solver.calls.keys() if work.to_infer else ():
            payload = self._latest(state.answers[state.replied])
            if payload and (reply := read_payload(payload).reply) and reply.served_model:
                yield server, reply.served_model
        for row, check in enumerate(self.cell.benchmark.checks):
            for server in endpoints & check.asks.keys() if work.ungraded[row].any() else ():
                payload = self._latest(state.grades[row][state.has_grade[row]])
                if payload and (name := read_grade_payload(payload).served_model):
                    yield server, name

    def _whole_reply(self) -> Reply | None:
        state = self.work.state
        payload = self._latest(state.answers[state.replied & ~state.index.truncated[state.answers]])
        return read_payload(payload).reply if payload else None

    def _latest(self, records: Positions) -> bytes | None:
        """The payload of the last of these records to be stored."""
        index = self.work.state.index
        latest = records[np.lexsort((index.sequence[records], index.attempt[records]))[-1:]]
        return next(iter(self._context.checkpoint.payloads_at(latest)), None)

    def _batches(
        self, to_buy: Positions, dependents: Sequence["CellRun"], is_wanted: Callable[[], bool]
    ) -> Iterator[list[OwedTrial]]:
        state, benchmark, repeats = self.work.state, self.cell.benchmark, self.cell.repeats
        timeout, was_tried = benchmark.section.timeout, state.was_tried[to_buy]
        # Trials that failed last time go last, so that they can't stop the model before the rest have had their turn.
        for part in (to_buy[~was_tried], to_buy[was_tried]):
            for trials in prefix_batches(part, repeats, benchmark.tasks.rendered):
                if self.failures.has_seen_enough or not is_wanted():
                    return
                keys = state.answer_keys[trials].tolist()
                self._in_flight.update(zip(keys, trials, strict=True))
                yield [
                    OwedTrial(
                        key,
                        trial // repeats,
                        trial % repeats,
                        timeout and _longest_timeout(timeout, key, dependents),
                        self._stored.start_of(key),
                    )
                    for key, trial in zip(keys, trials, strict=True)
                ]

    def _grade_stored(self, trials: Positions) -> None:
        """Queue the stored answers of these trials for the checks that they lack."""
        trials = trials[~self.work.unanswered[trials]]
        for queue in self.grade_queues:
            queue.add(self._stored_answers(queue.check, trials[self.work.ungraded[queue.row, trials]]))

    def _stored_answers(self, check: Check, trials: Positions) -> Iterator[CommittedAnswer]:
        """These trials' answers in the order in which they are stored, so that each segment is read once."""
        state, index = self.work.state, self.work.state.index
        trials = trials[np.argsort(index.segment[state.answers[trials]], kind="stable")]
        found = state.answers[trials]
        digests = answer_digests(check, found, index, state.checkpoint)
        return map(CommittedAnswer, trials.tolist(), digests.tolist(), self._context.checkpoint.refs(found))

    def _take_in_flight(self, key: bytes) -> Sequence[int]:
        return (self._in_flight.pop(key),) if key in self._in_flight else ()

    def _take_bought_by_others(self, key: bytes) -> Sequence[int]:
        return self.bought_by_others.pop(key, ())

    def _on_answers(
        self, waiting_for: Callable[[bytes], Sequence[int]], records: Sequence[Record], refs: Sequence[RecordRef]
    ) -> None:
        """Queue the records for grading. `waiting_for` gives the trials that wait for a key."""
        answers, failed = [], []
        for record, ref in zip(records, refs, strict=True):
            for trial in waiting_for(record.key):
                if record.status is Status.OK:
                    answers.append(CommittedAnswer(trial, record.digest, ref))
                elif record.status is Status.INFRA_ERROR:
                    self._progress.errors += 1
                else:
                    failed.append(trial)
        self._pass_on(answers, failed)

    def _pass_on(self, answers: Sequence[CommittedAnswer], failed: Sequence[int] = ()) -> None:
        """Queue new answers for grading. `failed` trials have failed for good, and are scored without a grader."""
        self._count_graded(len(failed))
        if self._early_stop and failed:
            self._early_stop.on_failed(failed)
        for queue in self.grade_queues:
            queue.add(answers)
        for pairwise in self.compared_by:
            pairwise.add_opponents(answers, failed)

    def _on_longer_replies(self, records: Sequence[Record], refs: Sequence[RecordRef]) -> None:
        """Keep or cut each new reply that a trial waits for. If neither can be done, the trial stays owed."""
        kept, cuts, failed = [], [], []
        for record, ref in zip(records, refs, strict=True):
            for trial, part in self._waiting.pop(record.key, ()):
                answer = self._stored.answer_from(record, part.buyer.limit, part.group, trial)
                if answer and answer.status is not Status.OK:
                    failed.append(trial)
                elif answer is record:
                    kept.append(CommittedAnswer(trial, record.digest, ref, record.key))
                elif answer:
                    cuts.append((trial, answer))
        self._pass_on(kept, failed)
        self._commit_cuts(cuts)

    def _commit_cuts(self, cuts: Sequence[tuple[int, Record]]) -> None:
        def committed(refs: list[RecordRef]) -> None:
            stored = zip(cuts, refs, strict=True)
            self._pass_on([CommittedAnswer(trial, record.digest, ref) for (trial, record), ref in stored])

        if cuts:
            self._context.writer.add([record for _, record in cuts], committed)

    def _on_graded(self, trials: list[int], errors: int) -> None:
        self._grades_left[trials] -= 1
        self._count_graded(int((self._grades_left[trials] == 0).sum()))
        self._progress.errors += errors

    def _count_graded(self, trials: int) -> None:
        self._context.totals.graded += trials
        self._progress.graded += trials


def _longest_timeout(timeout: float, key: bytes, dependents: Sequence[CellRun]) -> float | None:
    """A shared answer gets the longest timeout of the cells that need it, or one of them would still owe it."""
    limits = [timeout, *(other.cell.benchmark.section.timeout for other in dependents if key in other.bought_by_others)]
    return None if None in limits else max(filter(None, limits))


def prefix_batches(trials: Positions, repeats: int, rendered: Lines) -> Iterator[list[int]]:
    """The trials in batches that each go to one replica, so that its prefix cache serves them.

    Tasks whose prompts share a prefix are brought together, and the rest keep the source's order.
    """
    tasks, of_trial = np.unique(trials // repeats, return_inverse=True)
    headers, openings, sizes = _prefix_groups(tasks.tolist(), rendered)
    order = np.lexsort((openings[of_trial], headers[of_trial]))
    has_header = headers > 0
    group = np.where(has_header, -headers, openings)[of_trial][order]
    trials = trials[order]
    new_group, new_task = (
        np.append(np.flatnonzero(np.diff(each)) + 1, len(trials)) for each in (group, trials // repeats)
    )
    bytes_before = np.concatenate([[0], np.cumsum(sizes[of_trial[order]])])
    start = 0
    while start < len(trials):
        full = min(start + _LONGEST, int(np.searchsorted(bytes_before, bytes_before[start] + _BATCH_BYTES)))
        ends = (_first_from(new_group, start + _SHORTEST), _first_from(new_task, start + _LONG), full)
        yield trials[start : (start := min(ends))].tolist()


def _prefix_groups(tasks: list[int], rendered: Lines) -> tuple[Positions, Positions, Positions]:
    """For each task: an id for its leading messages, an id for its opening, and its size in bytes.

    The leading messages are all but the last, and their id is 0 if there are none. The opening is those and the first
    `_PREFIX_BYTES` of the last message.
    """
    seen_headers, seen_openings = {hash(b"[["): 0}, dict[int, int]()
    headers, openings = np.zeros(len(tasks), np.int64), np.arange(len(tasks))
    sizes = np.zeros(len(tasks), np.int64)
    for position, line in enumerate(map(rendered.__getitem__, tasks)):
        sizes[position] = len(line)
        if (last := line.rfind(_MESSAGE)) > 2:
            headers[position] = seen_headers.setdefault(hash(line[:last]), len(seen_headers))
        if len(line) > last + _PREFIX_BYTES:
            openings[position] = seen_openings.setdefault(hash(line[: last + _PREFIX_BYTES]), position)
    return headers, openings, sizes


def _first_from(ends: Positions, least: int) -> int:
    return int(ends[min(int(np.searchsorted(ends, least)), len(ends) - 1)])

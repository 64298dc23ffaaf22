"""The driver's side of grading: batches of committed answers go to the executor, and their grades to the writer.

Answers are read from the checkpoint, with memory as a cache, so grading and regrading are the same path.
"""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np

from owed_runner.checkpoint.checkpoint import RecordRef
from owed_runner.grading.batch import GradeInput
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import GradePayload, Verdict
from owed_runner.models.request import for_repeat
from owed_runner.planning.plan import NO_ANSWER, CellWork, opponent_digests
from owed_runner.records import keys
from owed_runner.records.record import Status
from owed_runner.running.call_cache import CallCache
from owed_runner.running.context import AttemptContext
from owed_runner.tasks.rendered import read_rendered, without_messages

_FIRST_BATCH, _LARGEST_BATCH, JUDGED_BATCH = 4, 2048, 16
_BATCH_SECONDS = 0.2
_BATCH_BYTES, _MOST_TASK_BYTES = 1 << 20, 4 << 20
_SEEDS_A_TRY = 1000
"""How far a judge's seed moves with each fresh try, which leaves room for the seeds of its votes."""


class OpponentAnswer(msgspec.Struct, frozen=True, gc=False):
    """The answer to one trial from the model that a pairwise check compares with."""

    digest: bytes
    ref: RecordRef | None
    """None if the trial failed for good."""


class CommittedAnswer(msgspec.Struct, frozen=True, gc=False):
    """An answer that is in the checkpoint and waits for a grade."""

    trial: int
    digest: bytes
    ref: RecordRef
    key: bytes | None = None
    """The key that the answer is stored under, if it differs from the trial's key in the plan."""
    opponent: OpponentAnswer | None = None


class GradeQueue:
    """Grades one cell's answers with one check, in batches, as they are committed."""

    def __init__(
        self,
        work: CellWork,
        row: int,
        context: AttemptContext,
        calls: CallCache,
        slots: asyncio.Semaphore,
        on_graded: Callable[[list[int], int], None],
    ) -> None:
        """`row` is the check's position, and `slots` limits the batches in memory.

        `on_graded` is told which trials got a grade, and how many got none.
        """
        self.check, self._state = work.cell.benchmark.checks[row], work.state
        self._context, self._calls, self._slots, self._on_graded = context, calls, slots, on_graded
        self._waiting: deque[CommittedAnswer] = deque()
        self._changed = asyncio.Event()
        self._closed, self.row, self._batches = False, row, 0
        self.on_verdicts: Callable[[int, Sequence[int], Sequence[Verdict]], None] | None = None
        """If set, it is given the row, the trials and their verdicts as soon as those are known."""
        self._first_size = JUDGED_BATCH if self.check.asks else _FIRST_BATCH

    @property
    def _size(self) -> int:
        return self._context.grade_batch_sizes.get(self.check.digest, self._first_size)

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._batches)

    def add(self, answers: Iterable[CommittedAnswer]) -> None:
        self._waiting.extend(answers)
        self._changed.set()

    def close(self) -> None:
        """No more answers will come, so `run` may return once those that wait are graded."""
        self._closed = True
        self._changed.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as batches:
            while self._waiting or not self._closed:
                if not self._waiting:
                    self._changed.clear()
                    await self._changed.wait()
                    continue
                await self._slots.acquire()
                self._batches += 1
                task = batches.create_task(self._grade_and_count(self._next_batch()))
                task.add_done_callback(lambda _: self._slots.release())

    async def _grade_and_count(self, batch: Sequence[CommittedAnswer]) -> None:
        try:
            await self._grade(batch)
        finally:
            self._batches -= 1

    def _next_batch(self) -> list[CommittedAnswer]:
        """Take the next batch.

        Its size is based on the last batch, so it is also capped in bytes, in case long tasks follow short ones.
        """
        cell, count = self._state.cell, min(self._size, len(self._waiting))
        if self.check.grader.reads_task:
            tasks = (answer.trial // cell.repeats for answer in itertools.islice(self._waiting, count))
            rows, rendered = cell.benchmark.tasks.rows, cell.benchmark.tasks.rendered
            totals = itertools.accumulate(rows.size_of(task) + rendered.size_of(task) for task in tasks)
            count = max(1, sum(total <= _MOST_TASK_BYTES for total in totals))
        return [self._waiting.popleft() for _ in range(count)]

    async def _grade(self, batch: Sequence[CommittedAnswer]) -> None:
        cell, started = self._state.cell, time.monotonic()
        payloads, opponents = await asyncio.to_thread(self._read, batch)
        tasks, whole, items, readable = cell.benchmark.tasks, self.check.grader.reads_task, [], []
        for answer, payload, opponent in zip(batch, payloads, opponents, strict=True):
            if payload is not None and opponent is not None:
                task, repeat = divmod(answer.trial, cell.repeats)
                rendered = tasks.rendered[task]
                row, rendered = (tasks.rows[task], rendered) if whole else (b"", without_messages(rendered))
                items.append(GradeInput(row, rendered, payload, repeat, files=self._files_of(task), opponent=opponent))
                readable.append(answer)
        if items and (verdicts := await self._verdicts(items)):
            self._commit([readable[position] for position in verdicts], list(verdicts.values()))
            self._resize(items, time.monotonic() - started)

    def _read(self, batch: Sequence[CommittedAnswer]) -> tuple[Sequence[bytes | None], Sequence[bytes | None]]:
        """The payloads of the answers, and each one's `GradeInput.opponent`. One that is damaged is None."""
        return self._context.checkpoint.payloads([answer.ref for answer in batch]), [b""] * len(batch)

    async def _verdicts(self, items: Sequence[GradeInput]) -> dict[int, Verdict]:
        """Each item's verdict by its position, except where the attempt stopped before a call that it needs.

        A grader that needs a model's reply returns an `Ask`, and is called again once the reply is there.
        """
        check, executor = self.check, self._context.executor
        steps = await executor.grade(check, items)
        verdicts = {at: step for at, step in enumerate(steps) if isinstance(step, Verdict)}
        exchanges = {at: JudgeExchange(items[at], step) for at, step in enumerate(steps) if isinstance(step, Ask)}
        unfinished = list(exchanges.values())
        while unfinished:
            replied = await asyncio.gather(*(each.ask(self._calls, check.timeout) for each in unfinished))
            if unfinished := list(itertools.compress(unfinished, replied)):
                steps = await executor.grade(check, [each.item for each in unfinished])
                unfinished = [each for each, step in zip(unfinished, steps, strict=True) if each.advance(step)]
        return verdicts | {at: each.verdict for at, each in exchanges.items() if each.verdict}

    def _files_of(self, task: int) -> dict[str, bytes] | None:
        """The task's files by digest, hidden ones included, if the grader reads them."""
        benchmark = self._state.cell.benchmark
        if not (self.check.grader.reads_files and benchmark.section.files):
            return None
        rendered, contents = read_rendered(benchmark.tasks.rendered[task]), benchmark.source.folder.contents
        return {
            digest: contents[digest] for names in (rendered.files, rendered.hidden) for digest in (names or {}).values()
        }

    def _resize(self, items: Sequence[GradeInput], seconds: float) -> None:
        """Make batches large for a fast grader, and small for a slow one, so that actors share its work."""
        if not self.check.asks:
            by_time = len(items) * _BATCH_SECONDS / max(seconds, 1e-6)
            by_bytes = len(items) * _BATCH_BYTES / sum(item.size for item in items)
            size = max(1, int(min(_LARGEST_BATCH, 8 * self._size, by_time, by_bytes)))
            # A batch that wasn't full lowers the size only if it was itself too slow or too large.
            if len(items) >= self._size or size < len(items) or size > self._size:
                self._context.grade_batch_sizes[self.check.digest] = size

    def _commit(self, answers: Sequence[CommittedAnswer], verdicts: Sequence[Verdict]) -> None:
        state, cell = self._state, self._state.cell
        trials = np.array([answer.trial for answer in answers])
        planned = zip(answers, state.answer_keys[trials].tolist(), strict=True)
        grade_keys = keys.grade_keys(
            self.check.digest,
            keys.column(answer.key or key for answer, key in planned),
            keys.column(answer.digest for answer in answers),
            cell.benchmark.tasks.grading_digests[trials // cell.repeats],
            keys.column(each.opponent.digest for each in answers if each.opponent) if answers[0].opponent else None,
        )
        records = [
            self._redacted(verdict).record(key) for verdict, key in zip(verdicts, grade_keys.tolist(), strict=True)
        ]
        good = [
            answer.trial for answer, verdict in zip(answers, verdicts, strict=True) if verdict.payload.error is None
        ]
        self._context.writer.add(records, lambda _: self._on_graded(good, len(records) - len(good)))
        if self.on_verdicts:
            self.on_verdicts(self.row, trials.tolist(), verdicts)

    def _redacted(self, verdict: Verdict) -> Verdict:
        """The verdict without secrets, since a grader's words can quote its environment. An error is also reported."""
        payload, problems = verdict.payload, self._context.problems
        extracted = payload.extracted and problems.redacted_answer(payload.extracted)
        if payload.error is None and payload.reason is None and extracted == payload.extracted:
            return verdict
        error, reason = (text and problems.redacted(text) for text in (payload.error, payload.reason))
        if error is not None:
            problems.note(f"{self._state.cell.name}: grader {self.check.name} broke", error)
        payload = msgspec.structs.replace(payload, extracted=extracted, error=error, reason=reason)
        return msgspec.structs.replace(verdict, payload=payload)


class PairwiseQueue(GradeQueue):
    """Holds each answer back until the opponent's answer to the same trial is committed too.

    An answer that waits takes no slot and calls no judge, so the two models may run in either order.
    """

    def __init__(
        self,
        work: CellWork,
        row: int,
        context: AttemptContext,
        calls: CallCache,
        slots: asyncio.Semaphore,
        on_graded: Callable[[list[int], int], None],
    ) -> None:
        super().__init__(work, row, context, calls, slots, on_graded)
        opponent = work.state.opponents[row]
        self.awaited_cell = opponent.cell if work.awaited[row].any() else None
        """The opponent's cell, if it has answers to come. Both that cell and this queue's own must call `close`."""
        self._open_sides = 2 if self.awaited_cell else 1
        self._held: dict[int, CommittedAnswer] = {}
        stored = np.flatnonzero(work.ungraded[row] & ~work.awaited[row])
        replied = stored[opponent.replied[stored]]
        refs = dict(zip(replied.tolist(), context.checkpoint.refs(opponent.answers[replied]), strict=True))
        digests = opponent_digests(self.check, opponent, stored, work.state.checkpoint).tolist()
        self._opponents = {
            trial: OpponentAnswer(digest, refs.get(trial))
            for trial, digest in zip(stored.tolist(), digests, strict=True)
        }

    def add(self, answers: Iterable[CommittedAnswer]) -> None:
        arrived = {answer.trial: answer for answer in answers}
        self._held |= arrived
        self._release(arrived)

    def add_opponents(self, answers: Iterable[CommittedAnswer], failed: Iterable[int]) -> None:
        """Take the opponent's new answers, and the trials that it has failed for good."""
        arrived = {answer.trial: OpponentAnswer(answer.digest, answer.ref) for answer in answers}
        arrived |= dict.fromkeys(failed, OpponentAnswer(NO_ANSWER, None))
        self._opponents |= arrived
        self._release(arrived)

    def close(self) -> None:
        self._open_sides -= 1
        if not self._open_sides:
            super().close()

    def _release(self, trials: Iterable[int]) -> None:
        super().add(
            msgspec.structs.replace(self._held.pop(trial), opponent=self._opponents.pop(trial))
            for trial in trials
            if trial in self._held and trial in self._opponents
        )

    def _read(self, batch: Sequence[CommittedAnswer]) -> tuple[Sequence[bytes | None], Sequence[bytes | None]]:
        refs = [answer.opponent.ref if answer.opponent else None for answer in batch]
        payloads = iter(self._context.checkpoint.payloads([ref for ref in refs if ref is not None]))
        return super()._read(batch)[0], [b"" if ref is None else next(payloads) for ref in refs]


class JudgeExchange:
    """The calls that one grader makes to a model about one answer, until it has a verdict."""

    def __init__(self, item: GradeInput, first_ask: Ask) -> None:
        self.item = item
        self.verdict: Verdict | None = None
        self._first_ask = self._next = first_ask
        self._try = 0
        self._may_redraw = self._bought = False
        """Whether any call so far may be drawn afresh, and whether this attempt bought such a call."""

    async def ask(self, calls: CallCache, timeout: float) -> bool:
        """Get the reply that the grader waits for, and say whether there is one."""
        # With its old seed, a fresh try would get the old reply.
        draw = self._try if self._next.may_redraw else 0
        sampling = for_repeat(self._next.request.sampling, draw * _SEEDS_A_TRY)
        request = msgspec.structs.replace(self._next.request, sampling=sampling)
        result = await calls.ask_judge(self._next.model, request, (*self._next.scope, draw), timeout)
        if result is None:
            return False
        if result.status is not Status.OK or result.payload.reply is None:
            who = "the judge" if self._next.may_redraw else "extract_fallback"
            self.verdict = Verdict(GradePayload(error=f"{who} gave no reply: {result.payload.errors[-1]}"))
            return False
        if self._next.may_redraw:
            self._may_redraw, self._bought = True, self._bought or result.bought
        self.item = msgspec.structs.replace(self.item, replies=(*self.item.replies, result.payload.reply))
        return True

    def advance(self, step: Verdict | Ask) -> bool:
        """Take the grader's next step, and say whether it needs another reply."""
        if isinstance(step, Ask):
            self._next = step
        elif step.payload.error is None or self._bought or not self._may_redraw:
            payload = msgspec.structs.replace(step.payload, served_model=self.item.replies[-1].served_model)
            self.verdict = msgspec.structs.replace(step, payload=payload)
        else:  # Replaying these stored replies would never give a verdict, so ask afresh.
            self.item, self._next = msgspec.structs.replace(self.item, replies=()), self._first_ask
            self._try += 1
        return self.verdict is None

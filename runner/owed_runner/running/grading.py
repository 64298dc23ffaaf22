"""Grading one cell with one check. It reads committed answers, so grading and regrading are the same path."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint, RecordRef
from owed_runner.checkpoint.writer import Writer
from owed_runner.grading.batch import GradeInput
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import GradePayload, Verdict
from owed_runner.models.request import for_repeat
from owed_runner.planning.plan import CellState
from owed_runner.records import keys
from owed_runner.running.call_cache import CallCache
from owed_runner.running.executor import Executor
from owed_runner.running.problems import Problems
from owed_runner.tasks.rendered import read_rendered, without_messages

_SEEDS_A_TRY = 1000


async def verdicts_on(
    items: Sequence[GradeInput], check: Check, executor: Executor, spender: CallCache
) -> dict[int, Verdict]:
    """Each item's verdict by its position, except where the attempt stopped before a call that it needs."""
    steps = await executor.grade(check, items)
    verdicts = {position: step for position, step in enumerate(steps) if isinstance(step, Verdict)}
    talks = {
        position: JudgeExchange(items[position], step) for position, step in enumerate(steps) if isinstance(step, Ask)
    }
    going = list(talks.values())
    while going:
        replied = await asyncio.gather(*(talk.ask(spender, check.timeout) for talk in going))
        if going := list(itertools.compress(going, replied)):
            steps = await executor.grade(check, [talk.item for talk in going])
            going = [talk for talk, step in zip(going, steps, strict=True) if talk.advance(step)]
    return verdicts | {position: talk.verdict for position, talk in talks.items() if talk.verdict}


class JudgeExchange:
    """One grader's calls about one answer."""

    def __init__(self, item: GradeInput, opening: Ask) -> None:
        self.item = item
        self.verdict: Verdict | None = None
        self._opening = self._next = opening
        self._try = 0
        self._bought = False

    async def ask(self, spender: CallCache, timeout: float) -> bool:
        """Get the reply that the grader waits for, and say whether there is one."""
        # With its old seed, a fresh try would get the old reply.
        sampling = for_repeat(self._next.request.sampling, self._try * _SEEDS_A_TRY)
        request = msgspec.structs.replace(self._next.request, sampling=sampling)
        asked = await spender.ask(self._next.model, request, (*self._next.scope, self._try), timeout)
        if asked is None:
            return False
        if asked.payload.reply is None:
            self.verdict = Verdict(GradePayload(error=f"the judge gave no reply: {asked.payload.errors[-1]}"))
            return False
        self._bought |= asked.fresh
        self.item = msgspec.structs.replace(self.item, replies=(*self.item.replies, asked.payload.reply))
        return True

    def advance(self, step: Verdict | Ask) -> bool:
        """Take the grader's next step, and say whether it needs another reply."""
        if isinstance(step, Ask):
            self._next = step
        elif step.payload.error is None or self._bought:
            self.verdict = step
        else:  # Stored replies that led to no verdict would do so for ever. Ask afresh.
            self.item, self._next = msgspec.structs.replace(self.item, replies=()), self._opening
            self._try += 1
        return self.verdict is None


_FIRST_BATCH, _LARGEST_BATCH, JUDGED_BATCH = 4, 2048, 16
_BATCH_SECONDS = 0.2
_BATCH_BYTES = 1 << 20


class Answer(msgspec.Struct, frozen=True, gc=False):
    trial: int
    digest: bytes
    place: RecordRef


@dataclass(frozen=True)
class Desk:
    """What the lanes of one attempt share."""

    executor: Executor
    spender: CallCache
    checkpoint: Checkpoint
    writer: Writer
    problems: Problems
    batch_sizes: dict[bytes, int] = field(default_factory=dict)
    """By check, so that a new cell starts at the size that others have found."""


class GradeQueue:
    def __init__(
        self,
        state: CellState,
        check: Check,
        desk: Desk,
        room: asyncio.Semaphore,
        graded: Callable[[list[int], int], None],
    ) -> None:
        """`room` bounds the batches in memory. `graded` is told which trials have a grade, and how many got none."""
        self.check = check
        self._state, self._desk, self._room, self._graded = state, desk, room, graded
        self._waiting: deque[Answer] = deque()
        self._more = asyncio.Event()
        self._closed = False
        self._first_size = JUDGED_BATCH if check.grader.asks else _FIRST_BATCH

    @property
    def _size(self) -> int:
        return self._desk.batch_sizes.get(self.check.digest, self._first_size)

    def add(self, answers: Iterable[Answer]) -> None:
        self._waiting.extend(answers)
        self._more.set()

    def close(self) -> None:
        self._closed = True
        self._more.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as batches:
            while self._waiting or not self._closed:
                if not self._waiting:
                    self._more.clear()
                    await self._more.wait()
                    continue
                await self._room.acquire()
                batch = [self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))]
                batches.create_task(self._grade(batch)).add_done_callback(lambda _: self._room.release())

    async def _grade(self, batch: Sequence[Answer]) -> None:
        cell, started = self._state.cell, time.monotonic()
        payloads = await asyncio.to_thread(self._desk.checkpoint.payloads, [answer.place for answer in batch])
        tasks, whole, items, readable = cell.benchmark.tasks, self.check.grader.reads_task, [], []
        for answer, payload in zip(batch, payloads, strict=True):
            if payload is not None:
                task, repeat = divmod(answer.trial, cell.repeats)
                rendered = tasks.rendered[task]
                row, rendered = (tasks.rows[task], rendered) if whole else (b"", without_messages(rendered))
                items.append(GradeInput(row, rendered, payload, repeat, files=self._files_of(task)))
                readable.append(answer)
        if items and (verdicts := await verdicts_on(items, self.check, self._desk.executor, self._desk.spender)):
            self._commit([readable[position] for position in verdicts], list(verdicts.values()))
            self._resize(items, time.monotonic() - started)

    def _files_of(self, task: int) -> dict[str, bytes] | None:
        benchmark = self._state.cell.benchmark
        if not (self.check.grader.reads_files and benchmark.section.files):
            return None
        rendered, contents = read_rendered(benchmark.tasks.rendered[task]), benchmark.source.folder.contents
        return {
            digest: contents[digest] for names in (rendered.files, rendered.hidden) for digest in (names or {}).values()
        }

    def _resize(self, items: Sequence[GradeInput], seconds: float) -> None:
        """Large batches for a fast grader. Small ones for a slow grader, so that actors share it and little is lost."""
        if not self.check.grader.asks:
            by_time = len(items) * _BATCH_SECONDS / max(seconds, 1e-6)
            by_bytes = len(items) * _BATCH_BYTES / sum(item.size for item in items)
            size = max(1, int(min(_LARGEST_BATCH, 8 * self._size, by_time, by_bytes)))
            # A batch that was short of answers says nothing against the size, unless it was slow or large all the same.
            if len(items) >= self._size or size < len(items) or size > self._size:
                self._desk.batch_sizes[self.check.digest] = size

    def _commit(self, answers: Sequence[Answer], verdicts: Sequence[Verdict]) -> None:
        state, cell = self._state, self._state.cell
        trials = np.array([answer.trial for answer in answers])
        grade_keys = keys.grade_keys(
            self.check.digest,
            state.answer_keys[trials],
            keys.column(answer.digest for answer in answers),
            cell.benchmark.tasks.grading_digests[trials // cell.repeats],
        )
        records = [self._told(verdict).record(key) for verdict, key in zip(verdicts, grade_keys.tolist(), strict=True)]
        good = [
            answer.trial for answer, verdict in zip(answers, verdicts, strict=True) if verdict.payload.error is None
        ]
        self._desk.writer.add(records, lambda _: self._graded(good, len(records) - len(good)))

    def _told(self, verdict: Verdict) -> Verdict:
        """A grader's words can quote its environment."""
        remarks, problems = verdict.payload, self._desk.problems
        if remarks.error is None and remarks.reason is None:
            return verdict
        error, reason = (text and problems.redacted(text) for text in (remarks.error, remarks.reason))
        if error is not None:
            problems.note(f"{self._state.cell.name}: grader {self.check.name} broke", error)
        return msgspec.structs.replace(verdict, payload=msgspec.structs.replace(remarks, error=error, reason=reason))

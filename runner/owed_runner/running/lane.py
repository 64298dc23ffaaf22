"""Grading one cell with one check. It reads committed answers, so grading and regrading are the same path."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint, Place
from owed_runner.checkpoint.writer import Writer
from owed_runner.grading.batch import Item
from owed_runner.grading.checks import Check
from owed_runner.grading.verdict import Verdict
from owed_runner.planning.standing import Standing
from owed_runner.records import keys
from owed_runner.running.ask import Spender
from owed_runner.running.executor import Executor
from owed_runner.running.problems import Problems
from owed_runner.running.talk import verdicts_on
from owed_runner.solving.rendered import read_rendered, without_messages

_FIRST_BATCH, _LARGEST_BATCH, JUDGED_BATCH = 4, 2048, 16
_BATCH_SECONDS = 0.2
_BATCH_BYTES = 1 << 20


class Answer(msgspec.Struct, frozen=True, gc=False):
    trial: int
    digest: bytes
    place: Place


@dataclass(frozen=True)
class Desk:
    """What the lanes of one attempt share."""

    executor: Executor
    spender: Spender
    checkpoint: Checkpoint
    writer: Writer
    problems: Problems
    batch_sizes: dict[bytes, int] = field(default_factory=dict)
    """By check, so that a new cell starts at the size that others have found."""


class Lane:
    def __init__(
        self,
        standing: Standing,
        check: Check,
        desk: Desk,
        room: asyncio.Semaphore,
        graded: Callable[[list[int], int], None],
    ) -> None:
        """`room` bounds the batches in memory. `graded` is told which trials have a grade, and how many got none."""
        self.check = check
        self._standing, self._desk, self._room, self._graded = standing, desk, room, graded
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
        cell, started = self._standing.cell, time.monotonic()
        payloads = await asyncio.to_thread(self._desk.checkpoint.payloads, [answer.place for answer in batch])
        tasks, whole, items, readable = cell.benchmark.tasks, self.check.grader.reads_task, [], []
        for answer, payload in zip(batch, payloads, strict=True):
            if payload is not None:
                task, repeat = divmod(answer.trial, cell.repeats)
                rendered = tasks.rendered[task]
                row, rendered = (tasks.rows[task], rendered) if whole else (b"", without_messages(rendered))
                items.append(Item(row, rendered, payload, repeat, files=self._files_of(task)))
                readable.append(answer)
        if items and (verdicts := await verdicts_on(items, self.check, self._desk.executor, self._desk.spender)):
            self._commit([readable[position] for position in verdicts], list(verdicts.values()))
            self._resize(items, time.monotonic() - started)

    def _files_of(self, task: int) -> dict[str, bytes] | None:
        benchmark = self._standing.cell.benchmark
        if not (self.check.grader.reads_files and benchmark.section.files):
            return None
        rendered, contents = read_rendered(benchmark.tasks.rendered[task]), benchmark.source.folder.contents
        return {
            digest: contents[digest] for names in (rendered.files, rendered.hidden) for digest in (names or {}).values()
        }

    def _resize(self, items: Sequence[Item], seconds: float) -> None:
        """Large batches for a fast grader. Small ones for a slow grader, so that actors share it and little is lost."""
        if not self.check.grader.asks:
            by_time = len(items) * _BATCH_SECONDS / max(seconds, 1e-6)
            by_bytes = len(items) * _BATCH_BYTES / sum(item.size for item in items)
            size = max(1, int(min(_LARGEST_BATCH, 8 * self._size, by_time, by_bytes)))
            # A batch that was short of answers says nothing against the size, unless it was slow or large all the same.
            if len(items) >= self._size or size < len(items) or size > self._size:
                self._desk.batch_sizes[self.check.digest] = size

    def _commit(self, answers: Sequence[Answer], verdicts: Sequence[Verdict]) -> None:
        standing, cell = self._standing, self._standing.cell
        trials = np.array([answer.trial for answer in answers])
        grade_keys = keys.grade_keys(
            self.check.digest,
            standing.answer_keys[trials],
            keys.column(answer.digest for answer in answers),
            cell.benchmark.tasks.graded_against[trials // cell.repeats],
        )
        records = [self._told(verdict).record(key) for verdict, key in zip(verdicts, grade_keys.tolist(), strict=True)]
        good = [
            answer.trial for answer, verdict in zip(answers, verdicts, strict=True) if verdict.remarks.error is None
        ]
        self._desk.writer.add(records, lambda _: self._graded(good, len(records) - len(good)))

    def _told(self, verdict: Verdict) -> Verdict:
        """A grader's words can quote its environment."""
        remarks, problems = verdict.remarks, self._desk.problems
        if remarks.error is None and remarks.reason is None:
            return verdict
        error, reason = (text and problems.redacted(text) for text in (remarks.error, remarks.reason))
        if error is not None:
            problems.note(f"{self._standing.cell.name}: grader {self.check.name} broke", error)
        return msgspec.structs.replace(verdict, remarks=msgspec.structs.replace(remarks, error=error, reason=reason))

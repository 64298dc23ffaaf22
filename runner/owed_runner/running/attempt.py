"""The driver: it carries out a plan. Calls go to pools, records to the writer, and answers to the lanes."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.writer import Writer
from owed_runner.models.model import Model
from owed_runner.planning.plan import Work
from owed_runner.running.ask import Spender
from owed_runner.running.cell_run import CellRun
from owed_runner.running.executor import Executor
from owed_runner.running.lane import JUDGED_BATCH, Desk, Lane
from owed_runner.running.pool import Fleet, Pool
from owed_runner.running.problems import Problems
from owed_runner.running.progress import Progress
from owed_runner.running.stop import Stop


class Attempt:
    def __init__(
        self,
        number: int,
        checkpoint: Checkpoint,
        executor: Executor,
        models: Mapping[str, Model],
        progress: Progress,
        stop: Stop,
        keep_log: Callable[[str, str], None],
    ) -> None:
        self._checkpoint, self._executor, self._models = checkpoint, executor, models
        self._progress, self._stop, self._keep_log = progress, stop, keep_log
        self._writer = Writer(checkpoint, number)
        self._problems = Problems({value: name for model in models.values() for value, name in model.secrets().items()})
        self._pools: dict[str, Pool] = {}
        self._grading: list[asyncio.Task[None]] = []

    async def carry_out(self, work: Work) -> None:
        """However the work ends, what has arrived is committed. Raises StoreError if it can't be."""
        writing, working = asyncio.create_task(self._writer.run()), asyncio.create_task(self._work(work))
        while not (writing.done() or working.done()):
            await asyncio.wait([writing, working], timeout=0.05, return_when=asyncio.FIRST_COMPLETED)
            if self._stop.event.is_set():
                self._wind_down()
        if not working.done():
            self._wind_down()
            working.cancel()
            await asyncio.wait([working])
        self._writer.close()
        while not writing.done():
            await asyncio.wait([writing], timeout=0.05)
            if self._stop.event.is_set():
                self._writer.lose_patience()
        writing.result()
        if error := working.exception():
            raise _first_of(error)

    async def _work(self, work: Work) -> None:
        async with asyncio.TaskGroup() as tasks:
            fleet = Fleet(self._executor, self._writer, self._progress, tasks, self._keep_log)
            self._pools = {name: Pool(self._models[name], fleet) for name in work.calls}
            spender = Spender(self._pools, self._checkpoint, self._writer, self._progress, self._problems)
            desk = Desk(self._executor, spender, self._checkpoint, self._writer, self._problems)
            rooms = cache(self._room)
            runs = [
                CellRun(each, desk, lambda check: rooms(tuple(check.grader.asks)))
                for each in work.cells
                if each.to_grade
            ]
            self._progress.cells += [run.progress for run in runs]
            for position, run in enumerate(runs):
                lenders = [other for other in runs[:position] if other.cell.key == run.cell.key] if run.borrowed else []
                borrowers = [
                    other for other in runs[position + 1 :] if other.borrowed and other.cell.key == run.cell.key
                ]
                release = self._hold([run.cell.model.name] if run.work.to_infer else [])
                tasks.create_task(self._answer(run, release, lenders, borrowers))
                self._grading += [self._grade(lane, tasks) for lane in run.lanes]

    async def _answer(
        self, run: CellRun, release: Callable[[], None], lenders: Sequence[CellRun], borrowers: Sequence[CellRun]
    ) -> None:
        try:
            await run.buy(borrowers)
        finally:
            release()
        if run.work.to_infer:
            if not any(pool.owed for pool in self._pools.values()):
                self._writer.hurry()
            await self._writer.flush()
        run.answered.set()
        for lender in lenders:
            await lender.answered.wait()
        for lane in run.lanes:
            lane.close()

    def _grade(self, lane: Lane, tasks: asyncio.TaskGroup) -> asyncio.Task[None]:
        release = self._hold(list(lane.check.grader.asks))
        task = tasks.create_task(lane.run())
        task.add_done_callback(lambda _: release())
        return task

    def _hold(self, models: Sequence[str]) -> Callable[[], None]:
        """Hold these models, and give the function that lets them go."""
        for name in models:
            self._pools[name].hold()

        def release() -> None:
            for name in models:
                self._pools[name].release()

        return release

    def _room(self, judges: tuple[str, ...]) -> asyncio.Semaphore:
        """Lanes that ask a judge have room of their own, so that waiting for it holds up no other grading."""
        slots = sum(self._models[name].concurrency * self._models[name].section.replicas for name in judges)
        return asyncio.Semaphore(2 + 3 * slots // JUDGED_BATCH if judges else self._executor.width + 1)

    def _wind_down(self) -> None:
        """Grades cost nothing to do again, so only calls in flight are waited for."""
        self._progress.phase = "saving what has arrived"
        self._writer.lose_patience()
        for pool in self._pools.values():
            pool.halt()
        while self._grading:
            self._grading.pop().cancel()


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

"""The driver: it carries out a plan. Calls go to pools, records to the writer, and answers to the lanes."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.writer import Writer
from owed_runner.models.model import Model
from owed_runner.planning.options import Options
from owed_runner.planning.plan import Work
from owed_runner.records.usage import Usage
from owed_runner.running.agent_scheduler import AgentScheduler
from owed_runner.running.budget import Budget
from owed_runner.running.call_cache import CallCache
from owed_runner.running.cell_run import CellRun
from owed_runner.running.context import AttemptContext
from owed_runner.running.executor import Executor
from owed_runner.running.grading import JUDGED_BATCH, Desk, GradeQueue
from owed_runner.running.inference.pool import ReplicaPool
from owed_runner.running.problems import Problems
from owed_runner.running.progress import Progress
from owed_runner.running.stop import Stop


class Sequel(Protocol):
    """Gives an attempt more plans, each of which depends on what came of the last."""

    @property
    def held(self) -> Collection[str]:
        """The models that any later plan can call. Their engines stay up in between."""

    def following(self) -> Work | None:
        """It is called in a thread, once all that came of the last plan is committed."""


@dataclass
class Attempt:
    number: int
    checkpoint: Checkpoint
    executor: Executor
    servers: Mapping[str, Model]
    options: Options
    progress: Progress
    stop: Stop
    open_log: Callable[[str], Callable[[str], None]]

    def __post_init__(self) -> None:
        self._writer = Writer(self.checkpoint, self.number)
        self._meter = Budget(self.progress.usage, self.options.max_cost, self.options.max_gpu_hours)
        self._problems = Problems(
            {value: name for each in self.servers.values() for value, name in each.secrets().items()}
        )
        self._pools: dict[str, ReplicaPool] = {}
        self._crew: AgentScheduler | None = None
        self._grading: list[asyncio.Task[None]] = []

    async def carry_out(self, work: Work, sequel: Sequel | None = None) -> None:
        """However the work ends, what has arrived is committed. Raises StoreError if it can't be."""
        writing, working = asyncio.create_task(self._writer.run()), asyncio.create_task(self._work(work, sequel))
        while not (writing.done() or working.done()):
            await asyncio.wait([writing, working], timeout=0.05, return_when=asyncio.FIRST_COMPLETED)
            self._heed_limits()
        if not working.done():
            self._wind_down()
            working.cancel()
            await asyncio.wait([working])
        self._writer.close()
        while not writing.done():
            await asyncio.wait([writing], timeout=0.05)
            if self.stop.event.is_set():
                self._writer.shorten_retries()
        writing.result()
        if error := working.exception():
            raise _first_of(error)

    async def _work(self, work: Work, sequel: Sequel | None) -> None:
        async with contextlib.AsyncExitStack() as closing, asyncio.TaskGroup() as tasks:
            parts = (self.executor, self._writer, self.progress, self._meter, self.stop, self.options.fail_fast)
            fleet = AttemptContext(*parts, tasks, self.open_log)
            spender = CallCache(self._pools, self.checkpoint, self._writer, self.progress, self._problems)
            crew = self._crew = AgentScheduler(fleet, spender, self._problems)
            closing.push_async_callback(crew.close)
            self._open_pools(work, fleet, sequel.held if sequel else ())
            desk = Desk(self.executor, spender, self.checkpoint, self._writer, self._problems)
            if sequel:
                await self._follow(work, sequel, lambda each: self._start(each, desk, crew, tasks))
            else:
                self._start(work, desk, crew, tasks)

    async def _follow(
        self, work: Work | None, sequel: Sequel, start: Callable[[Work], Sequence[asyncio.Task[None]]]
    ) -> None:
        holds = {name: self._hold([name]) for name in sequel.held}
        try:
            while work and not self.stop.why:
                if started := start(work):
                    await asyncio.wait(started)
                self._grading.clear()
                self._writer.commit_now()
                await self._writer.flush()
                work = None if self.stop.why else await asyncio.to_thread(sequel.following)
                for name in holds.keys() - set(sequel.held):
                    holds.pop(name)()
        finally:
            for release in holds.values():
                release()

    def _start(
        self, work: Work, desk: Desk, crew: AgentScheduler, tasks: asyncio.TaskGroup
    ) -> list[asyncio.Task[None]]:
        """Gives the tasks that carry it out."""
        rooms, answering = cache(self._room), []
        runs = [
            CellRun(each, desk, lambda check: rooms(tuple(check.grader.asks))) for each in work.cells if each.to_grade
        ]
        self.progress.cells += [run.progress for run in runs]
        for position, run in enumerate(runs):
            lenders = [other for other in runs[:position] if other.cell.key == run.cell.key] if run.borrowed else []
            borrowers = [other for other in runs[position + 1 :] if other.borrowed and other.cell.key == run.cell.key]
            release = self._hold([run.cell.model.server] if run.work.to_infer and run.cell.model.is_served else [])
            answering.append(tasks.create_task(self._answer(run, crew, release, lenders, borrowers)))
            self._grading += [self._grade(lane, tasks) for lane in run.lanes]
        return [*answering, *self._grading]

    def _open_pools(self, work: Work, fleet: AttemptContext, held: Collection[str]) -> None:
        """A model that is held waits between its calls as a judge does."""
        proven = {each.cell.model.server for each in work.cells if each.state.replied.any()}
        judges = {name for each in work.cells for name in each.to_judge}
        for name in dict.fromkeys([*work.calls, *held]):
            self.progress.usage.setdefault(name, Usage())
            self._pools[name] = ReplicaPool(self.servers[name], fleet, name in proven, name in judges or name in held)
        self._heed_limits()

    def _heed_limits(self) -> None:
        if any(pool.owed for pool in self._pools.values()) and (why := self._meter.spent()):
            self.stop.ask_gently(why)
        if self.stop.event.is_set():
            self._wind_down()
        elif self.stop.why:
            self.progress.phase = "finishing what is in flight"
            if self._crew:
                self._crew.halt()
            for pool in self._pools.values():
                # An agent that is in flight needs its model to finish, unless the money is gone.
                if not pool.model.agent or self._meter.spent():
                    pool.halt()

    async def _answer(
        self,
        run: CellRun,
        crew: AgentScheduler,
        release: Callable[[], None],
        lenders: Sequence[CellRun],
        borrowers: Sequence[CellRun],
    ) -> None:
        try:
            await run.buy(borrowers, crew)
        finally:
            release()
        if run.work.to_infer:
            if not any(pool.owed for pool in self._pools.values()):
                self._writer.commit_now()
            await self._writer.flush()
        run.answered.set()
        for lender in lenders:
            await lender.answered.wait()
        for lane in run.lanes:
            lane.close()

    def _grade(self, lane: GradeQueue, tasks: asyncio.TaskGroup) -> asyncio.Task[None]:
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
        slots = sum(self.servers[name].concurrency * self.servers[name].section.replicas for name in judges)
        return asyncio.Semaphore(2 + 3 * slots // JUDGED_BATCH if judges else self.executor.width + 1)

    def _wind_down(self) -> None:
        """Grades cost nothing to do again, so only calls in flight are waited for."""
        self.progress.phase = "saving what has arrived"
        self._writer.shorten_retries()
        if self._crew:
            self._crew.abort()
        for pool in self._pools.values():
            pool.halt()
        while self._grading:
            self._grading.pop().cancel()


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

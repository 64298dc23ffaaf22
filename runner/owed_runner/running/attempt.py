"""Carrying out an attempt's plans: trials go to solvers, answers to graders, and records to the writer."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from owed_runner.agents.scheduler import AgentScheduler
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.lease import Lease
from owed_runner.checkpoint.writer import Writer
from owed_runner.grading.checks import Check
from owed_runner.models.model import Model
from owed_runner.planning.options import Options
from owed_runner.planning.plan import Work
from owed_runner.records.usage import Usage
from owed_runner.running.budget import Budget
from owed_runner.running.call_cache import CallCache
from owed_runner.running.cell_run import CellRun
from owed_runner.running.context import AttemptContext, Problems
from owed_runner.running.early_stopping import early_stop_schedulers
from owed_runner.running.executor import Executor
from owed_runner.running.grading import JUDGED_BATCH, GradeQueue
from owed_runner.running.inference.pool import ReplicaPool
from owed_runner.running.progress import AttemptTotals, Progress
from owed_runner.running.stop import Stop
from owed_runner.solvers.base import CallPattern, SolverContext
from owed_runner.sweep.environment import exported_secrets


class LaterPlans(Protocol):
    """Gives the plans that follow the first, each of which may depend on the results of the one before."""

    @property
    def standby_models(self) -> Collection[str]:
        """The models that a later plan may call. Their engines keep running in between."""

    def next_plan(self) -> Work | None:
        """The next plan, or None. It is called in a thread, once the last plan's results are committed."""


class Attempt:
    """Carries out the plans of one attempt, whose entry is already stored under `number`."""

    def __init__(
        self,
        *,
        number: int,
        checkpoint: Checkpoint,
        lease: Lease,
        executor: Executor,
        servers: Mapping[str, Model],
        secret_names: frozenset[str],
        options: Options,
        stop: Stop,
        totals: AttemptTotals,
        progress: Progress,
        open_log: Callable[[str], Callable[[str], None]],
    ) -> None:
        secrets = {value: name for model in servers.values() for value, name in model.secrets().items()}
        problems = Problems(exported_secrets(secret_names) | secrets, totals, stop, options.fail_fast)
        budget = Budget(totals.usage, options.max_cost, options.max_gpu_hours)
        self._servers, self._stop, self._writer = servers, stop, Writer(checkpoint, number, lease, totals.usage)
        self._context = AttemptContext(
            executor, checkpoint, self._writer, lease, budget, problems, stop, totals, progress, open_log, secret_names
        )
        self._pools: dict[str, ReplicaPool] = {}
        self._calls = CallCache(self._pools, self._context)
        self._agents = AgentScheduler(self._context, executor.agent_worker, executor.nodes)
        self._grading: list[asyncio.Task[None]] = []
        self._grading_slots: dict[tuple[str, ...], asyncio.Semaphore] = {}

    async def carry_out(self, work: Work, later: LaterPlans) -> None:
        """However the work ends, what has arrived is committed. Raises StoreError if it can't be."""
        writing, working = asyncio.create_task(self._writer.run()), asyncio.create_task(self._work(work, later))
        while not (writing.done() or working.done()):
            await asyncio.wait([writing, working], timeout=0.05, return_when=asyncio.FIRST_COMPLETED)
            self._enforce_limits()
            self._context.progress.show(self._context.totals)
        if not working.done():
            self._stop_now()
            working.cancel()
            await asyncio.wait([working])
        self._writer.close()
        while not writing.done():
            await asyncio.wait([writing], timeout=0.05)
            if self._stop.event.is_set():
                self._writer.shorten_retries()
        self._context.progress.show(self._context.totals)
        writing.result()
        if error := working.exception():
            raise _first_of(error)

    async def _work(self, first: Work, later: LaterPlans) -> None:
        async with contextlib.AsyncExitStack() as closing, self._context.tasks:
            closing.push_async_callback(self._agents.close)
            self._open_pools(first, later.standby_models)
            standby = {name: self._hold({name: CallPattern.STANDBY}) for name in later.standby_models}
            try:
                work: Work | None = first
                while work:
                    await self._carry_out_plan(work)
                    work = None if self._stop.why else await asyncio.to_thread(later.next_plan)
                    for name in standby.keys() - set(later.standby_models):
                        standby.pop(name)()
                    if self._stop.why:
                        break
            finally:
                for release in standby.values():
                    release()

    async def _carry_out_plan(self, work: Work) -> None:
        """Returns once all of this plan's results are committed."""
        self._open_pools(work)
        early_stops = early_stop_schedulers(work, self._context)
        runs = [
            CellRun(each, self._context, self._calls, self._slots_for, early_stops.get(each.cell))
            for each in work.cells
            if each.to_grade
        ]
        endpoints = {name for name, pool in self._pools.items() if pool.model.section.base_url}
        for server, name in (pair for run in runs for pair in run.served_names(endpoints)):
            self._pools[server].served_name.expect(name)
        for run in runs:
            run.watch_opponents(runs)
        solving = []
        dependent_runs = [run for run in runs if run.bought_by_others or run.work.waiting.parts]
        for run in runs:
            buyers = list(filter(run.may_depend_on, runs)) if run.bought_by_others or run.work.waiting.parts else []
            dependents = [other for other in dependent_runs if other.may_depend_on(run)]
            calls = run.cell.solver.calls if run.work.to_infer else {}
            # A cell that stops early waits for grades between its calls, perhaps for those of a model without GPUs.
            release = self._hold(calls, dict.fromkeys(calls if run.cell in early_stops else (), CallPattern.STANDBY))
            if run.cell in early_stops:
                early_stops[run.cell].release_model = release
            solving.append(self._context.tasks.create_task(self._solve(run, release, buyers, dependents)))
            self._grading += map(self._start_grading, run.grade_queues)
        if runs:
            await asyncio.wait([*solving, *self._grading])
        self._grading.clear()
        for run in runs:  # Only now, so that the model's other cells have had their turn.
            if why := run.failures.why_widespread:
                self._context.problems.stop_model(run.cell.solver.server, why)
        self._writer.commit_now()
        await self._writer.flush()

    def _open_pools(self, work: Work, also: Collection[str] = ()) -> None:
        """Make a pool for each model that may be called. That starts no replica."""
        proven = {name for each in work.cells if each.state.replied.any() for name in each.cell.solver.calls}
        for name in dict.fromkeys([*work.calls, *also]):
            if name not in self._pools:
                self._context.totals.usage.setdefault(name, Usage())
                self._pools[name] = ReplicaPool(self._servers[name], self._context, name in proven)
        self._enforce_limits()

    async def _solve(
        self, run: CellRun, release: Callable[[], None], buyers: Sequence[CellRun], dependents: Sequence[CellRun]
    ) -> None:
        """Answer one cell's trials, and close its grade queues once no more answers can come to them."""
        try:
            await run.solve(dependents, SolverContext(self._calls, self._agents, self._context.problems))
        finally:
            release()
        if run.work.to_infer:
            if not any(pool.owed for pool in self._pools.values()):
                self._writer.commit_now()
            await self._writer.flush()
        run.answered.set()
        await run.cut_stored_replies()
        for buyer in buyers:
            await buyer.answered.wait()
        if run.work.cut.any() or run.work.waiting.parts:
            self._writer.commit_now()
            await self._writer.flush()
        for queue in (*run.grade_queues, *run.compared_by):
            queue.close()

    def _start_grading(self, queue: GradeQueue) -> asyncio.Task[None]:
        # A judge has no pool if none of the pairwise grades that are owed needs a call.
        release = self._hold({name: CallPattern.STANDBY for name in queue.check.asks if name in self._pools})
        task = self._context.tasks.create_task(queue.run())
        task.add_done_callback(lambda _: release())
        return task

    def _hold(self, *models: Mapping[str, CallPattern]) -> Callable[[], None]:
        """Take a hold on these models' pools, and give the function that releases it, once."""
        holds = [pair for each in models for pair in each.items()]
        for name, pattern in holds:
            self._pools[name].hold(pattern)

        def release() -> None:
            while holds:
                name, pattern = holds.pop()
                self._pools[name].release(pattern)

        return release

    def _slots_for(self, check: Check) -> asyncio.Semaphore:
        """The limit on batches being graded. Each set of judges has its own, so that it holds up no other check."""
        if (judges := tuple(check.asks)) not in self._grading_slots:
            calls = sum(self._servers[name].concurrency * self._servers[name].section.replicas for name in judges)
            batches = 2 + 3 * calls // JUDGED_BATCH if judges else self._context.executor.width + 1
            self._grading_slots[judges] = asyncio.Semaphore(batches)
        return self._grading_slots[judges]

    def _enforce_limits(self) -> None:
        """Act on a budget that is used up, and on a request to stop."""
        budget = self._context.budget
        if any(pool.owed for pool in self._pools.values()) and (why := budget.why_exhausted()):
            self._stop.after_calls_in_flight(why)
        if self._stop.event.is_set():
            self._stop_now()
        elif self._stop.why:
            self._context.progress.phase = "finishing what is in flight"
            self._agents.halt()
            for pool in self._pools.values():
                # A trial that is under way needs its model in order to finish, unless the money is gone.
                if not pool.is_held_for(CallPattern.TURN_BY_TURN) or budget.why_exhausted():
                    pool.halt()

    def _stop_now(self) -> None:
        """Grades cost nothing to do again, so only calls in flight are waited for."""
        self._context.progress.phase = "saving what has arrived"
        self._writer.shorten_retries()
        self._agents.abort()
        for pool in self._pools.values():
            pool.halt()
        while self._grading:
            self._grading.pop().cancel()


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

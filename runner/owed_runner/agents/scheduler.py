"""The driver's side of trials that are code: it limits how many run at once, and starts and replaces workers."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from owed_runner.agents.protocol import (
    Abort,
    AgentWorkerHandle,
    AgentWorkerLost,
    CallHandler,
    CallRequested,
    DriverMessage,
    Ended,
    EndReason,
    Printed,
    Start,
    TrialEnd,
    TrialInput,
    TrialLimits,
    TrialSpec,
    Upload,
)
from owed_runner.models.failures import backoff

T = TypeVar("T")
_TRIALS_BEFORE_SPREADING = 4
"""A further node gets a worker only once every worker has this many trials."""
_TEARDOWN_SECONDS = 5.0


class SchedulerContext(Protocol):
    """What the scheduler needs of its attempt."""

    @property
    def tasks(self) -> asyncio.TaskGroup: ...

    @property
    def secret_names(self) -> frozenset[str]: ...

    @property
    def should_pause(self) -> bool:
        """Whether new work must wait, because the writer is behind."""

    def may_start(self, name: str) -> bool:
        """False once the attempt or this model is stopping."""

    def log_agent_output(self, name: str, text: str) -> None: ...


class AgentScheduler:
    """Runs the trials of all of an attempt's solvers that need a worker."""

    def __init__(self, context: SchedulerContext, start_worker: Callable[[], AgentWorkerHandle], nodes: int) -> None:
        self._context, self._start_worker, self._nodes = context, start_worker, nodes
        self._connections: list[_WorkerConnection] = []
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._trial_numbers = itertools.count()
        self._halted, self._aborted = asyncio.Event(), False
        self.infra_errors_in_a_row: Counter[str] = Counter()
        """By model, over all its cells. The solvers keep this count."""

    async def for_each(
        self, limits: TrialLimits, trials: Iterable[T], solve: Callable[[T], Coroutine[None, None, None]]
    ) -> None:
        """Solve each trial as soon as there is a free slot, until they are done or no more may start."""
        slots = self._slots.setdefault(limits.name, asyncio.Semaphore(limits.concurrency))
        async with asyncio.TaskGroup() as running:
            for trial in trials:
                await slots.acquire()
                while self._context.should_pause and self._may_start(limits):
                    await asyncio.sleep(0.05)
                if not self._may_start(limits):
                    slots.release()
                    break
                running.create_task(solve(trial)).add_done_callback(lambda _: slots.release())

    async def run(
        self,
        limits: TrialLimits,
        spec: TrialSpec,
        given: TrialInput,
        files: Mapping[str, bytes],
        new_handler: Callable[[], CallHandler | None],
    ) -> tuple[TrialEnd, list[str]]:
        """Run one trial, again if the infrastructure loses it. Gives its end, and the errors of the tries before."""
        errors: list[str] = []
        while True:
            end = await self._least_busy().run(next(self._trial_numbers), spec, given, files, new_handler())
            if end.reason is not EndReason.TRANSIENT or len(errors) >= limits.max_infra_retries:
                return end, errors
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._halted.wait(), backoff(limits.infra_backoff, len(errors)))
            if not self._may_start(limits):
                return end, errors
            errors.append(end.text)

    def halt(self) -> None:
        """Start no more trials."""
        self._halted.set()

    def abort(self) -> None:
        """End the trials that are under way too. Their teardown gets a few seconds."""
        self.halt()
        if not self._aborted:
            self._aborted = True
            for connection in self._connections:
                connection.abort()

    async def close(self) -> None:
        connections, self._connections = self._connections, []
        await asyncio.gather(*(each.close() for each in connections))

    def _may_start(self, limits: TrialLimits) -> bool:
        return not self._halted.is_set() and self._context.may_start(limits.name)

    def _least_busy(self) -> "_WorkerConnection":
        alive = [each for each in self._connections if not each.is_lost]
        chosen = min(alive, key=lambda each: len(each.trials), default=None)
        if chosen is None or (len(chosen.trials) >= _TRIALS_BEFORE_SPREADING and len(alive) < self._nodes):
            self._connections.append(chosen := _WorkerConnection(self._start_worker(), self._context))
        return chosen


@dataclass(frozen=True)
class _RunningTrial:
    handler: CallHandler | None
    end: asyncio.Future[TrialEnd]


class _WorkerConnection:
    """Exchanges messages with one worker, in batches. If the worker is lost, so are its trials."""

    def __init__(self, worker: AgentWorkerHandle, context: SchedulerContext) -> None:
        self._worker, self._context = worker, context
        self.trials: dict[int, _RunningTrial] = {}
        self._spec_numbers: dict[TrialSpec, int] = {}
        self._uploaded_files: set[str] = set()
        self._outbox: list[DriverMessage] = []
        self._has_messages = asyncio.Event()
        self._exchanging = asyncio.create_task(self._exchange())

    @property
    def is_lost(self) -> bool:
        return self._exchanging.done()

    def run(
        self, number: int, spec: TrialSpec, given: TrialInput, files: Mapping[str, bytes], handler: CallHandler | None
    ) -> asyncio.Future[TrialEnd]:
        """Send the worker what it lacks, and start the trial."""
        known = self._spec_numbers
        new_specs = {} if spec in known else {known.setdefault(spec, len(known)): spec}
        new_files = {digest: data for digest, data in files.items() if digest not in self._uploaded_files}
        if new_specs or new_files:
            self._uploaded_files.update(new_files)
            self._send(Upload(new_specs, new_files, self._context.secret_names))
        trial = self.trials[number] = _RunningTrial(handler, asyncio.get_running_loop().create_future())
        self._send(Start(number, known[spec], given))
        return trial.end

    def abort(self) -> None:
        for number in self.trials:
            self._send(Abort(number, TrialEnd(EndReason.ABORTED)))
        asyncio.get_running_loop().call_later(_TEARDOWN_SECONDS, self._end_all, TrialEnd(EndReason.ABORTED))

    async def close(self) -> None:
        self._exchanging.cancel()
        await asyncio.wait([self._exchanging])
        await self._worker.close()

    def _send(self, message: DriverMessage) -> None:
        self._outbox.append(message)
        self._has_messages.set()

    async def _exchange(self) -> None:
        try:
            async with asyncio.TaskGroup() as both:
                both.create_task(self._send_batches())
                both.create_task(self._receive_batches())
        except ExceptionGroup as errors:
            cause = errors.exceptions[0]
            reason = EndReason.TRANSIENT if isinstance(cause, AgentWorkerLost) else EndReason.UNUSABLE
            self._end_all(TrialEnd(reason, str(cause)))

    async def _send_batches(self) -> None:
        while await self._has_messages.wait():
            self._has_messages.clear()
            batch, self._outbox = self._outbox, []
            await self._worker.send(batch)

    async def _receive_batches(self) -> None:
        while True:
            for message in await self._worker.receive():
                if isinstance(message, Printed):
                    self._context.log_agent_output(message.model, message.text)
                elif isinstance(message, Ended):
                    self._end(message.trial, message.end)
                elif (trial := self.trials.get(message.trial)) and trial.handler:
                    self._context.tasks.create_task(self._answer(trial.handler, message))

    async def _answer(self, handler: CallHandler, call: CallRequested) -> None:
        self._send(await handler(call))

    def _end(self, number: int, end: TrialEnd) -> None:
        if (trial := self.trials.pop(number, None)) and not trial.end.done():
            trial.end.set_result(end)

    def _end_all(self, end: TrialEnd) -> None:
        for number in list(self.trials):
            self._end(number, end)

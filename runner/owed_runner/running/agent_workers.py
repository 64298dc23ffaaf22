"""The driver's lines to its workshops. Messages cross in batches, and a lost workshop is replaced."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from owed_runner.agents.protocol import (
    Abort,
    Asking,
    End,
    Ended,
    Ending,
    Instruction,
    Printed,
    Start,
    Supply,
    TrialInput,
    TrialSpec,
)
from owed_runner.running.executor import AgentWorkerHandle, AgentWorkerLost, Executor

_TRIALS_BEFORE_SPREADING = 4
_TEARDOWN_SECONDS = 5.0


@dataclass(frozen=True)
class _Trial:
    asks: Callable[[Asking, Callable[[Instruction], None]], None]
    ending: asyncio.Future[Ending]


class AgentWorkers:
    def __init__(self, executor: Executor, printed: Callable[[str, str], None]) -> None:
        self._executor, self._printed = executor, printed
        self._lines: list[_WorkerConnection] = []
        self._numbers = itertools.count()

    async def work(
        self,
        kit: TrialSpec,
        assignment: TrialInput,
        files: Mapping[str, bytes],
        asks: Callable[[Asking, Callable[[Instruction], None]], None],
    ) -> Ending:
        """`asks` is given each of the trial's questions, and the function that takes the reply."""
        open_lines = [line for line in self._lines if not line.lost]
        line = min(open_lines, key=lambda each: len(each.trials), default=None)
        if line is None or (len(line.trials) >= _TRIALS_BEFORE_SPREADING and len(open_lines) < self._executor.nodes):
            self._lines.append(line := _WorkerConnection(self._executor.workshop(), self._printed))
        number = next(self._numbers)
        trial = line.trials[number] = _Trial(asks, asyncio.get_running_loop().create_future())
        line.send(Start(number, line.supplied(kit, files), assignment))
        return await trial.ending

    def abort(self) -> None:
        """Teardown gets a few seconds."""
        for line in self._lines:
            for number in line.trials:
                line.send(Abort(number, Ending(End.ABORTED)))
            asyncio.get_running_loop().call_later(_TEARDOWN_SECONDS, line.end_all, Ending(End.ABORTED))

    async def close(self) -> None:
        lines, self._lines = self._lines, []
        await asyncio.gather(*(line.close() for line in lines))


class _WorkerConnection:
    def __init__(self, workshop: AgentWorkerHandle, printed: Callable[[str, str], None]) -> None:
        self._workshop, self._printed = workshop, printed
        self.trials: dict[int, _Trial] = {}
        self._kits: dict[TrialSpec, int] = {}
        self._files: set[str] = set()
        self._outbox: list[Instruction] = []
        self._posted = asyncio.Event()
        self._running = asyncio.create_task(self._run())

    @property
    def lost(self) -> bool:
        return self._running.done()

    def send(self, instruction: Instruction) -> None:
        self._outbox.append(instruction)
        self._posted.set()

    def supplied(self, kit: TrialSpec, files: Mapping[str, bytes]) -> int:
        """Send what it lacks, and give the kit's number."""
        kits = {} if kit in self._kits else {self._kits.setdefault(kit, len(self._kits)): kit}
        new = {digest: data for digest, data in files.items() if digest not in self._files}
        if kits or new:
            self._files.update(new)
            self.send(Supply(kits, new))
        return self._kits[kit]

    def end_all(self, ending: Ending) -> None:
        for number in list(self.trials):
            self._end(number, ending)

    async def close(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])
        await self._workshop.close()

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as both:
                both.create_task(self._post())
                both.create_task(self._listen())
        except ExceptionGroup as errors:
            cause = errors.exceptions[0]
            self.end_all(Ending(End.TRANSIENT if isinstance(cause, AgentWorkerLost) else End.UNUSABLE, str(cause)))

    async def _post(self) -> None:
        while await self._posted.wait():
            self._posted.clear()
            batch, self._outbox = self._outbox, []
            await self._workshop.tell(batch)

    async def _listen(self) -> None:
        while True:
            for report in await self._workshop.hear():
                if isinstance(report, Printed):
                    self._printed(report.model, report.text)
                elif isinstance(report, Ended):
                    self._end(report.trial, report.ending)
                elif report.trial in self.trials:
                    self.trials[report.trial].asks(report, self.send)

    def _end(self, number: int, ending: Ending) -> None:
        if (trial := self.trials.pop(number, None)) and not trial.ending.done():
            trial.ending.set_result(ending)

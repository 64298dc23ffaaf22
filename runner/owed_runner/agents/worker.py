"""A workshop runs many trials at once on one node. On Ray it is a CPU actor."""

import asyncio
import contextlib
import resource
import shutil
from collections.abc import Sequence

from owed_runner.agents.protocol import (
    Abort,
    End,
    Ended,
    Ending,
    Instruction,
    Printed,
    Report,
    Start,
    Supply,
    TrialSpec,
)
from owed_runner.agents.trial import TrialRun, WorkerContext
from owed_runner.plugins.code import Code
from owed_runner.plugins.fork_server import ForkRole
from owed_runner.plugins.forks import ForkServer
from owed_runner.processes.child import scratch_folder

_LONGEST_POLL = 0.5
_CLOSE_SECONDS = 5


class AgentWorker:
    def __init__(self) -> None:
        self._bench = WorkerContext(self._forker, scratch_folder("files"), self._report)
        self._kits: dict[int, TrialSpec] = {}
        self._forkers: dict[tuple[str, ForkRole, str], ForkServer] = {}
        self._trials: dict[int, tuple[TrialRun, asyncio.Task[None]]] = {}
        self._reports: list[Report] = []
        self._news = asyncio.Event()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with contextlib.suppress(ValueError, OSError):  # Each trial takes a few.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def tell(self, instructions: Sequence[Instruction]) -> None:
        for each in instructions:
            if isinstance(each, Supply):
                self._kits |= each.kits
                for digest, data in each.files.items():
                    (self._bench.supplies / digest).write_bytes(data)
            elif isinstance(each, Start):
                trial = TrialRun(each, self._kits[each.kit], self._bench)
                self._trials[each.trial] = trial, asyncio.create_task(self._run(each.trial, trial))
            elif each.trial in self._trials:
                self._trials[each.trial][0].tell(each)

    async def hear(self) -> list[Report]:
        """Waits briefly if there is nothing to report."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), _LONGEST_POLL)
        self._news.clear()
        reports, self._reports = self._reports, []
        return [
            *(Printed(key[2], text) for key, each in self._forkers.items() if (text := each.new_output())),
            *reports,
        ]

    async def close(self) -> None:
        await self.tell([Abort(number, Ending(End.ABORTED)) for number in self._trials])
        if running := [task for _, task in self._trials.values()]:
            await asyncio.wait(running, timeout=_CLOSE_SECONDS)
        for forker in self._forkers.values():
            forker.close()
        self._forkers.clear()
        shutil.rmtree(self._bench.supplies, ignore_errors=True)

    async def _run(self, number: int, trial: TrialRun) -> None:
        try:
            ending = await trial.run()
        except Exception as error:  # Such as a full disk.
            ending = Ending(End.TRANSIENT, f"its node could not run it: {type(error).__name__}: {error}")
        del self._trials[number]
        self._report(Ended(number, ending))

    def _forker(self, code: Code, duty: ForkRole, model: str) -> ForkServer:
        key = (code.handle, duty, model)
        if key in self._forkers and self._forkers[key].has_died:
            self._forkers.pop(key).close()
        if key not in self._forkers:
            self._forkers[key] = ForkServer(code, duty)
        return self._forkers[key]

    def _report(self, report: Report) -> None:
        self._reports.append(report)
        self._news.set()

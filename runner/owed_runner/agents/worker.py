"""An agent worker runs many trials at once on one node. On Ray it is an actor."""

import asyncio
import contextlib
import dataclasses
import shutil
from collections.abc import Mapping, Sequence

import msgspec

from owed_runner.agents.protocol import (
    Abort,
    DriverMessage,
    Ended,
    EndReason,
    Printed,
    Start,
    TrialEnd,
    TrialSpec,
    Upload,
    WorkerMessage,
)
from owed_runner.agents.trial import TrialRun, WorkerContext
from owed_runner.models.outcome import Trace
from owed_runner.plugins.code import Code
from owed_runner.plugins.fork_server import ForkRole
from owed_runner.plugins.forks import ForkServer
from owed_runner.processes.child import raise_open_file_limit, scratch_folder
from owed_runner.sweep.environment import exported_secrets, redact, redact_answer, redact_value

_LONGEST_POLL = 0.5
_CLOSE_SECONDS = 5


class AgentWorker:
    """Runs the trials that the driver starts. `send` and `receive` are named from the side of the driver."""

    def __init__(self) -> None:
        self._context = WorkerContext(self._fork_server, scratch_folder("files"), self._report)
        self._specs: dict[int, TrialSpec] = {}
        self._secrets: dict[str, str] = {}
        self._fork_servers: dict[tuple[str, ForkRole, str], ForkServer] = {}
        self._trials: dict[int, tuple[TrialRun, asyncio.Task[None]]] = {}
        self._outbox: list[WorkerMessage] = []
        self._has_messages = asyncio.Event()
        raise_open_file_limit()  # Each trial takes a few file descriptors.

    async def send(self, messages: Sequence[DriverMessage]) -> None:
        for each in messages:
            if isinstance(each, Upload):
                self._specs |= each.specs
                self._secrets = self._secrets or exported_secrets(each.secret_names)
                for digest, data in each.files.items():
                    (self._context.uploads / digest).write_bytes(data)
            elif isinstance(each, Start):
                trial = TrialRun(each, self._specs[each.spec], self._context)
                self._trials[each.trial] = trial, asyncio.create_task(self._run(each.trial, trial))
            elif each.trial in self._trials:
                self._trials[each.trial][0].deliver(each)

    async def receive(self) -> list[WorkerMessage]:
        """The messages for the driver. It waits briefly if there are none."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_messages.wait(), _LONGEST_POLL)
        self._has_messages.clear()
        outbox, self._outbox = self._outbox, []
        printed = ((model, each.new_output()) for (_, _, model), each in self._fork_servers.items())
        return [*(Printed(model, redact(text, self._secrets)) for model, text in printed if text), *outbox]

    async def close(self) -> None:
        await self.send([Abort(number, TrialEnd(EndReason.ABORTED)) for number in self._trials])
        if running := [task for _, task in self._trials.values()]:
            await asyncio.wait(running, timeout=_CLOSE_SECONDS)
        for fork_server in self._fork_servers.values():
            fork_server.close()
        self._fork_servers.clear()
        shutil.rmtree(self._context.uploads, ignore_errors=True)

    async def _run(self, number: int, trial: TrialRun) -> None:
        try:
            end = await trial.run()
        except Exception as error:  # Such as a full disk.
            end = TrialEnd(EndReason.TRANSIENT, f"its node could not run it: {type(error).__name__}: {error}")
        end = await asyncio.to_thread(_without_secrets, end, self._secrets) if self._secrets else end
        del self._trials[number]
        self._report(Ended(number, end))

    def _fork_server(self, code: Code, role: ForkRole, model: str) -> ForkServer:
        key = (code.handle, role, model)
        if key in self._fork_servers and self._fork_servers[key].has_died:
            self._fork_servers.pop(key).close()
        if key not in self._fork_servers:
            self._fork_servers[key] = ForkServer(code, role)
        return self._fork_servers[key]

    def _report(self, message: WorkerMessage) -> None:
        self._outbox.append(message)
        self._has_messages.set()


def _without_secrets(end: TrialEnd, secrets: Mapping[str, str]) -> TrialEnd:
    """The end of a trial as it may be stored and graded. Agents and hooks can read every key."""
    return dataclasses.replace(
        end,
        text=(redact_answer if end.reason is EndReason.ANSWERED else redact)(end.text, secrets),
        trace=end.trace and Trace(*(redact_value(field, secrets) for field in msgspec.structs.astuple(end.trace))),
        teardown_error=end.teardown_error and redact(end.teardown_error, secrets),
    )

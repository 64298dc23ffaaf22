"""One trial in an agent worker: its folder, setup, agent and teardown. How it ended is classified here."""

import asyncio
import contextlib
import dataclasses
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from owed_runner.agents.protocol import (
    Abort,
    CallReplied,
    CallRequested,
    EndReason,
    Start,
    TrialEnd,
    TrialSpec,
    WorkerMessage,
)
from owed_runner.agents.transcript import Transcript
from owed_runner.agents.workdir import Workdir
from owed_runner.plugins.api import Grade, Job, Trial, TrialFolder, Workspace
from owed_runner.plugins.code import Code
from owed_runner.plugins.fork_server import ForkRole, Raised, Returned
from owed_runner.plugins.forks import Died, Fork, ForkServer
from owed_runner.plugins.model_client import Question
from owed_runner.processes import clock
from owed_runner.tasks.hooks import DEFAULT_TIMEOUT, Hook
from owed_runner.tasks.rendered import read_rendered


@dataclass(frozen=True)
class WorkerContext:
    """What a worker gives each of its trials."""

    fork_server: Callable[[Code, ForkRole, str], ForkServer]
    uploads: Path
    """The folder that holds the task files, each under its digest."""
    send: Callable[[WorkerMessage], None]


class TrialRun:
    """Takes one trial through its steps."""

    def __init__(self, start: Start, spec: TrialSpec, context: WorkerContext) -> None:
        self._number, self._input, self._spec, self._context = start.trial, start.input, spec, context
        self._task = read_rendered(start.input.rendered)
        self._aborted: TrialEnd | None = None
        self._running: Fork | None = None

    def deliver(self, message: CallReplied | Abort) -> None:
        """Take a message from the driver."""
        if isinstance(message, Abort):
            self._aborted = self._aborted or message.end
        if self._running:
            self._running.inbox.put_nowait(message)

    async def run(self) -> TrialEnd:
        self._folder = await asyncio.to_thread(Workdir, self._input.key)
        try:
            await asyncio.to_thread(self._folder.fill, self._task.files or {}, self._context.uploads)
            # What setup starts lives until teardown is over.
            async with contextlib.AsyncExitStack() as self._hook_processes:
                try:
                    end = await self._set_up() or await self._work()
                finally:
                    self._running = None
                    teardown_error = await self._tear_down()
                return dataclasses.replace(end, teardown_error=teardown_error)
        finally:
            await asyncio.to_thread(self._folder.remove)

    async def _set_up(self) -> TrialEnd | None:
        if self._spec.setup is None:
            return None
        if isinstance(result := await self._call(self._spec.setup, "prepare", self._workspace), TrialEnd):
            return result
        await asyncio.to_thread(self._folder.note_setup)
        return None

    async def _work(self) -> TrialEnd:
        transcript = Transcript()
        if self._spec.agent:
            end, transcript = await self._solve(self._spec.agent)
        else:
            end = TrialEnd(EndReason.ANSWERED, self._input.answer)
        if end.reason not in (EndReason.ANSWERED, EndReason.FAILED, EndReason.TIMED_OUT):
            return end
        changes = await asyncio.to_thread(self._folder.changes, self._spec.kept_bytes)
        end = dataclasses.replace(end, trace=msgspec.structs.replace(changes, transcript=transcript.entries()))
        return await self._validate(self._spec.validate) or end if self._spec.validate else end

    async def _solve(self, agent: Code) -> tuple[TrialEnd, Transcript]:
        task, fork_server = self._task, self._context.fork_server(agent, "solve", self._spec.model)
        messages = msgspec.to_builtins(list(task.messages))
        job = Job(task.prompt, self._folder.path, None, task.system, messages, self._input.repeat)
        async with fork_server.fork(job, self._folder.descriptor, self._spec.has_model) as self._running:
            transcript = Transcript()
            end = self._aborted or await self._converse(self._running, transcript)
            return dataclasses.replace(end, seconds=round(transcript.seconds, 3)), transcript

    async def _converse(self, agent: Fork, transcript: Transcript) -> TrialEnd:
        """Pass the agent's calls out and their replies in, until it ends or its time is up."""
        limit = self._spec.timeout
        while True:
            left = None if limit is None else limit - transcript.seconds
            try:
                message = await clock.wait_for(agent.inbox.get(), None if transcript.waiting else left)
            except TimeoutError:
                message = None
            if message is None or (left is not None and left <= 0):
                return TrialEnd(EndReason.TIMED_OUT, f"no answer in {limit:g} s")
            if isinstance(message, Question):
                self._forward_call(message, agent, transcript)
            elif isinstance(message, CallReplied):
                agent.send((message.number, transcript.end_call(message.number, message.payload)))
            elif isinstance(message, Returned):
                return TrialEnd(EndReason.ANSWERED, str(message.value))
            else:
                return self._end_from(message, EndReason.FAILED)

    def _forward_call(self, question: Question, agent: Fork, transcript: Transcript) -> None:
        try:
            request = transcript.start_call(question)
        except ValueError as error:
            agent.send((question.number, ValueError(str(error))))
        else:
            left = self._spec.timeout and max(0.001, self._spec.timeout - transcript.seconds)
            self._context.send(CallRequested(self._number, question.number, request, left))

    async def _validate(self, hook: Hook) -> TrialEnd | None:
        """Let the benchmark's `validate` judge the given answer, among the hidden files. None if it passes."""
        task, answer, uploads = self._task, self._input.answer, self._context.uploads
        await asyncio.to_thread(self._folder.fill, task.hidden or {}, uploads)
        hidden = {name: (uploads / digest).read_bytes() for name, digest in (task.hidden or {}).items()}
        row, folder = msgspec.json.decode(self._input.row), TrialFolder(at=self._folder.path)
        trial = Trial(
            answer,
            answer,
            task.target,
            row,
            task.prompt,
            other_targets=task.other_targets,
            hidden=hidden,
            folder=folder,
        )
        grade = await self._call(hook, "validate", trial)
        if not isinstance(grade, Grade):
            return grade if isinstance(grade, TrialEnd) else None
        passed = grade.score == 1 if grade.passed is None else grade.passed
        return None if passed else TrialEnd(EndReason.FAILED, grade.reason or f"{hook.code.reference} says no")

    async def _tear_down(self) -> str | None:
        """Gives the teardown's error, if it had one."""
        if self._spec.teardown is None:
            return None
        result = await self._call(self._spec.teardown, "prepare", self._workspace, abortable=False)
        return result.text if isinstance(result, TrialEnd) else None

    async def _call(self, hook: Hook, role: ForkRole, argument: object, abortable: bool = True) -> object:
        """Call a hook in a process of its own. Gives what it returned, or else the `TrialEnd` of its failure."""
        fork_server = self._context.fork_server(hook.code, role, self._spec.model)
        limit = hook.timeout or DEFAULT_TIMEOUT
        async with contextlib.AsyncExitStack() as own:
            fork = await own.enter_async_context(fork_server.fork(argument, self._folder.descriptor))
            if abortable and self._aborted:
                return self._aborted
            self._running = fork if abortable else None
            try:
                message = await clock.wait_for(fork.inbox.get(), limit)
            except TimeoutError:
                return TrialEnd(EndReason.HOOK_TIMED_OUT, f"{hook.code.reference} did not finish in {limit:g} s")
            if isinstance(message, Returned):
                self._hook_processes.push_async_exit(own.pop_all())
                return message.value
        end = self._end_from(message, EndReason.INFRA_ERROR)
        if isinstance(message, Abort):
            return end
        return dataclasses.replace(end, text=f"{hook.code.reference}: {end.text}")

    def _end_from(self, message: object, own_fault: EndReason) -> TrialEnd:
        """How the trial ends on a message that is not a result. `own_fault` is the reason if the code is to blame."""
        if isinstance(message, Abort):
            return message.end
        if isinstance(message, Died):  # These signals come from outside: from a scheduler, or for lack of memory.
            is_from_outside = message.code in (None, -signal.SIGKILL, -signal.SIGTERM)
            return TrialEnd(EndReason.TRANSIENT if is_from_outside else own_fault, str(message))
        assert isinstance(message, Raised)
        if self._spec.infra_exceptions.intersection(message.classes):
            return TrialEnd(EndReason.TRANSIENT, message.why)
        return TrialEnd(EndReason.UNUSABLE if message.every_time and self._spec.agent else own_fault, message.why)

    @property
    def _workspace(self) -> Workspace:
        return Workspace(self._folder.path, self._task.prompt, self._task.for_setup or {})

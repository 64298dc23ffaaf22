"""One trial in a workshop: folder, setup, agent, teardown. How it ended is classified here."""

import asyncio
import contextlib
import dataclasses
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from owed_runner.agents.dialogue import Dialogue
from owed_runner.agents.protocol import Abort, Asking, End, Ending, Replied, Report, Start, TrialSpec
from owed_runner.agents.workdir import Workdir
from owed_runner.plugins.api import Grade, Job, Trial, TrialFolder, Workspace
from owed_runner.plugins.code import Code
from owed_runner.plugins.fork_server import ForkRole, Raised, Returned
from owed_runner.plugins.forks import Died, Fork, ForkServer
from owed_runner.plugins.model_client import Question
from owed_runner.tasks.hooks import DEFAULT_TIMEOUT, Hook
from owed_runner.tasks.rendered import read_rendered


@dataclass(frozen=True)
class WorkerContext:
    """What a workshop lends its trials."""

    forker: Callable[[Code, ForkRole, str], ForkServer]
    supplies: Path
    report: Callable[[Report], None]


class TrialRun:
    def __init__(self, start: Start, kit: TrialSpec, bench: WorkerContext) -> None:
        self._number, self._assignment, self._kit, self._bench = start.trial, start.assignment, kit, bench
        self._task = read_rendered(start.assignment.rendered)
        self._aborted: Ending | None = None
        self._at_work: Fork | None = None

    def tell(self, news: Replied | Abort) -> None:
        if isinstance(news, Abort):
            self._aborted = self._aborted or news.ending
        if self._at_work:
            self._at_work.inbox.put_nowait(news)

    async def run(self) -> Ending:
        self._folder = await asyncio.to_thread(Workdir, self._assignment.key)
        try:
            await asyncio.to_thread(self._folder.fill, self._task.files or {}, self._bench.supplies)
            # What setup starts lives until teardown is over.
            async with contextlib.AsyncExitStack() as self._alive:
                try:
                    ending = await self._set_up() or await self._work()
                finally:
                    self._at_work = None
                    teardown_error = await self._tear_down()
                return dataclasses.replace(ending, teardown_error=teardown_error)
        finally:
            await asyncio.to_thread(self._folder.remove)

    async def _set_up(self) -> Ending | None:
        if self._kit.setup is None:
            return None
        if isinstance(result := await self._call(self._kit.setup, "prepare", self._workspace), Ending):
            return result
        await asyncio.to_thread(self._folder.note_setup)
        return None

    async def _work(self) -> Ending:
        dialogue = Dialogue()
        if self._kit.agent:
            ending, dialogue = await self._solve(self._kit.agent)
        else:
            ending = Ending(End.ANSWERED, self._assignment.answer)
        if ending.how not in (End.ANSWERED, End.FAILED, End.TIMED_OUT):
            return ending
        changes = await asyncio.to_thread(self._folder.changes, self._kit.kept_bytes)
        ending = dataclasses.replace(ending, trace=msgspec.structs.replace(changes, transcript=dialogue.transcript()))
        return await self._validate(self._kit.validate) or ending if self._kit.validate else ending

    async def _solve(self, agent: Code) -> tuple[Ending, Dialogue]:
        task, forker = self._task, self._bench.forker(agent, "solve", self._kit.model)
        messages = msgspec.to_builtins(list(task.messages))
        job = Job(task.prompt, self._folder.path, None, task.system, messages, self._assignment.repeat)
        async with forker.fork(job, self._folder.descriptor, self._kit.has_model) as self._at_work:
            dialogue = Dialogue()
            ending = self._aborted or await self._converse(self._at_work, dialogue)
            return dataclasses.replace(ending, seconds=round(dialogue.seconds, 3)), dialogue

    async def _converse(self, agent: Fork, dialogue: Dialogue) -> Ending:
        limit = self._kit.timeout
        while True:
            left = None if limit is None else limit - dialogue.seconds
            try:
                async with asyncio.timeout(None if dialogue.waiting else left):
                    news = await agent.inbox.get()
            except TimeoutError:
                news = None
            if news is None or (left is not None and left <= 0):
                return Ending(End.TIMED_OUT, f"no answer in {limit:g} s")
            if isinstance(news, Question):
                self._pass_on(news, agent, dialogue)
            elif isinstance(news, Replied):
                agent.send((news.number, dialogue.hear(news.number, news.payload)))
            elif isinstance(news, Returned):
                return Ending(End.ANSWERED, str(news.value))
            else:
                return self._ending_of(news, End.FAILED)

    def _pass_on(self, question: Question, agent: Fork, dialogue: Dialogue) -> None:
        try:
            request = dialogue.ask(question)
        except ValueError as error:
            agent.send((question.number, ValueError(str(error))))
        else:
            left = self._kit.timeout and max(0.001, self._kit.timeout - dialogue.seconds)
            self._bench.report(Asking(self._number, question.number, request, left))

    async def _validate(self, hook: Hook) -> Ending | None:
        task, answer, supplies = self._task, self._assignment.answer, self._bench.supplies
        await asyncio.to_thread(self._folder.fill, task.hidden or {}, supplies)
        hidden = {name: (supplies / digest).read_bytes() for name, digest in (task.hidden or {}).items()}
        row, folder = msgspec.json.decode(self._assignment.row), TrialFolder(at=self._folder.path)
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
            return grade if isinstance(grade, Ending) else None
        passed = grade.score == 1 if grade.passed is None else grade.passed
        return None if passed else Ending(End.FAILED, grade.reason or f"{hook.code.reference} says no")

    async def _tear_down(self) -> str | None:
        if self._kit.teardown is None:
            return None
        result = await self._call(self._kit.teardown, "prepare", self._workspace, abortable=False)
        return result.text if isinstance(result, Ending) else None

    async def _call(self, hook: Hook, duty: ForkRole, argument: object, abortable: bool = True) -> object:
        """What the function returned, or an Ending."""
        forker, limit = self._bench.forker(hook.code, duty, self._kit.model), hook.timeout or DEFAULT_TIMEOUT
        async with contextlib.AsyncExitStack() as own:
            fork = await own.enter_async_context(forker.fork(argument, self._folder.descriptor))
            if abortable and self._aborted:
                return self._aborted
            self._at_work = fork if abortable else None
            try:
                news = await asyncio.wait_for(fork.inbox.get(), limit)
            except TimeoutError:
                return Ending(End.HOOK_TIMED_OUT, f"{hook.code.reference} did not finish in {limit:g} s")
            if isinstance(news, Returned):
                self._alive.push_async_exit(own.pop_all())
                return news.value
        ending = self._ending_of(news, End.UNPREPARED)
        return (
            ending
            if isinstance(news, Abort)
            else dataclasses.replace(ending, text=f"{hook.code.reference}: {ending.text}")
        )

    def _ending_of(self, news: object, own_fault: End) -> Ending:
        if isinstance(news, Abort):
            return news.ending
        if isinstance(news, Died):  # SIGKILL comes from outside, as when the machine runs out of memory.
            return Ending(End.TRANSIENT if news.code in (None, -signal.SIGKILL) else own_fault, str(news))
        assert isinstance(news, Raised)
        if self._kit.infra_exceptions.intersection(news.classes):
            return Ending(End.TRANSIENT, news.why)
        return Ending(End.UNUSABLE if news.every_time and self._kit.agent else own_fault, news.why)

    @property
    def _workspace(self) -> Workspace:
        return Workspace(self._folder.path, self._task.prompt, self._task.for_setup or {})

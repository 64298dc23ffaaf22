"""The trials that are code: so many at once for each model, retried where the infrastructure failed."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

from owed_runner.agents.protocol import End, Ending, TrialInput
from owed_runner.models.failures import backoff
from owed_runner.models.outcome import Outcome, Payload, tokens_of
from owed_runner.models.reply import Reply
from owed_runner.planning.cells import Cell
from owed_runner.records.record import Status
from owed_runner.running.agent_calls import AgentCalls
from owed_runner.running.agent_workers import AgentWorkers
from owed_runner.running.call_cache import CallCache
from owed_runner.running.context import AttemptContext
from owed_runner.running.problems import Problems
from owed_runner.tasks.rendered import read_rendered

_ERRORS_IN_A_ROW = 20
_STATUSES = {End.ANSWERED: Status.OK, End.FAILED: Status.FAILED, End.TIMED_OUT: Status.TIMEOUT}
log = logging.getLogger("owed")


class AgentScheduler:
    def __init__(self, fleet: AttemptContext, spender: CallCache, problems: Problems) -> None:
        self._fleet, self._spender, self._problems = fleet, spender, problems
        logs = cache(lambda model: fleet.open_log(f"{model}-agent"))
        self._workshops = AgentWorkers(fleet.executor, lambda model, text: logs(model)(problems.redacted(text)))
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._errors: Counter[str] = Counter()
        self._halted, self._aborted = asyncio.Event(), False

    def halt(self) -> None:
        """Start no more trials."""
        self._halted.set()

    def abort(self) -> None:
        self.halt()
        if not self._aborted:
            self._aborted = True
            self._workshops.abort()

    async def close(self) -> None:
        await self._workshops.close()

    async def solve(self, cell: Cell, assignments: Iterator[TrialInput], deliver: Callable[[Outcome], None]) -> None:
        model = cell.model
        slots = self._slots.setdefault(model.server, asyncio.Semaphore(model.concurrency * model.section.replicas))
        async with asyncio.TaskGroup() as trials:
            for assignment in assignments:
                await slots.acquire()
                while self._fleet.writer.is_lagging and self._may_go_on(cell):
                    await asyncio.sleep(0.05)
                if not self._may_go_on(cell):
                    slots.release()
                    break
                trials.create_task(self._try(cell, assignment, deliver)).add_done_callback(lambda _: slots.release())

    def _may_go_on(self, cell: Cell) -> bool:
        stopped = cell.model.server in self._fleet.progress.stopped
        return not (self._halted.is_set() or self._fleet.stop.why or stopped)

    async def _try(self, cell: Cell, assignment: TrialInput, deliver: Callable[[Outcome], None]) -> None:
        section, errors = cell.model.section, list[str]()
        while (ending := await self._work(cell, assignment)).how is End.TRANSIENT:
            if len(errors) >= section.max_infra_retries:
                break
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._halted.wait(), backoff(section.infra_backoff, len(errors)))
            if not self._may_go_on(cell):
                break
            errors.append(ending.text)
        if ending.how is End.UNUSABLE:
            self._stop(cell, ending.text)
        elif ending.how is not End.ABORTED:
            deliver(outcome := self._outcome(cell, assignment.key, ending, errors))
            self._note(cell, outcome)

    async def _work(self, cell: Cell, assignment: TrialInput) -> Ending:
        kit, task = cell.kit, read_rendered(assignment.rendered)
        assert kit is not None
        if task.error:
            return Ending(End.FAILED, task.error)
        if not (kit.agent or kit.setup or kit.teardown or kit.validate):
            return Ending(End.ANSWERED, assignment.answer)
        digests = [*(task.files or {}).values(), *((task.hidden or {}).values() if kit.validate else ())]
        files = {digest: cell.benchmark.source.folder.contents[digest] for digest in digests}
        return await self._workshops.work(
            kit, assignment, files, AgentCalls(cell, assignment, self._spender, self._fleet)
        )

    def _outcome(self, cell: Cell, key: bytes, ending: Ending, earlier: list[str]) -> Outcome:
        status, reply = _STATUSES.get(ending.how, Status.INFRA_ERROR), None
        if ending.how is End.HOOK_TIMED_OUT and cell.model.agent is None:
            status = Status.TIMEOUT  # With no limit, so it stays owed.
        if status is Status.OK:
            transcript = ending.trace.transcript if ending.trace else []
            cut_off = any(message.get("finish_reason") == "length" for message in transcript[-1:])
            reply = Reply(ending.text, None, "length" if cut_off else None, *tokens_of(transcript))
        errors = tuple(map(self._problems.redacted, earlier if reply else [*earlier, ending.text]))
        teardown = ending.teardown_error and self._problems.redacted(ending.teardown_error)
        payload = Payload(reply, len(earlier) + 1, errors, ending.seconds, ending.trace, teardown)
        limit = cell.benchmark.section.timeout if ending.how is End.TIMED_OUT else None
        return Outcome(key, status, payload, limit or 0.0)

    def _note(self, cell: Cell, outcome: Outcome) -> None:
        payload, name = outcome.payload, cell.model.server
        if payload.teardown_error:
            self._problems.note(f"{cell.name}: a teardown broke", payload.teardown_error)
        if payload.trace and payload.trace.left_out:
            self._problems.note(
                f"{cell.name}: a file is no plain file, or is past keep_files_mb, and is not kept",
                payload.trace.left_out[0],
            )
        if cell.model.agent is None:  # A validation lists every task's trouble itself.
            return
        self._errors[name] = self._errors[name] + 1 if outcome.status is Status.INFRA_ERROR else 0
        if outcome.status is not Status.OK:
            self._problems.note(f"{cell.name}: a trial ended in {outcome.status}", payload.errors[-1])
            if self._fleet.fail_fast:
                self._fleet.stop.ask_gently(f"--fail-fast, at a trial of {name} that ended in {outcome.status}")
        if self._errors[name] >= max(_ERRORS_IN_A_ROW, cell.model.concurrency):
            self._stop(cell, f"{self._errors[name]} trials in a row ended in an infra error: {payload.errors[-1]}")

    def _stop(self, cell: Cell, why: str) -> None:
        name, why = cell.model.server, self._problems.redacted(why)
        if name not in self._fleet.progress.stopped:
            log.error("%s stopped: %s", name, why)
            self._fleet.progress.stopped[name] = why
        if self._fleet.fail_fast:
            self._fleet.stop.ask_gently(f"--fail-fast, as {name} stopped")

"""The base of solvers whose trials are code in an agent worker: an agent, a script or a validation's check."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence

from owed_runner.agents.protocol import CallHandler, EndReason, TrialEnd, TrialInput, TrialLimits, TrialSpec
from owed_runner.models.outcome import Outcome, Payload, tokens_of
from owed_runner.models.reasoning import split_reasoning
from owed_runner.models.reply import Reply
from owed_runner.records.record import Status
from owed_runner.solvers.base import OwedTrial, OwedTrials, Plugin, Solver, SolverContext
from owed_runner.tasks.rendered import read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Tasks

_STATUSES = {
    EndReason.ANSWERED: Status.OK,
    EndReason.FAILED: Status.FAILED,
    EndReason.TIMED_OUT: Status.TIMEOUT,
    EndReason.HOOK_TIMED_OUT: Status.TIMEOUT,  # Its record holds no limit, so it stays owed.
}


class InWorkerSolver(Solver):
    """Hands each trial to the attempt's `AgentScheduler`, and turns the way that it ended into an outcome."""

    source: TaskSource

    @property
    @abstractmethod
    def spec(self) -> TrialSpec:
        """The code that its trials run. It must be the same object each time, so that a worker is sent it once."""

    @property
    @abstractmethod
    def limits(self) -> TrialLimits: ...

    def plugins(self) -> Sequence[Plugin]:
        hooks = (self.spec.setup, self.spec.teardown, self.spec.validate)
        return [Plugin(hook.place, hook.code, "trial") for hook in hooks if hook]

    async def solve(self, trials: OwedTrials, context: SolverContext) -> None:
        async def solve_one(trial: OwedTrial) -> None:
            end, earlier_errors = await self._run(trial, trials.tasks, context)
            if end.reason is EndReason.UNUSABLE:
                context.problems.stop_model(self.server, context.problems.redacted(end.text))
            elif end.reason is not EndReason.ABORTED:
                trials.deliver([outcome := self._outcome(trial.key, end, earlier_errors, context)])
                self._report(trials.cell, outcome, context)

        await context.agents.for_each(self.limits, itertools.chain.from_iterable(trials.batches), solve_one)

    def _input(self, trial: OwedTrial, tasks: Tasks) -> TrialInput:
        return TrialInput(trial.key, tasks.rendered[trial.task], trial.repeat)

    def _call_handler(self, trial: OwedTrial, context: SolverContext) -> CallHandler | None:
        """The handler for the calls of one try at this trial. None if its code has no model."""
        return None

    def _status(self, reason: EndReason) -> Status:
        return _STATUSES.get(reason, Status.INFRA_ERROR)

    def _report(self, cell: str, outcome: Outcome, context: SolverContext) -> None:
        """Tell the user of what went wrong in a trial that has been delivered."""
        payload = outcome.payload
        if payload.teardown_error:
            context.problems.note(f"{cell}: a teardown broke", payload.teardown_error)
        if payload.trace and payload.trace.left_out:
            what = f"{cell}: a file is no plain file, or is past keep_files_mb, and is not kept"
            context.problems.note(what, payload.trace.left_out[0])

    async def _run(self, trial: OwedTrial, tasks: Tasks, context: SolverContext) -> tuple[TrialEnd, list[str]]:
        """How the trial ended, and the errors of the tries before that."""
        spec, given = self.spec, self._input(trial, tasks)
        task = read_rendered(given.rendered)
        if task.error:
            return TrialEnd(EndReason.FAILED, task.error), []
        if not (spec.agent or spec.setup or spec.teardown or spec.validate):
            return TrialEnd(EndReason.ANSWERED, given.answer), []
        digests = [*(task.files or {}).values(), *((task.hidden or {}).values() if spec.validate else ())]
        files = {digest: self.source.folder.contents[digest] for digest in digests}
        return await context.agents.run(self.limits, spec, given, files, lambda: self._call_handler(trial, context))

    def _outcome(self, key: bytes, end: TrialEnd, earlier_errors: list[str], context: SolverContext) -> Outcome:
        status, reply, redacted = self._status(end.reason), None, context.problems.redacted
        if status is Status.OK:
            transcript = end.trace.transcript if end.trace else []
            cut_off = any(message.get("finish_reason") == "length" for message in transcript[-1:])
            # A reply that an earlier release stored may still hold reasoning, and an agent can pass that on.
            is_last_reply = any(message.get("content") == end.text for message in transcript[-1:])
            text = split_reasoning(end.text)[0] if is_last_reply else end.text
            reply = Reply(text, None, "length" if cut_off else None, *tokens_of(transcript))
        errors = tuple(map(redacted, earlier_errors if reply else [*earlier_errors, end.text]))
        teardown_error = end.teardown_error and redacted(end.teardown_error)
        payload = Payload(reply, len(earlier_errors) + 1, errors, end.seconds, end.trace, teardown_error)
        limit = self.spec.timeout if end.reason is EndReason.TIMED_OUT else None
        return Outcome(key, status, payload, limit or 0.0)

"""The solver of a model with `agent`: a trial runs the user's code, and what that returns is its answer."""

from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.agents.protocol import (
    Abort,
    CallHandler,
    CallReplied,
    CallRequested,
    EndReason,
    TrialEnd,
    TrialLimits,
    TrialSpec,
)
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Request, for_repeat
from owed_runner.plugins.api import INFRA_EXCEPTIONS
from owed_runner.records import keys
from owed_runner.records.record import Status
from owed_runner.solvers.base import CallPattern, CallResult, ModelSolver, OwedTrial, Plugin, SolverContext
from owed_runner.solvers.in_worker import InWorkerSolver

_INFRA_ERRORS_BEFORE_STOPPING = 20
_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}


@dataclass
class _CallNotes:
    """What a trial's answer must record of the calls that it made."""

    last_error: str | None = None
    served_model: str | None = None
    context_length: float = 0
    """The model's context length, if a call ran into it."""

    def add(self, result: CallResult) -> None:
        reply = result.payload.reply
        self.last_error = None if result.status is Status.OK else result.payload.errors[-1]
        self.served_model = (reply and reply.served_model) or self.served_model
        if result.limit and result.status is not Status.TIMEOUT:
            self.context_length = result.limit


class AgentSolver(ModelSolver, InWorkerSolver):
    """Runs an agent in a folder of its own for each trial, with the benchmark's setup and teardown around it."""

    kind = None

    @cached_property
    def spec(self) -> TrialSpec:
        section = self.source.section
        return TrialSpec(
            self.server,
            self.model.agent,
            has_model=self.model.is_served,
            setup=self.source.setup,
            teardown=self.source.teardown,
            timeout=section.timeout,
            kept_bytes=int(section.keep_files_mb * 2**20),
            infra_exceptions=INFRA_EXCEPTIONS | set(self.model.section.infra_exceptions),
        )

    @cached_property
    def limits(self) -> TrialLimits:
        section = self.model.section
        concurrency = self.model.base_concurrency * section.replicas
        return TrialLimits(self.server, concurrency, section.max_infra_retries, section.infra_backoff)

    @property
    def calls(self) -> Mapping[str, CallPattern]:
        return {self.server: CallPattern.TURN_BY_TURN} if self.model.is_served else {}

    def check(self) -> None:
        super().check()
        for key in ("tools", "turns"):
            if getattr(self.source.section, key):
                raise InputError(
                    f"the benchmark has {key}, but an agent makes its own requests, and would not get them. "
                    "Leave it out with the benchmark's models."
                )

    def plugins(self) -> Sequence[Plugin]:
        assert self.model.agent is not None
        return [Plugin(self.model.field("agent"), self.model.agent, "trial"), *super().plugins()]

    def failed_call(self, outcome: Outcome) -> str | None:
        """The error of the trial's last call, if that call failed.

        An agent's own crash is always its fault, so it gives None. An agent that gives up after a failed call may still
        return an answer.
        """
        notes = self._notes.get(outcome.key)
        return notes.last_error if notes and outcome.status is not Status.INFRA_ERROR else None

    def _options(self) -> dict[str, Json]:
        return super()._options() | {"keep_files_mb": self.source.section.keep_files_mb}

    def _call_handler(self, trial: OwedTrial, context: SolverContext) -> CallHandler:
        self._notes[trial.key] = notes = _CallNotes()
        return _TrialCalls(self, trial, context, notes)

    @cached_property
    def _notes(self) -> dict[bytes, _CallNotes]:
        """The notes of the trials that are running, by key."""
        return {}

    def _outcome(self, key: bytes, end: TrialEnd, earlier_errors: list[str], context: SolverContext) -> Outcome:
        outcome, notes = super()._outcome(key, end, earlier_errors, context), self._notes.get(key, _CallNotes())
        if reply := outcome.payload.reply:
            reply = replace(reply, served_model=notes.served_model)
        limit = notes.context_length if outcome.status in (Status.OK, Status.FAILED) else outcome.limit
        return replace(outcome, payload=replace(outcome.payload, reply=reply), limit=limit)

    def _status(self, reason: EndReason) -> Status:
        """A setup that hangs is not the agent's fault."""
        return Status.INFRA_ERROR if reason is EndReason.HOOK_TIMED_OUT else super()._status(reason)

    def _report(self, cell: str, outcome: Outcome, context: SolverContext) -> None:
        super()._report(cell, outcome, context)
        self._notes.pop(outcome.key, None)
        problems, errors, streaks = context.problems, outcome.payload.errors, context.agents.infra_errors_in_a_row
        streaks[self.server] = streak = streaks[self.server] + 1 if outcome.status is Status.INFRA_ERROR else 0
        if outcome.status is not Status.OK:
            problems.note(f"{cell}: a trial ended in {outcome.status}", errors[-1])
            problems.fail_fast(f"at a trial of {self.server} that ended in {outcome.status}")
        if streak >= max(_INFRA_ERRORS_BEFORE_STOPPING, self.model.base_concurrency):
            problems.stop_model(self.server, f"{streak} trials in a row ended in an infra error: {errors[-1]}")


class _TrialCalls:
    """Answers the calls of one try at a trial. Each is stored, so a trial that starts again pays for none twice."""

    def __init__(self, solver: AgentSolver, trial: OwedTrial, context: SolverContext, notes: _CallNotes) -> None:
        self._solver, self._trial, self._context, self._notes = solver, trial, context, notes
        self._times_asked: Counter[bytes] = Counter()
        restarted = context.calls.restarted_at(trial.key)
        self._restart: tuple[str, ...] = (restarted,) if restarted else ()

    def __call__(self, call: CallRequested) -> Awaitable[CallReplied | Abort]:
        own = call.request.sampling
        sampling = {**for_repeat(self._solver.sampling, self._trial.repeat), **own}
        if own.keys() & _TOKEN_LIMITS:  # The agent's limit replaces the sweep's, under either name.
            sampling = {key: value for key, value in sampling.items() if key in own or key not in _TOKEN_LIMITS}
        request = Request(call.request.messages, sampling, self._solver.raw)
        # An agent that asks the same twice wants two samples, so the count is in the call's key.
        digest = keys.settings_digest(request.content())
        scope: Sequence[Json] = ("agent", self._trial.key.hex(), self._times_asked[digest], *self._restart)
        self._times_asked[digest] += 1
        return self._reply(call, request, scope)

    async def _reply(self, call: CallRequested, request: Request, scope: Sequence[Json]) -> CallReplied | Abort:
        """Make the call.

        A failure that the request didn't cause ends the trial, since an agent could catch it and be scored on the
        result.
        """
        solver, context = self._solver, self._context
        try:
            solver.model.check_sampling(request.sampling)
        except InputError as error:
            return Abort(call.trial, TrialEnd(EndReason.UNUSABLE, f"in a call that it made, {error}"))
        result = await context.calls.ask_in_trial(solver.server, request, scope, call.seconds_left)
        if result is None or (result.status is not Status.OK and context.problems.has_stopped(solver.server)):
            return Abort(call.trial, TrialEnd(EndReason.ABORTED))
        self._notes.add(result)
        if result.status is Status.TIMEOUT:
            return Abort(call.trial, TrialEnd(EndReason.TIMED_OUT, f"no answer in {solver.spec.timeout:g} s"))
        if result.status is Status.INFRA_ERROR:
            return Abort(call.trial, TrialEnd(EndReason.INFRA_ERROR, f"a call failed: {result.payload.errors[-1]}"))
        return CallReplied(call.trial, call.number, result.payload)

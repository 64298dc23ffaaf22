"""The solver that calls no model: a trial's answer is known beforehand, and only the benchmark's own code runs."""

import dataclasses
import json
from collections.abc import Callable
from functools import cached_property

from msgspec.structs import replace

from owed_runner.agents.protocol import TrialEnd, TrialInput, TrialLimits, TrialSpec
from owed_runner.models.outcome import Outcome
from owed_runner.models.reply import ToolCall
from owed_runner.solvers.base import OwedTrial, SolverContext, SolverIdentity
from owed_runner.solvers.in_worker import InWorkerSolver
from owed_runner.tasks.hooks import Hook
from owed_runner.tasks.rendered import Rendered, read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Tasks
from owed_runner.tasks.tools import calls_in


@dataclasses.dataclass(eq=False)
class GivenAnswerSolver(InWorkerSolver):
    """Runs the hooks that it is given, and hands in `answer(task)`. If `validate` rejects that, the trial fails."""

    name: str
    """It stands for `answer` in the keys, so each way to answer needs a name of its own."""
    source: TaskSource
    answer: Callable[[Rendered], str]
    concurrency: int
    setup: Hook | None = None
    teardown: Hook | None = None
    validate: Hook | None = None

    @cached_property
    def identity(self) -> SolverIdentity:
        hooks = {"setup": self.setup, "validate": self.validate}
        options = {key: hook.code.identity for key, hook in hooks.items() if hook}
        return SolverIdentity({"model": self.name}, {}, options)

    @cached_property
    def spec(self) -> TrialSpec:
        """With no agent to time, the benchmark's timeout holds for each hook that has none of its own."""
        section = self.source.section
        setup, teardown, validate = (
            hook and dataclasses.replace(hook, timeout=hook.timeout or section.timeout)
            for hook in (self.setup, self.teardown, self.validate)
        )
        kept_bytes = int(section.keep_files_mb * 2**20)
        return TrialSpec(self.name, setup=setup, teardown=teardown, validate=validate, kept_bytes=kept_bytes)

    @cached_property
    def limits(self) -> TrialLimits:
        return TrialLimits(self.name, self.concurrency, max_infra_retries=0)

    def _outcome(self, key: bytes, end: TrialEnd, earlier_errors: list[str], context: SolverContext) -> Outcome:
        """If the benchmark grades tool calls, turn any that the answer's text describes into the reply's tool calls."""
        outcome = super()._outcome(key, end, earlier_errors, context)
        if not (reply := outcome.payload.reply) or not self.source.section.grades_tool_calls:
            return outcome
        calls = enumerate(calls_in(reply.text) or ())
        made = tuple(ToolCall(f"call_{at}", call.name, json.dumps(call.arguments)) for at, call in calls)
        return replace(outcome, payload=replace(outcome.payload, reply=replace(reply, tool_calls=made)))

    def _input(self, trial: OwedTrial, tasks: Tasks) -> TrialInput:
        rendered, row = tasks.rendered[trial.task], tasks.rows[trial.task] if self.validate else b""
        return TrialInput(trial.key, rendered, trial.repeat, self.answer(read_rendered(rendered)), row)

"""The solver of a benchmark with `turns`: the model replies to each of the user's turns, and the last reply is graded.

Each turn is a stored call. Its key is made from the trial's key and the digests of the replies before it, which
together determine the whole request. So a plan can follow a conversation through the checkpoint's index, and count the
turns that are left, without reading a reply.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from owed_runner.agents.protocol import TrialLimits
from owed_runner.checkpoint.checkpoint import Index
from owed_runner.models.context_length import has_changed
from owed_runner.models.outcome import Outcome, Payload, Trace, tokens_of
from owed_runner.models.reply import Reply
from owed_runner.models.request import Message, Request, for_repeat
from owed_runner.records import keys
from owed_runner.records.record import Status
from owed_runner.solvers.base import CallPattern, CallResult, OwedTrial, OwedTrials, SolverContext, TrialsToBuy
from owed_runner.solvers.tool_use import ToolOfferingSolver
from owed_runner.tasks.rendered import Rendered, read_rendered

_NO_TOOL_RESULT = "This tool was not run."
"""Servers refuse a conversation that goes on after a tool call with no result."""


class ConversationSolver(ToolOfferingSolver):
    """Buys a trial's turns one after another, for as many trials at once as the model has slots."""

    kind = "turns"

    @property
    def calls(self) -> Mapping[str, CallPattern]:
        return {self.server: CallPattern.TURN_BY_TURN}

    def count_calls(self, to_buy: TrialsToBuy, index: Index) -> int:
        """The turns that are not stored yet. It is an upper bound, since a trial that fails buys no later turn."""
        tasks, of_trial = np.unique(to_buy.positions, return_inverse=True)
        turns = [1 + len(read_rendered(to_buy.tasks.rendered[task]).later_turns) for task in tasks.tolist()]
        total = int(np.array(turns, np.int64)[of_trial].sum())
        begun = to_buy.answer_keys.tolist() if index.is_call.any() else []
        wanted = [_first_key(key, index.restarted_at(key)) for key in begun]
        while wanted:
            found = self._stored_turns(keys.column(wanted), index)
            total -= len(found)
            wanted = list(map(_next_key, index.key[found].tolist(), index.digest[found].tolist()))
        return total

    async def solve(self, trials: OwedTrials, context: SolverContext) -> None:
        async def solve_one(trial: OwedTrial) -> None:
            task = read_rendered(trials.tasks.rendered[trial.task])
            if outcome := await self._converse(trial, task, context):
                trials.deliver([outcome])
                if outcome.status is not Status.OK:
                    context.problems.fail_fast(f"at a trial of {self.server} that ended in {outcome.status}")

        limits = TrialLimits(self.server, self.model.concurrency * self.model.section.replicas, max_infra_retries=0)
        await context.agents.for_each(limits, itertools.chain.from_iterable(trials.batches), solve_one)

    def _stored_turns(self, wanted: keys.Keys, index: Index) -> keys.Positions:
        """The records that will be replayed: for each key, the first that is valid for the current context length."""
        usable = index.is_call & (index.status == Status.OK.code) & ~has_changed(index.limit, self.model.context_length)
        calls = np.flatnonzero(usable)
        found = keys.find(wanted, index.key[calls])
        return calls[found[found >= 0]]

    async def _converse(self, trial: OwedTrial, task: Rendered, context: SolverContext) -> Outcome | None:
        """How the trial ended, or None if the attempt or the model stopped first."""
        sampling = self._with_tools(for_repeat(self.sampling, trial.repeat), task.tools)
        conversation, key = _Conversation(), _first_key(trial.key, context.calls.restarted_at(trial.key))
        for messages in (task.messages, *((Message("user", text),) for text in task.later_turns)):
            conversation.add_messages(messages)
            seconds_left = trial.timeout and max(0.001, trial.timeout - conversation.seconds)
            request = Request(tuple(conversation.messages), sampling, self.raw)
            result = await context.calls.ask_in_trial(self.server, request, key, seconds_left)
            if result is None or (result.status is not Status.OK and context.problems.has_stopped(self.server)):
                return None
            conversation.results.append(result)
            if result.status is not Status.OK or result.payload.reply is None:
                limit = trial.timeout if result.status is Status.TIMEOUT else result.limit
                return Outcome(trial.key, result.status, conversation.payload(None), limit or 0.0)
            conversation.add_reply(result.payload.reply)
            key = _next_key(key, result.payload.digest())
        limit = max(each.limit for each in conversation.results)
        return Outcome(trial.key, Status.OK, conversation.payload(conversation.answer()), limit)


@dataclass
class _Conversation:
    """One trial so far."""

    messages: list[Message] = field(default_factory=list)
    """The messages of the next request, without the reasoning of earlier replies."""
    transcript: list[dict[str, Any]] = field(default_factory=list)
    """The conversation as graders and reports get it, in the form of an agent's transcript."""
    results: list[CallResult] = field(default_factory=list)
    _unanswered_calls: list[str] = field(default_factory=list)
    """The ids of the latest reply's tool calls."""

    @property
    def seconds(self) -> float:
        """The time that the model has taken. A stored reply counts as much as when it was bought."""
        return sum(each.payload.seconds for each in self.results)

    def add_messages(self, messages: tuple[Message, ...]) -> None:
        tool_results = [Message("tool", _NO_TOOL_RESULT, tool_call_id=each) for each in self._unanswered_calls]
        for message in (*tool_results, *messages):
            self.messages.append(message)
            self.transcript.append(msgspec.to_builtins(message) | {"call": len(self.results)})

    def add_reply(self, reply: Reply) -> None:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.tool_calls
        ]
        sent_back = [
            each | ({"extra_content": call.extra_content} if call.extra_content else {})
            for each, call in zip(calls, reply.tool_calls, strict=True)
        ]
        self._unanswered_calls = [call.id for call in reply.tool_calls]
        self.messages.append(Message("assistant", reply.text, sent_back or None))
        self.transcript.append(
            msgspec.to_builtins(Message("assistant", reply.text, calls or None))
            | ({"reasoning": reply.reasoning} if reply.reasoning else {})
            | {"call": len(self.results) - 1, "finish_reason": reply.finish_reason}
            | {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
        )

    def answer(self) -> Reply:
        """The last reply, with the token counts of all the turns.

        It is marked as truncated if any turn was, so that reports show that.
        """
        replies = [each.payload.reply for each in self.results if each.payload.reply]
        last = replies[-1]
        ending = "length" if any(each.truncated for each in replies) else last.finish_reason
        answer = Reply(last.text, last.reasoning, ending, *tokens_of(self.transcript), tool_calls=last.tool_calls)
        return replace(answer, served_model=last.served_model)

    def payload(self, answer: Reply | None) -> Payload:
        errors = tuple(error for each in self.results for error in each.payload.errors)
        tries = 1 + sum(each.payload.tries - 1 for each in self.results)
        return Payload(answer, tries, errors, round(self.seconds, 3), Trace(self.transcript))


def _first_key(trial: bytes, restarted_at: str | None) -> bytes:
    """The key of a trial's first turn. It changes with each discard, so that discarded turns are not reused."""
    return keys.digest(["turns", trial.hex(), restarted_at])


def _next_key(key: bytes, reply_digest: bytes) -> bytes:
    return keys.combined(key, reply_digest)

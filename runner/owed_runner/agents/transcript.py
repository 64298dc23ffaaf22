"""An agent's calls to its model: their requests, the time that they take, and their transcript."""

from dataclasses import dataclass
from typing import Any

import msgspec

from owed_loaders import lenient_json
from owed_runner.models.outcome import Payload
from owed_runner.models.reply import Reply
from owed_runner.models.request import Message, Request
from owed_runner.plugins.api import CallFailed, ToolCall
from owed_runner.plugins.model_client import Question, Response
from owed_runner.processes.clock import running_time

_IN_TRANSIT = 0.1
"""The most seconds that a call is charged beyond its model's own time. Any longer delay counts as queueing."""
_NOT_SAMPLING = ("messages", "model", "stream", "stream_options")
_SENT_BACK = ("reasoning_content", "reasoning_details", "extra_content")
"""A transcript leaves these out. They repeat a reply's reasoning, or mean something only to its provider."""


@dataclass
class _Call:
    request: Request
    began: float
    """When the call began, by the trial's clock."""
    asked_at: float
    payload: Payload | None = None


class Transcript:
    """The calls of one trial, and its clock.

    The clock stands still while a call is out, and is then put forward by the time that the model took.
    So waiting for an engine or a slot is free, and a reply from the checkpoint costs what it did when it was bought.
    """

    def __init__(self) -> None:
        self._calls: dict[int, _Call] = {}
        self._used, self._since, self.waiting = 0.0, running_time(), 0

    @property
    def seconds(self) -> float:
        return self._used if self.waiting else self._used + running_time() - self._since

    def start_call(self, question: Question) -> Request:
        """Note a call that the agent makes, and give its request. Raises ValueError if it is not a valid one."""
        fields: Any = lenient_json.decode(question.body)
        try:
            messages = msgspec.convert([{"content": None} | each for each in fields["messages"]], tuple[Message, ...])
        except (msgspec.ValidationError, TypeError) as error:
            raise ValueError(f"each message must be a dict with a role and a content: {error}") from None
        if not messages or fields.get("n") not in (None, 1):
            raise ValueError("a call takes at least one message, and gives one reply")
        request = Request(
            messages,
            {key: value for key, value in fields.items() if key not in _NOT_SAMPLING and value not in (None, [])},
        )
        self._used = self.seconds
        self._calls[question.number] = _Call(request, self._used, running_time())
        self.waiting += 1
        return request

    def end_call(self, number: int, payload: Payload) -> Response | CallFailed:
        """Note how a call ended, and give what the agent gets."""
        call, self._since = self._calls[number], running_time()
        in_transit = min(_IN_TRANSIT, max(0, self._since - call.asked_at - payload.seconds))
        call.payload, self._used = payload, max(self._used, call.began + payload.seconds + in_transit)
        self.waiting -= 1
        return _response(payload.reply) if payload.reply else CallFailed(payload.errors[-1])

    def entries(self) -> list[dict[str, Any]]:
        """The messages, each once: a call adds what it doesn't share with the one before, and then its reply."""
        entries: list[dict[str, Any]] = []
        before: list[Message] = []
        for number, call in enumerate(self._calls.values()):
            messages = list(call.request.conversation)
            pairs = enumerate(zip(before, messages[:-1], strict=False))
            shared = next((at for at, (old, new) in pairs if not _same(old, new)), min(len(before), len(messages) - 1))
            entries += [_entry(msgspec.to_builtins(message)) | {"call": number} for message in messages[shared:]]
            before = messages
            if call.payload and (reply := call.payload.reply):
                answer = _entry(_response(reply).message)
                before.append(msgspec.convert(answer, Message))
                used = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
                ended = {"finish_reason": reply.finish_reason, "seconds": call.payload.seconds}
                entries.append(
                    answer
                    | ({"reasoning": reply.reasoning} if reply.reasoning else {})
                    | {"call": number}
                    | used
                    | ended
                )
        return entries


def _same(old: Message, new: Message) -> bool:
    return (old.role, old.text, len(old.tool_calls or ())) == (new.role, new.text, len(new.tool_calls or ()))


def _entry(message: dict[str, Any]) -> dict[str, Any]:
    entry = {name: value for name, value in message.items() if name not in _SENT_BACK}
    return entry | ({"tool_calls": list(map(_entry, entry["tool_calls"]))} if entry.get("tool_calls") else {})


def _response(reply: Reply) -> Response:
    """The reply as the agent gets it.

    A reply that an earlier release stored has no provider fields to send back, so later requests keep their keys.
    """
    calls = tuple(ToolCall(call.id, call.name, call.arguments, call.extra_content) for call in reply.tool_calls)
    carried = dict(reply.carried or {})
    if carried.get("reasoning_content") is True:
        carried["reasoning_content"] = reply.reasoning
    return Response(
        reply.text, calls, reply.reasoning, reply.finish_reason, reply.prompt_tokens, reply.completion_tokens, carried
    )

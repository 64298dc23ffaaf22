"""`job.model`: how an agent calls its model.

Each request goes to the driver, which finds a stored reply or makes the call, so this works from any node.
"""

import asyncio
import itertools
import json
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any, Self, cast

from owed_runner.plugins.api import ToolCall


@dataclass(frozen=True)
class Response:
    """One reply of the model's."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str | None = None
    finish_reason: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    provider_fields: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    """What the provider needs back in this message, such as DeepSeek's `reasoning_content`."""

    @property
    def message(self) -> dict[str, Any]:
        """The reply as an assistant message, to append to the conversation. It has all that must be sent back."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.raw_arguments}}
            | ({} if call.extra_content is None else {"extra_content": call.extra_content})
            for call in self.tool_calls
        ]
        return {"role": "assistant", "content": self.text, **self.provider_fields} | (
            {"tool_calls": calls} if calls else {}
        )

    def __str__(self) -> str:
        return self.text

    def __await__(self) -> Generator[None, None, Self]:
        yield from ()
        return self


@dataclass(frozen=True)
class Question:
    """A request from an agent to its model. The reply comes back with the same `number`."""

    number: int
    body: str
    """JSON: `messages`, and the other fields of the request."""


class ModelClient:
    """An agent's client for its model. Threads and async tasks may share it."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Response]] = {}

    def chat(self, messages: str | Sequence[Mapping[str, Any] | Response], **fields: Any) -> Response:
        """Make one call. In async code, await the result; elsewhere it blocks.

        `fields`, such as `tools`, are added to the request and override the sampling settings. Raises owed.CallFailed
        if the request is too long or is filtered. Infra errors are retried, and never show here.
        """
        reply = self._ask(messages, fields)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return reply.result()

        async def replied() -> Response:
            return await asyncio.wrap_future(reply)

        return cast(Response, replied())

    @property
    def base_url(self) -> str:
        """An OpenAI-compatible URL for the model, to use with `api_key` in code that has its own client."""
        return self._proxy[0]

    @property
    def api_key(self) -> str:
        return self._proxy[1]

    def send(self, message: object) -> None:
        """Send a message to the trial's owner. This is for owed's own use."""
        with self._lock:
            self._connection.send(message)

    @cached_property
    def _proxy(self) -> tuple[str, str]:
        from owed_runner.plugins.model_proxy import start_proxy

        return start_proxy(self.chat)

    def _ask(self, messages: str | Sequence[Mapping[str, Any] | Response], fields: dict[str, Any]) -> Future[Response]:
        conversation = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        body = json.dumps({"messages": [m.message if isinstance(m, Response) else m for m in conversation], **fields})
        number = next(self._numbers)
        reply = self._waiting[number] = Future()
        reply.set_running_or_notify_cancel()
        if not number:
            threading.Thread(target=self._listen, daemon=True).start()
        self.send(Question(number, body))
        return reply

    def _listen(self) -> None:
        while True:
            number, result = self._connection.recv()
            reply = self._waiting.pop(number)
            reply.set_exception(result) if isinstance(result, Exception) else reply.set_result(result)

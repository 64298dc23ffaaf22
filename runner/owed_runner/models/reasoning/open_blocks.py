"""Replies that were cut off inside a block of reasoning that their prompt opened.

Many chat templates end the prompt with `<think>`. Such a reply then has no mark at all, and looks like an answer. What
its prompt ended with is learned from the first of these that can tell: the model's `starts_in_reasoning`, the template
of an engine that owed launched, and the model's whole replies, which close a block that they never opened.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from owed_runner.models.engines import flags
from owed_runner.models.reasoning.tags import ends_with_opening_mark
from owed_runner.models.reply import Reply
from owed_runner.models.request import Request, as_text
from owed_runner.models.serving import Launch, Serving
from owed_runner.processes.clock import running_time

if TYPE_CHECKING:
    from owed_runner.models.reasoning.chat_template import ChatTemplate

_GRAMMARS = ("response_format", "structured_outputs", "json_schema", "grammar", "regex", "ebnf")
"""Sampling that shapes a reply from its first token, which leaves no room for reasoning."""
_LONGEST_WAIT, _POLL = 2.0, 0.01


class OpenBlocks:
    """Sees every generated reply of one server, and corrects those that are all reasoning."""

    def __init__(self, serving: Serving, in_flight: Callable[[], int]) -> None:
        self._serving, self._in_flight = serving, in_flight
        self._template: asyncio.Task[ChatTemplate | None] | None = None
        self._votes: Counter[str] = Counter()
        """By `_mode`: the whole replies that began inside a block, less those that didn't."""
        self._waits_until: dict[str, float] = {}

    async def correct(self, request: Request, reply: Reply) -> Reply:
        if reply.began_in_reasoning or not reply.truncated:
            if not request.raw:
                self._votes[_mode(request)] += 1 if reply.began_in_reasoning else -1
        elif reply.text and not (reply.reasoning or reply.tool_calls) and await self._prompt_opens_block(request):
            return replace(reply, text="", reasoning=reply.text, began_in_reasoning=True)
        return reply

    async def _prompt_opens_block(self, request: Request) -> bool:
        if request.raw:
            return ends_with_opening_mark(as_text(request.conversation))
        if any(request.sampling.get(key) not in (None, {"type": "text"}) for key in _GRAMMARS):
            return False
        if (stated := self._serving.starts_in_reasoning) is not None:
            return stated and not _turns_thinking_off(request)
        if launch := self._serving.launch:
            if flags.values_in(launch.command, "--reasoning-parser") and request.sampling.get("separate_reasoning", 1):
                return False  # The engine has read the prompt, and would have put reasoning in its own field.
            self._template = self._template or asyncio.create_task(asyncio.to_thread(_read_template, launch))
            if (template := await asyncio.shield(self._template)) and (prompt := template.render(request)):
                return ends_with_opening_mark(prompt)
        return await self._others_began_in_reasoning(_mode(request))

    async def _others_began_in_reasoning(self, mode: str) -> bool:
        """If no whole reply has come yet, this waits for one. It does so only once, since none may ever come."""
        until = self._waits_until.setdefault(mode, running_time() + _LONGEST_WAIT)
        while mode not in self._votes and running_time() < until:
            await asyncio.sleep(_POLL)
            if not self._in_flight():
                break
        return self._votes[mode] > 0


def _read_template(launch: Launch) -> "ChatTemplate | None":
    from owed_runner.models.reasoning import chat_template  # Most runs cut no reply off, and need no Jinja here.

    return chat_template.read(launch)


def _mode(request: Request) -> str:
    """The sampling that a template can see, which differs among the models of a matrix that share a server."""
    variables, effort = request.sampling.get("chat_template_kwargs"), request.sampling.get("reasoning_effort")
    return json.dumps([variables, effort], sort_keys=True) if variables or effort else ""


def _turns_thinking_off(request: Request) -> bool:
    variables = request.sampling.get("chat_template_kwargs")
    switches = [variables.get("enable_thinking"), variables.get("thinking")] if isinstance(variables, dict) else []
    return False in switches or request.sampling.get("reasoning_effort") == "none"

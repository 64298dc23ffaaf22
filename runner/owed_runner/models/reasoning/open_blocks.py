"""Replies that were cut off inside a block of reasoning that their prompt opened.

Many chat templates end the prompt with `<think>`. Such a reply then has no mark at all, and looks like an answer. What
its prompt ended with is learned from the first of these that can tell: the model's `starts_in_reasoning`, the prompt's
own tokens, the template of an engine that owed launched, and the model's whole replies, which close a block that they
never opened.

`OpenBlocks` decides that in a replica. If no whole reply has come by then, `UndecidedReplies` waits in the driver,
where waiting takes no slot, and where the cell's stored replies are known.
"""

import asyncio
import functools
import json
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from owed_runner.models.engines import flags
from owed_runner.models.outcome import Outcome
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
_MOST_HELD = 16
"""It is low, since a crash would lose the held replies, and with a tiny `max_tokens` no whole reply ever comes."""


class OpenBlocks:
    """Sees every generated reply of one server, and corrects those that are all reasoning."""

    def __init__(self, serving: Serving, in_flight: Callable[[], int]) -> None:
        self._serving, self._in_flight = serving, in_flight
        self._template: asyncio.Task[ChatTemplate | None] | None = None
        self._votes: Counter[str] = Counter()
        """By `_mode`: the number of whole replies that began inside a block, minus the number that didn't."""
        self._waits_until: dict[str, float] = {}

    async def correct(self, request: Request, reply: Reply) -> Reply | None:
        """The reply as it must be stored, or None if nothing tells yet whether it is all reasoning."""
        if (vote := _vote(reply)) and not request.raw:
            self._votes[_mode(request)] += vote
        if vote or not reply.text or reply.reasoning or reply.tool_calls:
            return reply
        is_open = reply.tokens.splitting.opened if reply.tokens else await self._prompt_opens_block(request)
        if is_open is None:
            return None
        return _as_reasoning(reply) if is_open else reply

    async def _prompt_opens_block(self, request: Request) -> bool | None:
        if (is_open := known_to_open_block(self._serving, request)) is not None:
            return is_open
        if launch := self._serving.launch:
            if flags.values_in(launch.command, "--reasoning-parser") and request.sampling.get("separate_reasoning", 1):
                return False  # The engine has read the prompt, and would have put reasoning in its own field.
            self._template = self._template or asyncio.create_task(asyncio.to_thread(_read_template, launch))
            if (template := await asyncio.shield(self._template)) and (prompt := template.render(request)):
                return ends_with_opening_mark(prompt)
        return await self._others_began_in_reasoning(_mode(request))

    async def _others_began_in_reasoning(self, mode: str) -> bool | None:
        """If no whole reply has come yet, this waits for one. It does so only once, since none may ever come."""
        until = self._waits_until.setdefault(mode, running_time() + _LONGEST_WAIT)
        while mode not in self._votes and running_time() < until:
            await asyncio.sleep(_POLL)
            if not self._in_flight():
                break
        return self._votes[mode] > 0 if mode in self._votes else None


class UndecidedReplies:
    """Passes on one cell's outcomes, and holds back the first few undecided ones until a whole reply has come."""

    def __init__(self, stored: Callable[[], Reply | None]) -> None:
        """`stored` gives a whole reply that the cell already has."""
        self._stored = functools.cache(stored)
        self._held: list[Outcome] = []
        self._seen = self._votes = 0

    def take(self, outcomes: list[Outcome]) -> list[Outcome]:
        if not (undecided := [each for each in outcomes if each.may_be_reasoning]) and not self._held:
            return outcomes
        decided = [each for each in outcomes if not each.may_be_reasoning]
        self._held, self._seen = self._held + undecided, self._seen + len(undecided)
        votes = [
            vote for reply in (self._stored(), *(each.payload.reply for each in decided)) if (vote := _vote(reply))
        ]
        self._votes += sum(votes)
        return decided + self.finish() if votes or self._seen > _MOST_HELD else decided

    def finish(self) -> list[Outcome]:
        held, self._held = self._held, []
        return [
            replace(each, payload=replace(each.payload, reply=_as_reasoning(reply)))
            if self._votes > 0 and (reply := each.payload.reply)
            else each
            for each in held
        ]


def known_to_open_block(serving: Serving, request: Request) -> bool | None:
    """Whether the reply begins inside a block, if the request or the sweep tells that. Otherwise None."""
    if request.raw:
        return ends_with_opening_mark(as_text(request.conversation))
    if any(request.sampling.get(key) not in (None, {"type": "text"}) for key in _GRAMMARS):
        return False
    stated = serving.starts_in_reasoning
    return None if stated is None else stated and not _turns_thinking_off(request)


def _vote(reply: Reply | None) -> int:
    """1 if the reply shows that its prompt opened a block, -1 if it shows that it didn't, and else 0."""
    if reply is None:
        return 0
    if reply.began_in_reasoning:
        return 1
    return 0 if reply.truncated else -1


def _as_reasoning(reply: Reply) -> Reply:
    return replace(reply, text="", reasoning=reply.text, began_in_reasoning=True)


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

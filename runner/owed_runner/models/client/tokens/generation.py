"""One call's reply across its tries: the first asks for token ids, and later ones continue from the ids so far."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec.structs import replace

from owed_runner.models import finish_reasons
from owed_runner.models.client.tokens.arrived import ArrivedTokens
from owed_runner.models.client.tokens.format import TokenFormat, TokenStream
from owed_runner.models.client.tokens.server import TokenServer
from owed_runner.models.engines.base import fresh_seed
from owed_runner.models.engines.token_rules import is_greedy
from owed_runner.models.failures import CallError, CannotContinue, Fault
from owed_runner.models.outcome import NewTokens
from owed_runner.models.reasoning.from_tokens import rewritten, tokens_until_stop, with_written
from owed_runner.models.reply import Reply
from owed_runner.models.reply_tokens import Pieces
from owed_runner.models.request import Call, Request, before_stop, stop_strings, token_limit
from owed_runner.models.serving import Serving

_UNLIMITED = 2**40
_REFUSALS = (Fault.REJECTED, Fault.MODEL, Fault.TOO_LONG)
"""If a request with a prompt of ids fails like this, one with the usual prompt may still work."""


class Transport(Protocol):
    """What a generation needs in order to make one try."""

    max_prompt_tokens: int | None
    """How many tokens of its prompt the request keeps, if it is cut to fit."""

    def translated(self, request: Request) -> Request:
        """The request with its sampling in the keys of the engine, and with a fresh seed if it needs one."""

    async def fitted(self, request: Request) -> Request:
        """The translated request with its prompt cut to fit."""

    async def send(self, request: Request, wire_format: TokenFormat | None = None) -> Reply:
        """The reply to a translated request. Raises CallError."""


class Generation:
    """Makes the tries of one call to an engine that may give token ids."""

    def __init__(self, call: Call, serving: Serving, server: TokenServer, on_waste: Callable[[int], None]) -> None:
        """`on_waste` is told of tokens that are thrown away before they were handed out."""
        self._server, self._serving, self._on_waste = server, serving, on_waste
        self._may_restart = call.may_restart
        self._arrived = ArrivedTokens(call.key, call.start, serving.secrets)
        self.kept = len(call.start)
        """How many of the reply's tokens come from the call's `start`."""
        self.reported = 0
        """How many more of them have been handed out."""
        self._prompt_ids: list[int] | None = None
        self._check: asyncio.Task[CallError | None] | None = None

    def take_new_tokens(self) -> NewTokens | None:
        """Tokens are handed out only once it is known that the server can continue a reply from them."""
        check = self._check
        has_passed = check and check.done() and not check.cancelled() and check.result() is None
        new = self._arrived.take_new() if has_passed and self._server.can_rebuild_replies else None
        self.reported += len(new.token_ids) if new else 0
        return new

    def discard(self) -> None:
        self._on_waste(self._arrived.clear())
        self.kept, self.reported, self._check = 0, 0, None

    async def reply(self, request: Request, transport: Transport) -> Reply:
        """One try, which gives the whole reply. If it raises CallError, its tokens are kept for the next try."""
        if self._arrived.ids:
            try:
                if reply := await self._continue(request, transport):
                    self.kept = min(self.kept, reply.completion_tokens)
                    return reply
            except CannotContinue:
                may_restart = self._may_restart or is_greedy(request.sampling, self._server.support.is_launched)
                if self.kept and not may_restart:
                    raise
            self.discard()
        return await self._begin(request, transport)

    async def _begin(self, request: Request, transport: Transport) -> Reply:
        server, max_prompt_tokens = self._server, transport.max_prompt_tokens
        outgoing = await transport.fitted(transport.translated(request))
        is_cut = outgoing.messages is not request.messages or "input_ids" in outgoing.sampling
        if is_cut or server.support.why_no_tokens(request.sampling) or _has_media(request):
            return await transport.send(outgoing)
        if not await server.may_ask_for_ids():
            return await transport.send(outgoing)
        prompt_ids = None
        if server.api.needs_prompt_ids:
            has_problem = await asyncio.shield(server.check(request, None))
            if has_problem or not (prompt_ids := await server.api.prompt_ids(request)):
                return await transport.send(outgoing)
        wire_format = server.api.asking_for_ids(outgoing, prompt_ids)
        reader = wire_format.reader

        def on_first_ids() -> None:
            known_ids = prompt_ids or reader.prompt_ids
            if max_prompt_tokens is not None and (not known_ids or len(known_ids) >= max_prompt_tokens):
                return  # Another max_tokens would cut this prompt elsewhere.
            self._prompt_ids = known_ids
            if not (server.support.why_not_continued(request.sampling) or server.hides_reasoning_from(request)):
                self._check = server.check(request, reader.prompt_ids)
                self._follow(reader, "")

        reader.on_first_ids = on_first_ids
        reply = await self._send(wire_format, transport)
        if prompt_ids:
            splitting = await server.splitting(request, prompt_ids)
            written = before_stop(reader.content, stop_strings(request.sampling))
            reply = with_written(server.with_parser_fields(reply, splitting), written, splitting)
        if max_prompt_tokens is None or 0 < reply.prompt_tokens < max_prompt_tokens:
            reply = await server.with_tokens(reply, request, reader, prompt_ids)
        self._arrived.clear()
        return reply

    async def _continue(self, request: Request, transport: Transport) -> Reply | None:
        """Continue the reply from its tokens. None if the prompt would now be cut to fit, or fills the context."""
        server, api = self._server, self._server.api
        prompt = await self._checked_prompt(request)
        left = server.context_length - len(prompt) if server.context_length else _UNLIMITED
        if len(prompt) >= (transport.max_prompt_tokens or _UNLIMITED) or left < api.min_free_context:
            return None
        left = _UNLIMITED if api.runs_past_context else left
        limit = token_limit(request.sampling) or server.default_max_tokens or _UNLIMITED
        if (most := min(limit, left - api.spare_tokens)) > _UNLIMITED / 2:
            raise CannotContinue("it has no max_tokens, and the server doesn't state its context length")
        splitting, stops = await server.splitting(request, prompt), stop_strings(request.sampling)
        # A server behind a URL may have a reasoning parser that we have not seen yet, which needs special tokens.
        shows_marks = splitting.parsed or not (self._serving.launch or request.raw or request.verbatim)
        ids, pieces, reply = await self._reply_so_far(request, most, shows_marks)
        while not reply.finish_reason and tokens_until_stop(pieces, stops) is None:
            if len(ids) >= most or left - len(ids) < api.min_free_context:
                break
            if dropped := await server.unusable_last_tokens(ids):
                self._arrived.drop_last(dropped)
                ids, self.kept = ids[:-dropped], min(self.kept, len(ids) - dropped)
            # The server looks for stop strings only in new text. So inside a possible one, ask for a token at a time.
            asked = 1 if not dropped and _may_be_inside_stop(pieces.texts, stops) else most - len(ids)
            reply, response = await self._ask_for(asked, request, [*prompt, *ids], pieces.written(), transport)
            unreported = max(0, reply.completion_tokens - len(response.ids))
            if response.has_gap or unreported > (api.max_unreported_tokens if reply.truncated else 1):
                written = before_stop(pieces.written() + response.content, stops)
                reply = replace(reply, prompt_tokens=len(prompt), completion_tokens=len(ids) + reply.completion_tokens)
                return with_written(server.with_parser_fields(reply, splitting), written, splitting)
            ids = [*ids, *response.ids]
            pieces = await server.pieces(ids, request, shows_marks, response)
            pieces.texts.extend([""] * unreported)
            if reply.truncated and len(response.ids) == asked:
                reply = replace(reply, finish_reason=None)
        ending = reply.finish_reason or finish_reasons.LENGTH
        reply = replace(server.with_parser_fields(reply, splitting), finish_reason=ending, prompt_tokens=len(prompt))
        return rewritten(reply, pieces, ids, splitting, stops)

    async def _reply_so_far(self, request: Request, most: int, shows_marks: bool) -> tuple[list[int], Pieces, Reply]:
        """The first `most` tokens up to any end token, their text, and an empty reply that says whether they end it."""
        arrived, ids = self._arrived, self._arrived.ids[:most]
        count = await self._server.tokens_until_end(ids, request)
        pieces = await self._server.pieces(ids[:count], request, shows_marks)
        if not (count or (arrived.has_ended and len(arrived.ids) <= most)):
            return ids, pieces, Reply("")
        if tokens_until_stop(pieces, stop_strings(request.sampling)) is None:
            pieces.texts[-1] = ""  # The token that ended the reply is no part of its text.
        return ids[:count], pieces, Reply("", finish_reason="stop")

    async def _checked_prompt(self, request: Request) -> list[int]:
        """The prompt's token ids. Raises CannotContinue if the reply can't be continued from its ids."""
        server = self._server
        if why := server.support.why_not_continued(request.sampling):
            raise CannotContinue(why)
        if _has_media(request) or server.hides_reasoning_from(request) or not await server.may_ask_for_ids():
            raise CannotContinue("the server gives no token ids for such a request")
        self._check = server.check(request, self._prompt_ids)
        if problem := await asyncio.shield(self._check):
            raise problem
        if not (prompt := self._prompt_ids or await server.api.prompt_ids(request)):
            raise CannotContinue("the server's /tokenize doesn't take its prompt")
        return prompt

    async def _ask_for(
        self, count: int, request: Request, prompt_ids: list[int], text_before: str, transport: Transport
    ) -> tuple[Reply, TokenStream]:
        """Generate at most `count` more tokens.

        A sampled request to a URL gets a fresh seed, since that server may have restarted with the same seed as before.
        """
        outgoing = transport.translated(request.with_token_limit(count))
        if not (self._serving.launch or is_greedy(request.sampling, is_translated=False)):
            outgoing = outgoing.with_fields({"seed": fresh_seed()})
        wire_format = self._server.api.asking_for_ids(outgoing, prompt_ids)
        reader = wire_format.reader
        self._follow(reader, text_before)
        try:
            reply = await self._send(wire_format, transport)
        except CallError as error:
            if error.fault in _REFUSALS:
                raise CannotContinue(f"the server refuses a prompt of token ids ({error})") from None
            raise
        if reply.prompt_tokens not in (0, len(prompt_ids)):
            raise CannotContinue("the server doesn't read the token ids that it is sent")
        if not reader.ids and not (reply.completion_tokens and count > 1):
            raise CannotContinue("the server gives no token ids for a prompt of ids")
        return reply, reader

    def _follow(self, reader: TokenStream, text_before: str) -> None:
        reader.is_kept = True
        self._arrived.follow(reader, text_before)

    async def _send(self, wire_format: TokenFormat, transport: Transport) -> Reply:
        try:
            reply = await transport.send(wire_format.request, wire_format)
            await wire_format.reader.settle()
            return reply
        finally:
            self._arrived.keep_response()


def _has_media(request: Request) -> bool:
    """Whether a message has more than text, such as an image, which token ids can't carry."""
    if isinstance(request.messages, bytes) and b'"type"' not in request.messages:
        return False
    contents = (message.content for message in request.conversation)
    return any(part.get("type") != "text" for content in contents if isinstance(content, list) for part in content)


def _may_be_inside_stop(texts: Sequence[str], stops: Sequence[str]) -> bool:
    """Whether the text ends in the first part of a stop string, or in the first bytes of what may be one."""
    written = "".join(texts) if stops else ""
    if not texts[-1] and not all(stop.isascii() for stop in stops):
        return True
    return any(written.endswith(stop[:length]) for stop in stops for length in range(1, len(stop)))

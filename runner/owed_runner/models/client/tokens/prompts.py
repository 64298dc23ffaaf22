"""Prompts that need more than OpenAI's protocol: one that is cut to fit, and one that ends in the assistant's words."""

import asyncio

from msgspec.structs import replace

from owed_runner.models.client.dialects import DIALECTS
from owed_runner.models.client.routes import Routes, check_continues
from owed_runner.models.client.tokens.api import TokenApi
from owed_runner.models.reply import Reply
from owed_runner.models.request import Message, Request, token_limit
from owed_runner.models.serving import Serving

_PREFILLED = (Message("user", "0+0"), Message("assistant", "The sum is"))


class Prompts:
    """Prepares the prompts of one server. It asks the server for its context length only once."""

    def __init__(self, serving: Serving, routes: Routes) -> None:
        self._serving, self._routes = serving, routes
        self._connecting = asyncio.Lock()
        self._is_connected = self._continues_messages = False
        self._api: TokenApi | None = None
        self._context: int | None = None

    async def context_length(self) -> int | None:
        """As the server states it. Behind a URL, the sweep's `context_length` may lower it."""
        async with self._connecting:
            if not self._is_connected:
                if (name := await self._routes.engine_name()) in DIALECTS:
                    self._api = DIALECTS[name].tokens(self._routes, self._serving)
                    self._context = await self._api.context_length()
                if self._context and self._serving.base_url and self._serving.context_length > 0:
                    self._context = min(self._context, self._serving.context_length)
                self._is_connected = True
        return self._context

    async def check_prefill(self, request: Request) -> None:
        """Raises CallError if the request has `prefill`, and the server would end that message and begin another."""
        if not request.prefill or request.raw or self._continues_messages:
            return
        await self.context_length()
        ids = await self._api.prompt_ids(Request(_PREFILLED, prefill=True)) if self._api else None
        check_continues(await self._api.detokenize(ids) if self._api and ids else None, _PREFILLED[-1])
        self._continues_messages = True

    async def max_prompt_tokens(self, request: Request) -> int | None:
        """How many tokens of its prompt a request keeps. None if it keeps all, or if the server can't cut it."""
        limit = token_limit(request.sampling)
        if not (request.cut_to_fit and limit and (context := await self.context_length())):
            return None
        left = context - limit - (self._api.spare_tokens if self._api else 0)
        return left if left > 0 else None

    async def fitted(self, request: Request, max_prompt_tokens: int | None) -> Request:
        """The request with the start of its prompt cut off to fit, and with the server's fields for `verbatim`."""
        if request.verbatim and await self.context_length() and self._api and self._api.verbatim_fields:
            request = request.with_fields(self._api.verbatim_fields)
        if max_prompt_tokens is None or self._api is None:
            return request
        if self._api.cuts_prompts:
            return request.with_fields({"truncate_prompt_tokens": max_prompt_tokens})
        ids = await self._api.prompt_ids(request)
        if ids and len(ids) > max_prompt_tokens:
            return self._api.with_ids(request, ids[-max_prompt_tokens:])
        return request


def with_context_use(reply: Reply, request: Request, max_prompt_tokens: int | None) -> Reply:
    """The reply with `prompt_was_cut` set if its prompt reached the maximum, and with `context_needed` otherwise."""
    if max_prompt_tokens is None:
        return reply
    if not reply.prompt_tokens or reply.prompt_tokens >= max_prompt_tokens:
        return replace(reply, prompt_was_cut=True)
    return replace(reply, context_needed=reply.prompt_tokens + (token_limit(request.sampling) or 0))

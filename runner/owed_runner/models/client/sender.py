"""Sending one request and reading its reply, and counting what is used by the requests that give no answer."""

import asyncio
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from owed_runner.models import finish_reasons
from owed_runner.models.client.http import Disconnected, HttpClient, Response
from owed_runner.models.client.likelihood.scorer import TokenScorer
from owed_runner.models.client.openai import OpenAIFormat
from owed_runner.models.client.routes import Routes
from owed_runner.models.client.tokens.generation import Generation
from owed_runner.models.client.tokens.prompts import Prompts, with_context_use
from owed_runner.models.client.tokens.server import TokenServer
from owed_runner.models.client.wire_format import ReplyStream, WireFormat
from owed_runner.models.engines import token_support
from owed_runner.models.engines.base import Engine
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.outcome import Waste
from owed_runner.models.reply import Reply
from owed_runner.models.request import (
    AnyRequest,
    Call,
    LikelihoodRequest,
    Request,
    RollingRequest,
    before_stop,
    stop_strings,
    token_limit,
)
from owed_runner.models.serving import Serving

_IDLE_CUT_SECONDS = 1.0
"""A connection that is dropped after this long with no byte may have been cut by a gateway."""
_LINGER_SECONDS = 0.5
"""How long a response may stay open after its stream has ended. Waiting for it keeps the connection for reuse."""


class Sender:
    """Sends requests to one server. It never retries, and has no deadline."""

    def __init__(self, serving: Serving, base_url: str, engine: Engine | None) -> None:
        """`engine` is the one that owed launched, if it did."""
        self._serving, self._engine = serving, engine
        self._format: WireFormat = OpenAIFormat(serving)
        self._http = HttpClient(base_url, {**self._format.headers(), **serving.headers})
        self._routes = Routes(serving, base_url, self._format)
        self._token_scorer = TokenScorer(serving, self._routes)
        self._prompts = Prompts(serving, self._routes)
        support = token_support(serving.engine_name, serving.launch.engine_args if serving.launch else None)
        self._token_server = TokenServer(serving, self._routes, support) if support and self._routes.has_root else None
        self._waste = Waste()

    async def close(self) -> None:
        if self._token_server:
            self._token_server.close()
        await self._http.aclose()
        await self._routes.close()

    def begin(self, call: Call) -> Generation | None:
        """A `Generation` to keep the call's tokens between tries, or None if the server can't give token ids for it."""
        if self._token_server is None or not isinstance(call.request, Request):
            return None
        return Generation(call, self._serving, self._token_server, functools.partial(self.count_waste, 0))

    async def send(
        self, request: AnyRequest, on_token: Callable[[], None], generation: Generation | None = None
    ) -> Reply:
        """The reply to a call's request. Raises CallError if it is no answer."""
        if not isinstance(request, Request):
            return await self._send(request, self._format, on_token)
        await self._prompts.check_prefill(request)
        one_try = _Try(self, request, await self._prompts.max_prompt_tokens(request), on_token)
        if generation:
            reply = await generation.reply(request, one_try)
        else:
            reply = await one_try.send(await one_try.fitted(self._translated(request)))
        return with_context_use(reply, request, one_try.max_prompt_tokens)

    async def _send(self, request: AnyRequest, wire_format: WireFormat, on_token: Callable[[], None]) -> Reply:
        stream, sent_at = wire_format.stream(request), time.monotonic()
        try:
            return await self._exchange(request, wire_format, stream, on_token)
        except (Disconnected, asyncio.CancelledError) as error:
            tokens = stream.tokens() if stream else (0, 0)
            self._count_failure(*tokens)
            self._waste.estimated_prompt_tokens += 0 if any(tokens) else request.prompt_tokens()
            if isinstance(error, Disconnected) and not stream and time.monotonic() - sent_at > _IDLE_CUT_SECONDS:
                advice = "If a gateway cuts idle connections, give the model stream = true"
                raise Disconnected(error.fault, f"{error}. {advice}") from None
            raise
        except CallError as error:
            if error.fault is Fault.OUT_OF_TOKENS and isinstance(request, Request):
                estimate = request.prompt_tokens(), token_limit(request.sampling) or 0
                return Reply("", None, finish_reasons.LENGTH, *(error.tokens if any(error.tokens) else estimate))
            self._count_failure(*error.tokens)
            raise

    async def fault_of(self, request: AnyRequest) -> Fault | None:
        """Send a request that only tests the server, and give its fault, if it has one."""
        request = self._translated(request) if isinstance(request, Request) else request
        try:
            reply = await self._exchange(request, self._format, self._format.stream(request), lambda: None)
        except CallError as error:
            return error.fault
        self.count_waste(reply.prompt_tokens, reply.completion_tokens)
        return None

    def count_waste(self, prompt_tokens: int, completion_tokens: int) -> None:
        self._waste.prompt_tokens += prompt_tokens
        self._waste.completion_tokens += completion_tokens

    def take_waste(self) -> Waste:
        """The usage of the requests that gave no answer, since this was last called."""
        waste, self._waste = self._waste, Waste()
        return waste

    async def _exchange(
        self, request: AnyRequest, wire_format: WireFormat, stream: ReplyStream | None, on_token: Callable[[], None]
    ) -> Reply:
        if isinstance(request, LikelihoodRequest | RollingRequest) and (
            reply := await self._token_scorer.score(request)
        ):
            return reply
        route, encoded = wire_format.route(request), wire_format.encode(request)
        http = self._routes.http if wire_format.is_at_root else self._http
        if stream is None:
            response = await http.request(route, encoded)
            return _read(wire_format, request, response, response.body)

        def on_data(data: bytes) -> None:
            if stream.feed(data):
                on_token()
            if lingering.when() is None and stream.has_ended():
                lingering.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)

        try:
            async with asyncio.timeout(None) as lingering:
                response = await http.request(route, encoded, on_data)
        except (Disconnected, TimeoutError):
            if stream.has_ended():
                return stream.reply()
            raise
        body = stream.whole_body()
        if body is None and response.status == 200:
            return stream.reply()
        return _read(wire_format, request, response, body or b"")

    def _translated(self, request: Request) -> Request:
        """The request with its sampling in the keys of the engine."""
        return (
            msgspec.structs.replace(request, sampling=self._engine.sampling(request.sampling))
            if self._engine
            else request
        )

    def _count_failure(self, prompt_tokens: int, completion_tokens: int) -> None:
        self._waste.failed_requests += 1
        self.count_waste(prompt_tokens, completion_tokens)


@dataclass(slots=True)
class _Try:
    """The `Transport` for one try at generating a reply."""

    sender: Sender
    request: Request
    """With its sampling as the sweep wrote it."""
    max_prompt_tokens: int | None
    on_token: Callable[[], None]

    def translated(self, request: Request) -> Request:
        return self.sender._translated(request)

    async def fitted(self, request: Request) -> Request:
        return await self.sender._prompts.fitted(request, self.max_prompt_tokens)

    async def send(self, request: Request, wire_format: WireFormat | None = None) -> Reply:
        sender, sampling = self.sender, self.request.sampling
        reply = await sender._send(request, wire_format or sender._format, self.on_token)
        if sender._engine:
            reply = sender._engine.finish(reply, sampling)
        if request.verbatim:
            reply = msgspec.structs.replace(reply, text=before_stop(reply.text, stop_strings(sampling)))
        return reply


def _read(wire_format: WireFormat, request: AnyRequest, response: Response, body: bytes) -> Reply:
    if response.status != 200:
        raise wire_format.classify(response.status, body, response.headers)
    return wire_format.decode(request, body)

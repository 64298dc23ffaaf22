"""Buying one call from an endpoint: waiting for the rate limits, sending the request, and retrying it."""

import asyncio
import random
import time
from dataclasses import dataclass, field

import msgspec
import tenacity

from owed_runner.models.client.http import HttpClient
from owed_runner.models.client.openai import OpenAIFormat
from owed_runner.models.client.throttle import AdaptiveLimit, TokenBucket
from owed_runner.models.client.wire_format import WireFormat
from owed_runner.models.engines import ENGINES
from owed_runner.models.failures import CallError, Fault, backoff
from owed_runner.models.outcome import Outcome, Payload
from owed_runner.models.reply import Reply
from owed_runner.models.request import AnyRequest, Call, Message, Request
from owed_runner.models.serving import Serving
from owed_runner.records.record import Status
from owed_runner.sweep.environment import redact

_LONGEST_RETRY_AFTER = 600.0
_MOST_UNCOUNTED_TRIES = 100
_RETRIED = (Fault.TRANSIENT, Fault.THROTTLED, Fault.UNREACHABLE)


class Halted(Exception):
    """The client was halted before this try began, so the call is simply still owed."""


@dataclass(slots=True)
class _Tries:
    """The tries of one call so far."""

    call: Call
    body: bytes
    replies_before: int
    """How many replies the client had got, to any call, when the last try ended."""
    errors: list[str] = field(default_factory=list)
    uncounted: int = 0
    """The errors that don't count towards `max_infra_retries`."""
    sent_at: float = 0.0

    def without_reply(self, status: Status, limit: float = 0.0) -> Outcome:
        return Outcome(self.call.key, status, Payload(None, len(self.errors), tuple(self.errors)), limit)


class Client:
    """Buys calls from one endpoint, many at once."""

    def __init__(self, serving: Serving, base_url: str) -> None:
        self._serving = serving
        self._engine = ENGINES[serving.launch.engine] if serving.launch else None
        self._format: WireFormat = OpenAIFormat(serving)
        self._http = HttpClient(base_url, {**self._format.headers(), **serving.headers})
        self._slots = AdaptiveLimit(serving.concurrency)
        self._requests = TokenBucket(serving.requests_per_minute) if serving.requests_per_minute else None
        self._tokens = TokenBucket(serving.tokens_per_minute) if serving.tokens_per_minute else None
        self._replies = 0
        self._last_was_raw = False
        self._supported: set[type[AnyRequest]] = set()
        self._testing_support = asyncio.Lock()
        self.halted = False
        """Once this is set, no more requests are sent."""
        self.in_flight = 0
        self.last_reply = time.monotonic()

    async def close(self) -> None:
        await self._http.aclose()

    async def probe(self) -> bool:
        """Whether the server deals with a trivial request on the route last used. Turning it down counts too."""
        request = Request((Message("user", "0+0"),), {"max_tokens": 1}, self._last_was_raw)
        try:
            await self._post(request, self._encode(request))
        except CallError as error:
            return error.fault not in (Fault.TRANSIENT, Fault.UNREACHABLE)
        return True

    async def buy(self, call: Call) -> tuple[Outcome, Fault | None]:
        """How the call ended, and the fault that ended it, if one did. Raises Halted."""
        self._last_was_raw, kind = call.request.raw, type(call.request)
        if kind.may_be_unsupported and kind not in self._supported:
            # Only a reply tells whether the server supports this kind, so one call goes ahead of the rest.
            async with self._testing_support:
                if kind not in self._supported:
                    outcome, fault = await self._buy(call)
                    if fault is Fault.MODEL:
                        self.halted = True
                    else:
                        self._supported.add(kind)
                    return outcome, fault
        return await self._buy(call)

    async def _buy(self, call: Call) -> tuple[Outcome, Fault | None]:
        tries = _Tries(call, self._encode(call.request), self._replies)
        try:
            try:
                reply = await self._try(tries)
            except CallError as error:
                reply = await self._retry(tries, error)
        except TimeoutError:
            tries.errors.append(f"no reply in {call.timeout:g} s")
            return tries.without_reply(Status.TIMEOUT, call.timeout or 0), None
        except CallError as error:
            status = Status.FAILED if error.fault is Fault.PROMPT else Status.INFRA_ERROR
            return tries.without_reply(status), error.fault
        if self._engine and isinstance(call.request, Request):
            reply = self._engine.finish(reply, call.request.sampling)
        seconds = round(time.monotonic() - tries.sent_at, 3) if call.timed else 0.0
        return Outcome(call.key, Status.OK, Payload(reply, len(tries.errors) + 1, tuple(tries.errors), seconds)), None

    def _encode(self, request: AnyRequest) -> bytes:
        """The request's body, with its sampling in the keys of the engine, if owed launched one."""
        if self._engine and isinstance(request, Request):
            request = msgspec.structs.replace(request, sampling=self._engine.sampling(request.sampling))
        return self._format.encode(request)

    async def _retry(self, tries: _Tries, first: CallError) -> Reply:
        """Tenacity takes over from the first failure, since its set-up would double the cost of a call that works."""
        most = self._serving.max_infra_retries

        def failures() -> int:
            return len(tries.errors) - tries.uncounted

        def wait(state: tenacity.RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            asked = min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, CallError) else 0.0
            pause = backoff(self._serving.infra_backoff, max(0, failures() - 1))
            return max(asked, pause) * random.uniform(1, 1.1)

        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, CallError) and error.fault in _RETRIED),
            stop=lambda _: not most or failures() > most or tries.uncounted >= _MOST_UNCOUNTED_TRIES,
            wait=wait,
            reraise=True,
        ):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                reply = await self._try(tries)
        return reply

    async def _try(self, tries: _Tries) -> Reply:
        """One try. The call's timeout starts only once the rate limits let it go."""
        ticket, reply, fault = await self._slots.enter(), None, None
        try:
            tokens = tries.call.request.most_tokens() if self._tokens else 0
            for bucket, amount in ((self._requests, 1), (self._tokens, tokens)):
                if bucket:
                    await bucket.take(amount)
            reply = await self._send(tries)
            if self._tokens:
                self._tokens.correct(tokens, reply.prompt_tokens + reply.completion_tokens or tokens)
            return reply
        except CallError as error:
            fault = error.fault
            tries.errors.append(redact(str(error), self._serving.secrets))
            # While other calls get through, a 429 says that we sent too many, and nothing against the endpoint.
            tries.uncounted += fault is Fault.THROTTLED and self._replies > tries.replies_before
            tries.replies_before = self._replies
            raise
        finally:
            self._slots.leave(ticket, reply is not None, fault is Fault.THROTTLED)

    async def _send(self, tries: _Tries) -> Reply:
        if self.halted:
            raise Halted
        self.in_flight += 1
        tries.sent_at = time.monotonic()
        try:
            if tries.call.timeout is None:
                reply = await self._post(tries.call.request, tries.body)
            else:
                async with asyncio.timeout(tries.call.timeout):
                    reply = await self._post(tries.call.request, tries.body)
        finally:
            self.in_flight -= 1
        self._replies += 1
        self.last_reply = time.monotonic()
        return reply

    async def _post(self, request: AnyRequest, body: bytes) -> Reply:
        response = await self._http.request(self._format.route(request), body)
        if response.status != 200:
            raise self._format.classify(response.status, response.body, response.headers)
        return self._format.decode(request, response.body)

"""Buying one call from an OpenAI-compatible endpoint, with retries."""

import asyncio
import random
import time
from dataclasses import dataclass, field

import msgspec
import tenacity

from owed_runner.models import likelihood
from owed_runner.models.client.connection import Connection
from owed_runner.models.client.throttle import AdaptiveLimit, TokenBucket
from owed_runner.models.engines import ENGINES
from owed_runner.models.failures import CallError, Fault, backoff
from owed_runner.models.outcome import Outcome, Payload
from owed_runner.models.reply import Reply
from owed_runner.models.request import Call, Message, Request, as_text
from owed_runner.models.serving import Serving
from owed_runner.records.record import Status

_LONGEST_RETRY_AFTER = 600.0
_MOST_TRIES = 100
_RETRIED = (Fault.TRANSIENT, Fault.THROTTLED, Fault.UNREACHABLE)
_PROBE = Request((Message("user", "0+0"),), {"max_tokens": 1})


class Withdrawn(Exception):
    """The client was halted before this try began. The call is simply still owed."""


@dataclass(slots=True)
class _Purchase:
    call: Call
    body: bytes
    replies_before: int
    errors: list[str] = field(default_factory=list)
    forgiven: int = 0
    sent_at: float = 0.0

    def without_reply(self, status: Status, limit: float = 0.0) -> Outcome:
        return Outcome(self.call.key, status, Payload(None, len(self.errors), tuple(self.errors)), limit)


class Client:
    def __init__(self, serving: Serving, base_url: str) -> None:
        self._serving = serving
        self._engine = ENGINES[serving.launch.engine] if serving.launch else None
        self._connection = Connection(serving, base_url)
        self._gate = AdaptiveLimit(serving.concurrency)
        self._requests = TokenBucket(serving.requests_per_minute) if serving.requests_per_minute else None
        self._tokens = TokenBucket(serving.tokens_per_minute) if serving.tokens_per_minute else None
        self._replies = 0
        self._raw = False
        self._gives_likelihoods = False
        self._first_likelihood = asyncio.Lock()
        self.halted = False
        self.on_the_wire = 0
        self.last_reply = time.monotonic()

    async def close(self) -> None:
        await self._connection.close()

    async def probe(self) -> bool:
        """Whether the server deals with a trivial request. Turning it down will do."""
        try:
            probe = msgspec.structs.replace(_PROBE, raw=self._raw)
            await self._connection.post(probe, self._body(probe))
        except CallError as error:
            return error.fault not in (Fault.TRANSIENT, Fault.UNREACHABLE)
        return True

    async def buy(self, call: Call) -> tuple[Outcome, Fault | None]:
        """How the call ended, and the fault that ended it, if one did."""
        self._raw = call.request.raw
        if call.request.continuations and not self._gives_likelihoods:
            # Only a reply tells whether a server gives them, so one call goes ahead of the rest.
            async with self._first_likelihood:
                if not self._gives_likelihoods:
                    outcome, fault = await self._buy(call)
                    self._gives_likelihoods = fault is not Fault.MODEL
                    self.halted |= fault is Fault.MODEL
                    return outcome, fault
        return await self._buy(call)

    async def _buy(self, call: Call) -> tuple[Outcome, Fault | None]:
        purchase = _Purchase(call, self._body(call.request), self._replies)
        try:
            try:
                reply = await self._try(purchase)
            except CallError as error:
                reply = await self._retry(purchase, error)
        except TimeoutError:
            purchase.errors.append(f"no reply in {call.timeout:g} s")
            return purchase.without_reply(Status.TIMEOUT, call.timeout or 0), None
        except CallError as error:
            return purchase.without_reply(
                Status.FAILED if error.fault is Fault.PROMPT else Status.INFRA_ERROR
            ), error.fault
        if self._engine:
            reply = self._engine.finish(reply, call.request.sampling)
        seconds = round(time.monotonic() - purchase.sent_at, 3) if call.timed else 0.0
        return Outcome(
            call.key, Status.OK, Payload(reply, len(purchase.errors) + 1, tuple(purchase.errors), seconds)
        ), None

    def _body(self, request: Request) -> bytes:
        if request.continuations:
            return msgspec.json.encode({"model": self._serving.model, **likelihood.fields(request)})
        sampling = self._engine.sampling(request.sampling) if self._engine else request.sampling
        if request.raw:
            return msgspec.json.encode(
                {"model": self._serving.model, "prompt": as_text(request.conversation), **sampling}
            )
        messages = msgspec.Raw(request.messages) if isinstance(request.messages, bytes) else request.messages
        return msgspec.json.encode({"model": self._serving.model, "messages": messages, **sampling})

    async def _retry(self, purchase: _Purchase, first: CallError) -> Reply:
        """Tenacity takes over from the first failure, since its set-up would double the cost of a call that works."""
        most = self._serving.max_infra_retries

        def failures() -> int:
            return len(purchase.errors) - purchase.forgiven

        def wait(state: tenacity.RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            asked = min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, CallError) else 0.0
            pause = backoff(self._serving.infra_backoff, max(0, failures() - 1))
            return max(asked, pause) * random.uniform(1, 1.1)

        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, CallError) and error.fault in _RETRIED),
            stop=lambda _: not most or failures() > most or purchase.forgiven >= _MOST_TRIES,
            wait=wait,
            reraise=True,
        ):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                reply = await self._try(purchase)
        return reply

    async def _try(self, purchase: _Purchase) -> Reply:
        """The call's timeout starts only once it has its turn."""
        ticket, reply, fault = await self._gate.enter(), None, None
        try:
            tokens = purchase.call.request.most_tokens() if self._tokens else 0
            for pacer, amount in ((self._requests, 1), (self._tokens, tokens)):
                if pacer:
                    await pacer.take(amount)
            reply = await self._send(purchase)
            if self._tokens:
                self._tokens.correct(tokens, reply.prompt_tokens + reply.completion_tokens or tokens)
            return reply
        except CallError as error:
            fault = error.fault
            purchase.errors.append(self._connection.redacted(str(error)))
            # While other calls get through, a 429 says that we sent too many, and nothing against the endpoint.
            purchase.forgiven += fault is Fault.THROTTLED and self._replies > purchase.replies_before
            purchase.replies_before = self._replies
            raise
        finally:
            self._gate.leave(ticket, reply is not None, fault is Fault.THROTTLED)

    async def _send(self, purchase: _Purchase) -> Reply:
        if self.halted:
            raise Withdrawn
        self.on_the_wire += 1
        purchase.sent_at = time.monotonic()
        try:
            if purchase.call.timeout is None:
                reply = await self._connection.post(purchase.call.request, purchase.body)
            else:
                async with asyncio.timeout(purchase.call.timeout):
                    reply = await self._connection.post(purchase.call.request, purchase.body)
        finally:
            self.on_the_wire -= 1
        self._replies += 1
        self.last_reply = time.monotonic()
        return reply

"""Buying one call from an endpoint: waiting for the rate limits, sending the request, and retrying it."""

import asyncio
import contextlib
import functools
import random
from dataclasses import dataclass, field

import tenacity
from msgspec.structs import replace

from owed_runner.models import context_length
from owed_runner.models.client.deadlines import Deadlines, Stalled
from owed_runner.models.client.permit import SendPermit
from owed_runner.models.client.sender import Sender
from owed_runner.models.client.throttle import AdaptiveLimit, TokenBucket
from owed_runner.models.client.tokens.generation import Generation
from owed_runner.models.engines import ENGINES
from owed_runner.models.engines.token_rules import is_greedy
from owed_runner.models.failures import CallError, CannotContinue, ContextOverflow, Fault, backoff
from owed_runner.models.outcome import NewTokens, Outcome, Payload, Waste
from owed_runner.models.reasoning.open_blocks import OpenBlocks
from owed_runner.models.reply import Reply
from owed_runner.models.request import (
    TOKEN_LIMITS,
    AnyRequest,
    Call,
    Message,
    Request,
    token_limit,
)
from owed_runner.models.serving import Serving
from owed_runner.records.record import Status
from owed_runner.sweep.environment import redact

_LONGEST_RETRY_AFTER = 600.0
_MOST_UNCOUNTED_TRIES = 100
_MOST_SHRINKS = 4
_RETRIED = (Fault.TRANSIENT, Fault.THROTTLED, Fault.UNREACHABLE, Fault.UNKNOWN_ENDING)
_TRIVIAL = (Message("user", "0+0"),)
_CONTROL_TOKENS = 16
"""Some providers take no smaller `max_tokens`."""
_PATIENCE_WITH_ENGINES = 10
"""A launched engine may be silent for this many times `stall_timeout`, since its watchdog knows better if it hangs."""
_FINAL_ERRORS_ADVICE = (
    "If that is about this prompt and should count against the model, put words of it in final_errors"
)


class Halted(Exception):
    """The client was halted before this try began, so the call is simply still owed."""


@dataclass(slots=True)
class _Tries:
    """The tries of one call so far."""

    call: Call
    request: AnyRequest
    """The call's request, with a smaller `max_tokens` if the context has no room for its own."""
    replies_before: int
    """How many replies the client had got, to any call, when the last try ended."""
    generation: Generation | None = None
    errors: list[str] = field(default_factory=list)
    uncounted: int = 0
    """The errors that don't count towards `max_infra_retries`."""
    unknown_endings: int = 0
    stalls: int = 0
    seconds: float = 0.0

    def without_reply(self, status: Status, limit: float = 0.0) -> Outcome:
        return Outcome(self.call.key, status, Payload(None, len(self.errors), tuple(self.errors)), limit)


class Client:
    """Buys calls from one endpoint, many at once."""

    def __init__(self, serving: Serving, base_url: str) -> None:
        self._serving = serving
        launch = serving.launch
        self._engine = ENGINES[launch.engine].as_launched(launch.command, launch.send_seed) if launch else None
        self._sender = Sender(serving, base_url, self._engine)
        self._slots = AdaptiveLimit(serving.concurrency)
        self._requests = TokenBucket(serving.requests_per_minute) if serving.requests_per_minute else None
        self._tokens = TokenBucket(serving.tokens_per_minute) if serving.tokens_per_minute else None
        patience = serving.stall_timeout * (_PATIENCE_WITH_ENGINES if serving.launch else 1)
        self._deadlines = Deadlines(self.probe, self._slots.shorten_queue, patience)
        self._streams_from_start = bool(serving.stream and self._engine and self._engine.loads_weights)
        """An engine streams every token. A provider may think for minutes before its first."""
        self._open_blocks = OpenBlocks(serving, lambda: self.in_flight)
        self._generations: dict[Generation, None] = {}
        self._unfinished: list[Generation] = []
        """Those of `_generations` whose calls have ended with no reply, and whose last tokens are yet to be taken."""
        self._last_request: AnyRequest = Request(())
        self._supported: set[type[AnyRequest]] = set()
        self._testing_support = asyncio.Lock()
        self.halted = False
        """Once this is set, no more requests are sent."""
        self.permit = SendPermit()
        self.in_flight = 0
        self.replies = 0

    @property
    def last_reply(self) -> float:
        """When a reply, or a token of one, last arrived, by `running_time`."""
        return self._deadlines.last_output

    async def close(self) -> None:
        self._deadlines.close()
        await self._sender.close()

    def take_waste(self) -> Waste:
        return self._sender.take_waste()

    def take_new_tokens(self) -> list[NewTokens]:
        """The tokens that arrived since this was last called, for the calls in flight whose replies can be continued.

        That includes the calls that have since failed or been cancelled. These tokens never count as waste.
        """
        taken = [new for generation in self._generations if (new := generation.take_new_tokens())]
        for generation in self._unfinished:
            generation.discard()
            del self._generations[generation]
        self._unfinished.clear()
        return taken

    async def probe(self) -> bool:
        """Whether the server responds to a trivial request to generate. A rejection counts too.

        It is a chat if the last call was one, and otherwise plain text. A server may reject a request without queueing
        it, so after a rejection a larger token limit is tried.
        """
        last, fault = self._last_request, None
        limits = {name: 1 for name in TOKEN_LIMITS if isinstance(last, Request) and name in last.sampling}
        trivial = Request(_TRIVIAL, limits, last.raw)
        for tokens in (1, _CONTROL_TOKENS):
            if (fault := await self._sender.fault_of(trivial.with_token_limit(tokens))) is not Fault.REJECTED:
                break
        return fault not in (Fault.TRANSIENT, Fault.UNREACHABLE)

    async def accepts_another_prompt(self, request: AnyRequest) -> bool:
        """Whether the server answers this request when its prompt is a trivial one. If so, the prompt was at fault."""
        control = request.with_prompt(_TRIVIAL)
        if isinstance(control, Request):
            control = control.with_token_limit(min(token_limit(control.sampling) or _CONTROL_TOKENS, _CONTROL_TOKENS))
        with contextlib.suppress(TimeoutError):
            fault = await asyncio.wait_for(self._sender.fault_of(control), self._serving.stall_timeout)
            return fault in (None, Fault.OUT_OF_TOKENS)
        return False

    async def buy(self, call: Call) -> tuple[Outcome, Fault | None]:
        """How the call ended, and the fault that ended it, if one did. Raises Halted."""
        self._last_request, kind = call.request, type(call.request)
        if kind.advice_if_unsupported and kind not in self._supported:
            # Only a reply tells whether the server supports this kind, so one call is sent before the rest.
            async with self._testing_support:
                if kind not in self._supported:
                    outcome, fault = await self._buy(call)
                    if fault is Fault.REJECTED and not await self.accepts_another_prompt(call.request):
                        fault = Fault.MODEL
                    if fault is Fault.MODEL:
                        self.halted, outcome = True, _with_advice(outcome, kind.advice_if_unsupported)
                    else:
                        self._supported.add(kind)
                    return outcome, fault
        return await self._buy(call)

    async def _buy(self, call: Call) -> tuple[Outcome, Fault | None]:
        if (generation := self._sender.begin(call)) is None:
            return await self._outcome(_Tries(call, call.request, self.replies))
        self._generations[generation], has_reply = None, False
        try:
            outcome, fault = await self._outcome(_Tries(call, call.request, self.replies, generation))
            has_reply = outcome.status is Status.OK
            kept, reported = (generation.kept, generation.reported) if has_reply else (0, 0)
            return replace(outcome, kept_tokens=kept, reported_tokens=reported), fault
        finally:
            if has_reply:
                del self._generations[generation]
            else:
                self._unfinished.append(generation)

    async def _outcome(self, tries: _Tries) -> tuple[Outcome, Fault | None]:
        call, context = tries.call, self._serving.context_length
        if call.start and tries.generation is None and not (call.may_restart or self._is_greedy(call.request)):
            tries.errors.append(str(CannotContinue("the server gives no token ids")))
            return tries.without_reply(Status.INFRA_ERROR), Fault.REJECTED
        try:
            try:
                reply = await self._with_retries(tries)
            except ContextOverflow as overflow:
                reply = await self._within_context(tries, overflow)
        except TimeoutError:
            tries.errors.append(f"no reply in {call.timeout:g} s")
            if not isinstance(call.request, Request):  # Nothing is generated, so the time is not the model's doing.
                return tries.without_reply(Status.INFRA_ERROR), Fault.TRANSIENT
            return tries.without_reply(Status.TIMEOUT, call.timeout or 0), None
        except CallError as error:
            if error.fault is Fault.REJECTED and not isinstance(error, CannotContinue):
                tries.errors[-1] = f"{tries.errors[-1].rstrip('.')}. {_FINAL_ERRORS_ADVICE}"
            status = Status.FAILED if error.fault.is_final else Status.INFRA_ERROR
            return tries.without_reply(status, context if error.fault is Fault.TOO_LONG else 0), error.fault
        limit = context if reply.was_cut_or_windowed else context_length.at_least(reply.context_needed)
        is_undecided = False
        if isinstance(request := call.request, Request):
            if not request.verbatim:
                corrected = await self._open_blocks.correct(request, reply)
                reply, is_undecided = corrected or reply, corrected is None
            was_shrunk = tries.request is not request
            if reply.truncated and (was_shrunk or context_length.cut_short(_most_tokens_in(reply), request.sampling)):
                limit = context
        reply = reply.without_secrets(self._serving.secrets)
        # Stored seconds also mark a call as part of a trial, so those of a quick one must not round to 0.
        seconds = max(round(tries.seconds, 3), 0.001) if call.timed else 0.0
        payload = Payload(reply, len(tries.errors) + 1, tuple(tries.errors), seconds)
        return Outcome(call.key, Status.OK, payload, limit, is_undecided), None

    def _is_greedy(self, request: AnyRequest) -> bool:
        is_translated = bool(self._serving.launch and self._serving.engine_name)
        return not isinstance(request, Request) or is_greedy(request.sampling, is_translated)

    async def _within_context(self, tries: _Tries, overflow: ContextOverflow) -> Reply:
        """Ask again for as many tokens as the context has left, which vLLM and llama.cpp do by themselves."""
        for _ in range(_MOST_SHRINKS):
            if not isinstance(request := tries.request, Request):
                break
            prompt_tokens, asked = overflow.prompt_tokens, token_limit(request.sampling)
            if prompt_tokens is None:  # The error doesn't give the prompt's size, and a reply of one token does.
                tries.request = request.with_token_limit(1)
                try:
                    reply = await self._with_retries(tries)
                except ContextOverflow as again:
                    raise CallError(Fault.TOO_LONG, str(again)) from None
                self._sender.count_waste(reply.prompt_tokens, reply.completion_tokens)
                prompt_tokens, overflow.fault = reply.prompt_tokens, Fault.REJECTED
            room = overflow.room(prompt_tokens, asked)
            if not prompt_tokens or room < 1:
                break
            tries.request = request.with_token_limit(room)
            try:
                return await self._with_retries(tries)
            except ContextOverflow as again:
                overflow = again
        raise overflow

    async def _with_retries(self, tries: _Tries) -> Reply:
        """Tenacity takes over from the first failure, since its set-up would double the cost of a call that works."""
        try:
            return await self._try(tries)
        except CallError as error:
            return await self._retry(tries, error)

    async def _retry(self, tries: _Tries, first: CallError) -> Reply:
        most = self._serving.max_infra_retries

        def failures() -> int:
            return len(tries.errors) - tries.uncounted

        def is_exhausted(_: tenacity.RetryCallState) -> bool:
            return (
                not most or failures() > most or tries.uncounted >= _MOST_UNCOUNTED_TRIES or tries.unknown_endings > 1
            )

        def wait(state: tenacity.RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            asked = min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, CallError) else 0.0
            pause = backoff(self._serving.infra_backoff, max(0, failures() - 1))
            return max(asked, pause) * random.uniform(1, 1.1)

        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, CallError) and error.fault in _RETRIED),
            stop=is_exhausted,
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
            tokens = tries.request.most_tokens() if self._tokens else 0
            for bucket, amount in ((self._requests, 1), (self._tokens, tokens)):
                if bucket:
                    await bucket.take(amount)
            reply = await self._send(tries)
            if self._tokens:
                self._tokens.correct(tokens, reply.prompt_tokens + reply.completion_tokens or tokens)
            return reply
        except CallError as error:
            tries.errors.append(redact(str(error), self._serving.secrets))
            if not error.fault.is_final and any(text in tries.errors[-1] for text in self._serving.final_errors):
                raise CallError(Fault.PROMPT, str(error)) from None
            fault = error.fault
            # While other calls get through, a 429 says that we sent too many, not that the endpoint is failing.
            tries.uncounted += fault is Fault.THROTTLED and self.replies > tries.replies_before
            tries.unknown_endings += fault is Fault.UNKNOWN_ENDING
            tries.replies_before = self.replies
            raise
        finally:
            self._slots.leave(ticket, reply is not None, fault is Fault.THROTTLED)

    async def _send(self, tries: _Tries) -> Reply:
        """Send the request. If it stalls the server twice, and the server recovers both times, it has timed out."""
        timeout = tries.call.timeout
        while True:
            if self.permit.has_lapsed:
                await self.permit.wait()
            if self.halted:
                raise Halted
            tracked = self._deadlines.start(self._streams_from_start and isinstance(tries.request, Request))
            reply = None
            self.in_flight += 1
            try:
                on_token = functools.partial(self._deadlines.on_token, tracked)
                sending = self._sender.send(tries.request, on_token, tries.generation)
                reply = await (sending if timeout is None else self._deadlines.within(timeout, tracked, sending))
            except Stalled as stall:
                tries.stalls += stall.was_first
            finally:
                self.in_flight -= 1
                tries.seconds = self._deadlines.end(tracked, reply is not None)
            if reply is not None:
                self.replies += 1
                return reply
            await self._deadlines.wait_until_responsive(timeout or 0)
            if tries.stalls > 1:
                raise TimeoutError
            tries.errors.append(f"the server showed no life in {timeout:g} s")
            tries.uncounted += 1


def _with_advice(outcome: Outcome, advice: str) -> Outcome:
    error = outcome.payload.errors[-1].removesuffix(_FINAL_ERRORS_ADVICE).rstrip(". ")
    return outcome.as_infra_error(f"{error}. {advice}")


def _most_tokens_in(reply: Reply) -> int:
    """The server's count of the reply's tokens, or else twice our estimate, since the estimate may be too low."""
    return reply.completion_tokens or 2 * reply.estimated_tokens()

"""OpenAI's chat and completions protocol, as engines and providers really speak it.

The file has four parts: `OpenAIFormat` itself, generated replies, log-likelihoods, and whose fault an error is.
"""

import email.utils
import itertools
import math
import re
import string
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from owed_loaders import lenient_json
from owed_loaders.rows import Json
from owed_runner.models.failures import LONGEST_MESSAGE, CallError, Fault
from owed_runner.models.reply import Likelihood, Reply, ToolCall, likelihood_reply, split_reasoning
from owed_runner.models.request import AnyRequest, LikelihoodRequest, as_text
from owed_runner.models.serving import Serving
from owed_runner.sweep.environment import redact


class OpenAIFormat:
    """The `WireFormat` of every engine that owed launches, and of every `base_url`."""

    def __init__(self, serving: Serving) -> None:
        self._serving = serving

    def headers(self) -> Mapping[str, str]:
        key = self._serving.api_key
        return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})

    def route(self, request: AnyRequest) -> str:
        return "completions" if request.raw else "chat/completions"

    def encode(self, request: AnyRequest) -> bytes:
        fields: Mapping[str, object]
        if isinstance(request, LikelihoodRequest):
            fields = _echo_fields(request)
        elif request.raw:
            fields = {"prompt": as_text(request.conversation), **request.sampling}
        else:
            messages = msgspec.Raw(request.messages) if isinstance(request.messages, bytes) else request.messages
            fields = {"messages": messages, **request.sampling}
        return msgspec.json.encode({"model": self._serving.model, **fields})

    def decode(self, request: AnyRequest, body: bytes) -> Reply:
        try:
            if isinstance(request, LikelihoodRequest):
                return _read_echoes(body, request.continuations)
            reply = _read_completion(body)
        except (ValueError, RecursionError) as error:  # Proxies send such a 200 when what is behind them breaks.
            start = " ".join(self._redacted(body).split())[:200]
            raise CallError(Fault.TRANSIENT, f"the reply is no completion ({error}): {start}") from None
        if (reason := reply.finish_reason) in ("abort", "error"):
            raise CallError(Fault.TRANSIENT, f'the engine gave up on the request (finish_reason "{reason}")')
        if reason == "content_filter":
            raise CallError(Fault.PROMPT, "the reply was filtered")
        return reply

    def classify(self, status: int, body: bytes, headers: Mapping[str, str]) -> CallError:
        return _classify(status, self._redacted(body), headers, self._serving.infra_exceptions)

    def _redacted(self, body: bytes) -> str:
        """Servers quote the key that they reject. A body is redacted before it is cut, which could split the key."""
        return redact(body.decode(errors="replace"), self._serving.secrets)


# Generated replies.


class _Part(msgspec.Struct):
    text: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _ToolCall(msgspec.Struct):
    id: str | None = None
    function: _Function = msgspec.field(default_factory=_Function)


class _Message(msgspec.Struct):
    tool_calls: list[_ToolCall] | None = None
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None
    token_ids: Any = None
    """vLLM adds these on request. They are not OpenAI's, so another shape must not make the reply unreadable."""


class _Usage(msgspec.Struct):
    prompt_tokens: float | None = None
    completion_tokens: float | None = None

    def counts(self) -> tuple[int, int]:
        return _count(self.prompt_tokens), _count(self.completion_tokens)


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


_completion = msgspec.json.Decoder(_Completion)


def _read_completion(body: bytes) -> Reply:
    """Raises ValueError if the body is no completion."""
    try:
        completion = _completion.decode(body)
    except (msgspec.DecodeError, UnicodeError):
        completion = msgspec.convert(lenient_json.decode(body.decode(errors="replace")), _Completion, strict=False)
    if not completion.choices:
        raise ValueError("it has no choices")
    choice, usage = completion.choices[0], completion.usage or _Usage()
    if choice.message is None and choice.text is None:
        raise ValueError("its choice has no message")
    message = choice.message or _Message(content=choice.text)
    content = message.content or message.refusal or ""
    text, thoughts = split_reasoning(_text(content))
    if not isinstance(content, str):
        thoughts += [_text(part.thinking or "") for part in content]
    if separate := message.reasoning or message.reasoning_content:
        text = text.lstrip()  # Some parsers leave the blank lines that follow the closing tag, and some don't.
    reasoning = "\n".join(filter(None, [separate, *thoughts])) or None
    calls = tuple(itertools.starmap(_tool_call, enumerate(message.tool_calls))) if message.tool_calls else ()
    return Reply(text, reasoning, choice.finish_reason, *usage.counts(), calls, _token_ids(choice.token_ids))


def _tool_call(position: int, call: _ToolCall) -> ToolCall:
    arguments = call.function.arguments or "{}"
    written = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    return ToolCall(call.id or f"call_{position}", call.function.name or "", written)


def _token_ids(sent: object) -> tuple[int, ...]:
    return tuple(sent) if isinstance(sent, list) and all(type(each) is int for each in sent) else ()


def _text(content: str | list[_Part]) -> str:
    return content if isinstance(content, str) else "".join(part.text or "" for part in content)


def _count(tokens: float | None) -> int:
    return int(tokens) if tokens and 0 < tokens < 2**31 else 0


# Log-likelihoods, from a server that echoes a prompt with the log-probability of each token.

_IMPOSSIBLE = -9999.0
"""The log-probability of a token for which the server gives null."""


class _Logprobs(msgspec.Struct):
    tokens: list[str | int] = []
    token_logprobs: list[float | None] = []


class _Echo(msgspec.Struct):
    index: int = 0
    logprobs: _Logprobs | None = None


class _Echoes(msgspec.Struct):
    choices: list[_Echo]
    usage: _Usage = msgspec.field(default_factory=_Usage)


def _echo_fields(request: LikelihoodRequest) -> dict[str, Json]:
    """The context is also sent alone, to show where its tokens end. Not every engine takes `max_tokens = 0`."""
    text = as_text(request.conversation)
    gap = "" if text[-1:].isspace() else " "
    prompts = [text.rstrip(), *(text + gap + each for each in request.continuations)]
    return {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}


def _read_echoes(body: bytes, continuations: Sequence[str]) -> Reply:
    """Raises ValueError if the body is no completion, and CallError if it leaves the log-probabilities out."""
    completion = msgspec.json.decode(body, type=_Echoes)
    echoes = [choice.logprobs for choice in sorted(completion.choices, key=lambda choice: choice.index)]
    usable = [echo for echo in echoes if echo and 1 < len(echo.tokens) == len(echo.token_logprobs)]
    if len(usable) != 1 + len(continuations):
        why = "it returns no log-probabilities of a prompt. Use vLLM or SGLang, or drop likelihood"
        raise CallError(Fault.MODEL, why)
    likelihoods = [
        Likelihood(letter, _sum_after(usable[0], whole), len(text))
        for letter, text, whole in zip(string.ascii_uppercase, continuations, usable[1:], strict=False)
    ]
    return likelihood_reply(likelihoods, *completion.usage.counts())


def _sum_after(context: _Logprobs, whole: _Logprobs) -> float:
    """The log-probability of the tokens that follow the context.

    Each echo ends in one generated token, which is left out. A token that spans the join belongs to the continuation.
    """
    pairs = list(zip(context.tokens[:-1], whole.tokens[:-1], strict=False))
    start = next((position for position, (ours, its) in enumerate(pairs) if ours != its), len(pairs))
    own = whole.token_logprobs[max(1, start) : -1]
    return math.fsum(_IMPOSSIBLE if value is None else value for value in own)


# Errors.

_NO_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(organization|project)_(spend|usage)_limit_exceeded"
)
_BAD_PROMPT = re.compile(
    r"maximum context length|context_length_exceeded|exceed_context_size|takes at most|prompt is too long"
    r"|longer than the (model's context|maximum model) length|exceeds the (available )?context|string_above_max_length"
    r"|exceeds the maximum allowed length|KV cache holds at most"
    r"|input token count.{0,40}exceeds|prompt token count of \d+ exceeds|maximum prompt length|input is too long"
    r"|reduce the length of the (messages|input|prompt)|exceed context limit|greater than the context length"
    r"|context window exceeds limit|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)"
    r"|content_filter|content_policy_violation|invalid_prompt",
    re.IGNORECASE,
)
_CONTEXT = re.compile(
    r"(?:maximum context length (?:is|of)|supports at most|max_model_len\W[\w=]*?"
    r"|\+ `max_new_tokens` must be (?:<|\\u003c)=|context limit: \d+ \+ \d+ (?:>|\\u003e)) ?(\d+)"
)
_ASKED = re.compile(
    r"(\d+) (?:tokens for the completion|in the (?:completion|output)|output tokens|`max_new_tokens`)"
    r"|(?:max_(?:completion_)?tokens\W*(?:is too large: |=)|context limit: \d+ \+ )(\d+)"
)
_ADVICE = {
    401: "Check the key that api_key_env names",
    403: "Check what the key may do",
    404: "Check model and base_url",
}


def _classify(status: int, body: str, headers: Mapping[str, str], infra: Sequence[str]) -> CallError:
    """`infra` holds the names of errors that the sweep counts as infrastructure, whatever their status."""
    message = f"HTTP {status}: {' '.join(body.split())[:LONGEST_MESSAGE]}".removesuffix(": ")
    if status == 402 or (status in (400, 403, 429) and _NO_QUOTA.search(body)):
        return CallError(Fault.MODEL, f"{message}. The account has no quota left")
    if status in (408, 409, 429) or status >= 500 or any(name in body for name in infra):
        return CallError(Fault.THROTTLED if status == 429 else Fault.TRANSIENT, message, _retry_after(headers))
    if status in (400, 422) and _fits_no_prompt(body):
        return CallError(Fault.REJECTED, f"{message.rstrip('.')}. No prompt would fit: lower max_tokens")
    if status == 413 or (status in (400, 422) and _BAD_PROMPT.search(body)):
        return CallError(Fault.PROMPT, message)
    if status in (400, 422):
        return CallError(Fault.REJECTED, message)
    return CallError(Fault.MODEL, f"{message}. {_ADVICE.get(status, 'Check base_url')}")


def _fits_no_prompt(body: str) -> bool:
    """Servers word a `max_tokens` that alone fills the context like a prompt that does. Only the numbers differ."""
    context, asked = _CONTEXT.search(body), _ASKED.search(body)
    return bool(context and asked and int(asked[1] or asked[2]) >= int(context[1]))


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers[name]) * unit
        except (KeyError, ValueError):
            continue
        return seconds if math.isfinite(seconds) else 0.0
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return email.utils.mktime_tz(date) - time.time() if date else 0.0

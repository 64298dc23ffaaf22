"""The one place where a failed request is classified. A bad trial is data, not a crash."""

import email.utils
import math
import re
import time
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from owed_runner.models.reply import Reply
from owed_runner.models.transport.base import Broken, Misconfigured, Unreachable


class Fault(Enum):
    TRANSIENT = auto()
    """Infrastructure: worth another try."""
    THROTTLED = auto()
    """The same, and the endpoint wants fewer requests at once."""
    UNREACHABLE = auto()
    """Worth another try, but once the tries are spent no other request would fare better."""
    PROMPT = auto()
    """This prompt can't be answered. Final, and against the model."""
    REJECTED = auto()
    """The server won't take this request, and may take none. Not retried, and not final."""
    MODEL = auto()
    """Every request would fail like this, so the model stops."""


class EngineFailed(Exception):
    """It will not serve, and starting it again would not help."""


class CallError(Exception):
    def __init__(self, fault: Fault, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.fault, self.retry_after = fault, retry_after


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
_MENDS = {
    401: "Check the key that api_key_env names",
    403: "Check what the key may do",
    404: "Check model and base_url",
}
_LONGEST_MESSAGE = 500


def of_response(status: int, body: str, headers: Mapping[str, str], infra: Sequence[str] = ()) -> CallError:
    """`infra` holds the names of errors that the sweep counts as infrastructure, whatever their status."""
    said = f"HTTP {status}: {' '.join(body.split())[:_LONGEST_MESSAGE]}".removesuffix(": ")
    if status == 402 or (status in (400, 403, 429) and _NO_QUOTA.search(body)):
        return CallError(Fault.MODEL, f"{said}. The account has no quota left")
    if status in (408, 409, 429) or status >= 500 or any(name in body for name in infra):
        return CallError(Fault.THROTTLED if status == 429 else Fault.TRANSIENT, said, _retry_after(headers))
    if status in (400, 422) and _fits_no_prompt(body):
        return CallError(Fault.REJECTED, f"{said.rstrip('.')}. No prompt would fit: lower max_tokens")
    if status == 413 or (status in (400, 422) and _BAD_PROMPT.search(body)):
        return CallError(Fault.PROMPT, said)
    if status in (400, 422):
        return CallError(Fault.REJECTED, said)
    return CallError(Fault.MODEL, f"{said}. {_MENDS.get(status, 'Check base_url')}")


def of_exception(error: Broken) -> CallError:
    fault = {Misconfigured: Fault.MODEL, Unreachable: Fault.UNREACHABLE}.get(type(error), Fault.TRANSIENT)
    return CallError(fault, str(error)[:_LONGEST_MESSAGE])


def of_unreadable(body: str, error: Exception) -> CallError:
    """A 200 that holds no completion, as proxies send when what is behind them breaks."""
    return CallError(Fault.TRANSIENT, f"the reply is no completion ({error}): {' '.join(body.split())[:200]}")


def of_missing_likelihoods() -> CallError:
    return CallError(Fault.MODEL, "it returns no log-probabilities of a prompt. Use vLLM or SGLang, or drop likelihood")


def of_reply(reply: Reply) -> CallError | None:
    if reply.finish_reason in ("abort", "error"):
        return CallError(Fault.TRANSIENT, f'the engine gave up on the request (finish_reason "{reply.finish_reason}")')
    if reply.finish_reason == "content_filter":
        return CallError(Fault.PROMPT, "the reply was filtered")
    return None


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


_LONGEST_BACKOFF = 60.0
_MOST_DOUBLINGS = 64
"""More would overflow."""


def backoff(first: float, retries: int) -> float:
    """The seconds to wait after so many retries. They double each time, up to a minute."""
    return min(math.ldexp(first, min(retries, _MOST_DOUBLINGS)), _LONGEST_BACKOFF)

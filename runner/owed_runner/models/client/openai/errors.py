"""Whose fault an error is.

An error counts against the model only if it is recognised here as being about that one prompt. Any other leaves its
trial owed, so a wording that is missing here causes an error message, and never a wrong score.
"""

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Mapping

import msgspec

from owed_loaders import lenient_json
from owed_runner.models.failures import LONGEST_MESSAGE, CallError, ContextOverflow, Fault
from owed_runner.models.serving import Serving
from owed_runner.sweep.environment import redact

_DESCRIPTION_FIELDS = ("error", "message", "detail", "msg", "type", "code", "innererror", "metadata", "raw")
"""The fields in which a server describes an error. Others may quote the prompt, whose words must decide nothing."""
_NO_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|credit[_ ]balance|budget[_ ](has been )?exceeded|out of credits"
    r"|(spend|spending|usage|billing_hard)[_ ]limit[_ ](exceeded|reached)",
    re.IGNORECASE,
)
_NOT_ABOUT_THE_PROMPT = re.compile(
    r"rate.?limit|per (minute|hour|day)|suspend|disabled|deactivat|terminat|banned|revoked"
    r"|your (account|organi[sz]ation|project|team) (must|needs|has|is)|timed? ?out|unavailable|temporar|internal error",
    re.IGNORECASE,
)
"""An error that also speaks of the account, or of a service that is down, is never final."""
_TOO_LONG = re.compile(
    r"maximum context length|context_length_exceeded|exceed_context_size|takes at most|prompt is too long"
    r"|longer than the (model's context|maximum model) length|exceeds the (available )?context|string_above_max_length"
    r"|exceeds the maximum allowed length|KV cache holds at most"
    r"|input token count.{0,40}exceeds|prompt token count of \d+ exceeds|maximum prompt length|input is too long"
    r"|reduce the length of the (messages|input|prompt)|exceed context limit|greater than the context length"
    r"|context window exceeds limit|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"content[_ ](filter|policy|management|exists risk|violates)|(input|content|prompt) (was|has been|is) flagged"
    r"|moderation|(cyber|bio|usage|safety)[_ ](polic|guidelines|check|system|filter|reasons)|guardrail"
    r"|(inappropriate|sensitive|prohibited|unsafe)[_ ]content|data_inspection_failed|invalid_prompt",
    re.IGNORECASE,
)
_MALFORMED_OUTPUT = re.compile(r"failed_generation|tool_use_failed|json_validate_failed|output_parse_failed")
_OUT_OF_TOKENS = re.compile(r"(max_(completion_)?tokens|output limit) was reached")
_CONTEXT = re.compile(
    r"(?:maximum context length (?:is|of)|supports at most|max_model_len\W[\w=]*?"
    r"|\+ `max_new_tokens` must be <=|context limit: \d+ \+ \d+ >) ?(\d+)"
)
_ASKED = re.compile(
    r"(\d+) (?:(?:tokens )?for the completion|in the (?:completion|output)|output tokens|`max_new_tokens`)"
    r"|(?:max_(?:completion_)?tokens\W*(?:is too large: |=)|context limit: \d+ \+ )(\d+)"
)
_PROMPT = re.compile(
    r"(at least )?(\d+) (?:tokens from the input|in (?:the messages|your prompt)|input tokens|of text|`inputs` tokens)"
    r"|context limit: (\d+) \+"
)
_THOUSANDS_MARK = re.compile(r"(?<=\d),(?=\d{3}\b)")
_NAMES_THE_REPLY = re.compile(r"max_\w*tokens|\b(completion|output)\b")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')
_ADVICE = {401: "Check the key that api_key_env names", 404: "Check model and base_url"}
_WRONG_ADDRESS = (401, 404, 405, 407)


def classify(status: int, body: str, headers: Mapping[str, str], serving: Serving) -> CallError:
    """What a response with this status and body means."""
    return _classify(status, body, _summary(status, body, serving), _retry_after(headers, body), serving)


def inside_a_reply(error: object, serving: Serving) -> CallError:
    """Classify an error that came with status 200, as happens once a gateway has already sent its headers."""
    body = error if isinstance(error, str) else msgspec.json.encode(error).decode()
    code = str(error.get("code")) if isinstance(error, dict) else ""
    has_status = re.fullmatch(r"[45]\d\d", code)
    found = _classify(int(code) if has_status else 400, body, _summary(200, body, serving), 0, serving)
    if found.fault is Fault.REJECTED and not has_status and not isinstance(found, ContextOverflow):
        found.fault = Fault.TRANSIENT
    return found


def unreadable(body: bytes, error: Exception, serving: Serving) -> CallError:
    """Classify a body with status 200 that is not a completion. Proxies send these when their upstream breaks."""
    text = body.decode(errors="replace")
    parsed = _parsed(text)
    first = parsed[0] if isinstance(parsed, list) and parsed else parsed
    if isinstance(first, dict) and (first.get("error") or first.get("object") == "error"):
        return inside_a_reply(first.get("error") or first, serving)
    start = " ".join(redact(text, serving.secrets).split())[:200]
    return CallError(Fault.TRANSIENT, f"the reply is no completion ({error}): {start}")


def _summary(status: int, body: str, serving: Serving) -> str:
    """Servers quote the key that they reject. A body is redacted before it is cut, which could split the key."""
    return f"HTTP {status}: {' '.join(redact(body, serving.secrets).split())[:LONGEST_MESSAGE]}".removesuffix(": ")


def _classify(status: int, body: str, message: str, retry_after: float, serving: Serving) -> CallError:
    words = _description(_parsed(body)) or body
    says_no_quota = _NO_QUOTA.search(words) and not _REFUSED.search(words)  # A refusal may quote the prompt.
    if (status == 402 and not retry_after) or (400 <= status < 500 and status != 402 and says_no_quota):
        return CallError(Fault.MODEL, f"{message}. The account has no quota left")
    if status in (402, 429, 498):
        return CallError(Fault.THROTTLED, message, retry_after)
    if status in (408, 409, 425, 499) or status >= 500 or any(name in body for name in serving.infra_exceptions):
        return CallError(Fault.TRANSIENT, message, retry_after)
    if status < 400 or status in _WRONG_ADDRESS:
        return CallError(Fault.MODEL, f"{message}. {_ADVICE.get(status, 'Check base_url')}")
    if _NOT_ABOUT_THE_PROMPT.search(words):
        return CallError(Fault.REJECTED, message)
    if _OUT_OF_TOKENS.search(words):
        return CallError(Fault.OUT_OF_TOKENS, message)
    if found := _context_error(words, message):
        return found
    return CallError(
        Fault.PROMPT if _REFUSED.search(words) or _MALFORMED_OUTPUT.search(words) else Fault.REJECTED, message
    )


def _context_error(words: str, message: str) -> CallError | None:
    """Servers use the same words whether the prompt, `max_tokens` or their sum is too long. Only the numbers differ."""
    words = _THOUSANDS_MARK.sub("", words)
    found_context, found_asked, found_prompt = (pattern.search(words) for pattern in (_CONTEXT, _ASKED, _PROMPT))
    context = int(found_context[1]) if found_context else 0
    asked = int(found_asked[1] or found_asked[2]) if found_asked else 0
    prompt = int(found_prompt[2] or found_prompt[3]) if found_prompt else 0
    if context and asked >= context:
        return CallError(Fault.REJECTED, f"{message.rstrip('.')}. No prompt would fit: lower max_tokens")
    if not _TOO_LONG.search(words):
        return None
    if context and asked > 1 and prompt < context:
        is_exact = found_prompt and not found_prompt[1] and prompt + asked >= context
        return ContextOverflow(Fault.REJECTED, message, [context], prompt if is_exact else None)
    if _NAMES_THE_REPLY.search(words) and not 0 < context <= prompt:
        return ContextOverflow(Fault.TOO_LONG, message, [context] if context else _numbers(words))
    return CallError(Fault.TOO_LONG, message)


def _numbers(words: str) -> list[int]:
    return [int(each) for each in re.findall(r"\b\d{1,9}\b", words)]


def _parsed(body: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return lenient_json.decode(body)
    return None


def _description(value: object) -> str:
    if isinstance(value, dict):
        value = [value.get(name) for name in _DESCRIPTION_FIELDS]
    if isinstance(value, list):
        return " ".join(filter(None, map(_description, value)))
    return value if isinstance(value, str) else ""


def _retry_after(headers: Mapping[str, str], body: str) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers[name]) * unit
        except (KeyError, ValueError):
            continue
        return seconds if math.isfinite(seconds) else 0.0
    if date := email.utils.parsedate_tz(headers.get("retry-after", "")):
        return email.utils.mktime_tz(date) - time.time()
    return float(delay[1]) if (delay := _RETRY_DELAY.search(body)) else 0.0

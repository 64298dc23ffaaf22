"""What a reply's finish reason means. A reply is an answer only if it is known to have ended properly."""

import re
from collections.abc import Collection

from owed_runner.models.failures import CallError, Fault

LENGTH = "length"
"""The finish reason that every truncated reply is stored with."""
_ENDED = {
    *("stop", "stop_sequence", "eos", "eos_token", "end_turn", "complete", "completed", "repetition"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
}
_CUT = {
    *(LENGTH, "max_tokens", "max_output_tokens", "max_completion_tokens"),
    *("model_length", "model_context_window_exceeded", "context_length_exceeded"),
}
_BLOCKED = re.compile(
    r"content_filter|safety|recitation|refusal|sensitive|prohibited|blocklist|spii|guardrail|malformed_function_call"
)
_BROKEN = re.compile(r"error|abort|cancel|interrupt|fail|timeout|resource|overload|unavailable|preempt")


def is_cut(reason: str | None) -> bool:
    return reason is not None and reason.lower() in _CUT


def may_be_replaced(reason: str | None) -> bool:
    """Whether a later finish reason in a stream replaces this one. A closing "stop" must not hide a fault before it."""
    return reason is None or reason.lower() in _ENDED


def checked(reason: str | None, has_output: bool, accepted: Collection[str] = ()) -> str | None:
    """The finish reason to store. Raises CallError unless the reply is an answer.

    `accepted` holds the reasons that the sweep counts as a proper end. Some servers never give a reason, so a whole
    response without one is an answer if it has any output.
    """
    if not reason:
        if has_output:
            return None
        raise CallError(Fault.TRANSIENT, "the reply has no text and no finish_reason")
    if is_cut(reason):
        return LENGTH
    if (word := reason.lower()) in _ENDED or reason in accepted:
        return reason
    if _BROKEN.search(word):
        raise CallError(Fault.TRANSIENT, f'the server gave up on the request (finish_reason "{reason}")')
    if _BLOCKED.search(word):
        raise CallError(Fault.PROMPT, f'the reply was filtered (finish_reason "{reason}")')
    raise CallError(
        Fault.UNKNOWN_ENDING,
        f'the reply has the unknown finish_reason "{reason}". If such a reply is whole, give the model '
        f'accept_finish_reasons = ["{reason}"]',
    )

"""What a model said, read from the OpenAI protocol as servers really speak it."""

import itertools
import re
from typing import Any

import msgspec

from owed_loaders import lenient_json

_THINKING = re.compile(r"<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)


class ToolCall(msgspec.Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""


class Reply(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    text: str
    reasoning: str | None = None
    finish_reason: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    tool_calls: tuple[ToolCall, ...] = ()

    @property
    def truncated(self) -> bool:
        return self.finish_reason == "length"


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


class Usage(msgspec.Struct):
    prompt_tokens: float | None = None
    completion_tokens: float | None = None

    def counts(self) -> tuple[int, int]:
        return _count(self.prompt_tokens), _count(self.completion_tokens)


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: Usage | None = None


_completion = msgspec.json.Decoder(_Completion)


def parse_reply(body: bytes) -> Reply:
    """Raises ValueError if the body is no completion."""
    try:
        completion = _completion.decode(body)
    except (msgspec.DecodeError, UnicodeError):
        completion = msgspec.convert(lenient_json.decode(body.decode(errors="replace")), _Completion, strict=False)
    if not completion.choices:
        raise ValueError("it has no choices")
    choice, usage = completion.choices[0], completion.usage or Usage()
    if choice.message is None and choice.text is None:
        raise ValueError("its choice has no message")
    message = choice.message or _Message(content=choice.text)
    content = message.content or message.refusal or ""
    text, thoughts = _without_thinking(_text(content))
    if not isinstance(content, str):
        thoughts += [_text(part.thinking or "") for part in content]
    if apart := message.reasoning or message.reasoning_content:
        text = text.lstrip()  # Some parsers leave the blank lines that follow the closing tag, and some don't.
    reasoning = "\n".join(filter(None, [apart, *thoughts])) or None
    calls = tuple(itertools.starmap(_tool_call, enumerate(message.tool_calls))) if message.tool_calls else ()
    return Reply(text, reasoning, choice.finish_reason, *usage.counts(), calls)


def _tool_call(position: int, call: _ToolCall) -> ToolCall:
    arguments = call.function.arguments or "{}"
    written = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    return ToolCall(call.id or f"call_{position}", call.function.name or "", written)


def _text(content: str | list[_Part]) -> str:
    return content if isinstance(content, str) else "".join(part.text or "" for part in content)


def _count(tokens: float | None) -> int:
    return int(tokens) if tokens and 0 < tokens < 2**31 else 0


def _without_thinking(content: str) -> tuple[str, list[str]]:
    if "think>" not in content:
        return content, []
    before, closed, _ = content.partition("</think>")
    if closed and "<think>" not in before:  # The chat template opened the tag.
        content = f"<think>{content}"
    return _THINKING.sub("", content), _THINKING.findall(content)

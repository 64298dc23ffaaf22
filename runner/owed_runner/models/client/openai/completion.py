"""Reading a generated reply: its text, reasoning, tool calls and token counts, and whether it ended properly."""

import contextlib
import itertools
from typing import Any, TypeAlias

import msgspec

from owed_loaders import lenient_json
from owed_runner.models import finish_reasons
from owed_runner.models.client.openai import errors
from owed_runner.models.failures import CallError
from owed_runner.models.reasoning import began_inside_block, split_reasoning
from owed_runner.models.reply import Reply, ToolCall
from owed_runner.models.serving import Serving

_REASONING_TEXTS = ("content", "text", "thinking", "reasoning", "summary")
"""Where reasoning that comes as an object keeps its text."""


class Part(msgspec.Struct):
    text: str | None = None
    thinking: Any = None


Content: TypeAlias = str | list[Part]


class Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class RawToolCall(msgspec.Struct):
    id: str | None = None
    function: Function | None = None
    extra_content: Any = None
    index: int | None = None


class RawMessage(msgspec.Struct, gc=False):
    """A whole message, or the part of one that a stream's event adds."""

    content: Content | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: list[RawToolCall] | None = None
    reasoning_details: Any = None
    extra_content: Any = None


class Choice(msgspec.Struct, gc=False):
    message: RawMessage | None = None
    delta: RawMessage | None = None
    text: str | None = None
    finish_reason: str | None = None
    index: int | None = None
    error: Any = None
    token_ids: Any = None
    """vLLM adds these on request. They are not OpenAI's, so another shape must not make the reply unreadable."""
    prompt_token_ids: Any = None


class Usage(msgspec.Struct):
    prompt_tokens: float | None = None
    completion_tokens: float | None = None
    total_tokens: Any = None
    completion_tokens_details: Any = None
    reasoning_tokens: Any = None
    input_tokens: Any = None
    """Some gateways pass on a provider's own names for the counts, which are this and the next two."""
    output_tokens: Any = None
    thoughts_token_count: Any = None

    def counts(self) -> tuple[int, int]:
        """The prompt tokens and completion tokens. Some providers bill thinking, but leave it out of the latter."""
        prompt, completion, total = (
            _count(self.prompt_tokens or self.input_tokens),
            _count(self.completion_tokens or self.output_tokens),
            _count(self.total_tokens),
        )
        if prompt and total:
            return prompt, max(completion, total - prompt)
        details = self.completion_tokens_details
        thinking = _count(details.get("reasoning_tokens") if isinstance(details, dict) else self.reasoning_tokens)
        return prompt, completion + (thinking if thinking > completion else _count(self.thoughts_token_count))


class Completion(msgspec.Struct, gc=False):
    """A whole response, or one event of a stream."""

    choices: list[Choice] | None = None
    usage: Usage | None = None
    model: Any = None
    error: Any = None
    object: Any = None
    """SGLang and older vLLMs send an error with the object "error", and with the next two fields."""
    message: Any = None
    code: Any = None
    prompt_token_ids: Any = None
    sglext: Any = None
    """SGLang's own additions, which may hold token ids."""


_decode = msgspec.json.Decoder(Completion).decode


def parse(body: bytes) -> Completion:
    """Raises ValueError or RecursionError if the body does not have a completion's shape."""
    try:
        return _decode(body)
    except (msgspec.DecodeError, UnicodeError):
        return msgspec.convert(lenient_json.decode(body.decode(errors="replace")), Completion, strict=False)


def tokens_in(body: bytes) -> tuple[int, int]:
    """The tokens that an error's body says were used, if it does."""
    with contextlib.suppress(ValueError, RecursionError):
        return (parse(body).usage or Usage()).counts()
    return 0, 0


def reply_in(completion: Completion, serving: Serving, verbatim: bool = False) -> Reply:
    """Raises CallError if the completion is no answer, and ValueError if it holds no reply at all."""
    tokens = completion.usage.counts() if completion.usage else (0, 0)
    try:
        return _reply(completion, tokens, serving, verbatim)
    except CallError as error:
        error.tokens = tokens
        raise


def _reply(completion: Completion, tokens: tuple[int, int], serving: Serving, verbatim: bool) -> Reply:
    choice = completion.choices[0] if completion.choices else None
    if error := completion.error or (choice and choice.error):
        raise errors.inside_a_reply(error, serving)
    if choice is None:
        raise ValueError("it has no choices")
    message = choice.message or RawMessage(choice.text)
    content = message.content or message.refusal or ""
    whole = text_of(content)
    text, thoughts = (whole, []) if verbatim else split_reasoning(whole)
    began_in_reasoning = began_inside_block(whole, thoughts)
    if not isinstance(content, str):
        thoughts += [reasoning_text(part.thinking) for part in content]
    separate = reasoning_text(message.reasoning) or reasoning_text(message.reasoning_content)
    if separate and not verbatim:
        text = text.lstrip()  # Some parsers leave the blank lines that follow the closing tag, and some don't.
    reasoning = "\n".join(filter(None, [separate, *thoughts])) or None
    calls = tuple(itertools.starmap(_tool_call, enumerate(message.tool_calls))) if message.tool_calls else ()
    reason = finish_reasons.checked(choice.finish_reason, bool(text or calls), serving.accept_finish_reasons)
    if choice.message is None and choice.text is None:
        raise ValueError("its choice has no message")
    name = completion.model if isinstance(completion.model, str) else None
    return Reply(
        text,
        reasoning,
        reason,
        *tokens,
        tool_calls=calls,
        carried=_carried(message, reasoning),
        sent_ids=token_ids_in(choice.token_ids),
        served_model=name or None,
        began_in_reasoning=began_in_reasoning,
    )


def _carried(message: RawMessage, reasoning: str | None) -> dict[str, Any] | None:
    """The fields to send back on the next turn: only those that this provider sent, as providers reject others."""
    thought = message.reasoning_content
    if thought is None and not message.reasoning_details and not message.extra_content:
        return None
    fields = {
        "reasoning_content": (thought == reasoning or thought) if isinstance(thought, str) else None,
        "reasoning_details": message.reasoning_details or None,
        "extra_content": message.extra_content or None,
    }
    return {name: value for name, value in fields.items() if value is not None} or None


def _tool_call(position: int, call: RawToolCall) -> ToolCall:
    function = call.function or Function()
    arguments = written(function.arguments) or "{}"
    return ToolCall(call.id or f"call_{position}", function.name or "", arguments, call.extra_content)


def written(arguments: str | dict[str, Any] | None) -> str:
    """A tool call's arguments as text. Some servers send them already parsed."""
    return msgspec.json.encode(arguments).decode() if isinstance(arguments, dict) else arguments or ""


def token_ids_in(sent: object) -> tuple[int, ...]:
    return tuple(sent) if isinstance(sent, list) and all(type(each) is int for each in sent) else ()


def text_of(content: Content) -> str:
    return content if isinstance(content, str) else "".join(part.text or "" for part in content)


def reasoning_text(sent: object) -> str:
    """The text of reasoning that may come as a string, an object or a list of parts."""
    if isinstance(sent, dict):
        return next(filter(None, (reasoning_text(sent.get(name)) for name in _REASONING_TEXTS)), "")
    if isinstance(sent, list):
        return "".join(map(reasoning_text, sent))
    return sent if isinstance(sent, str) else ""


def _count(tokens: object) -> int:
    return int(tokens) if isinstance(tokens, int | float) and 0 < tokens < 2**31 else 0

"""Putting a streamed reply together from its server-sent events, so that it can be read like a whole one."""

import codecs
import io
from typing import Any

from owed_runner.models import finish_reasons
from owed_runner.models.client.openai import completion, errors
from owed_runner.models.client.openai.completion import Choice, Completion, Function, RawMessage, RawToolCall
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply import Reply
from owed_runner.models.request import Request, estimate_tokens
from owed_runner.models.serving import Serving

_FIELDS = (b"data:", b":", b"event:", b"id:", b"retry:", b"error:")
_DONE = b"[DONE]"
_PARSE_EVERY = 8 << 10
"""After the first token, events are parsed this many bytes at a time, which costs less than one by one."""


class CompletionStream:
    """The `ReplyStream` of OpenAI's protocol. It keeps the text and drops the events, which are far larger."""

    def __init__(self, request: Request, serving: Serving) -> None:
        self._request, self._serving = request, serving
        self._unparsed = bytearray()
        self._is_stream = self._is_done = False
        self._failure: CallError | None = None
        self._whole, self._choice, self._message = Completion(), Choice(), RawMessage()
        self._text, self._reasoning = io.StringIO(newline=""), io.StringIO(newline="")
        self._calls: list[RawToolCall] = []
        self._events_with_output = 0

    def feed(self, data: bytes) -> bool:
        self._unparsed += data
        if not self._is_stream:
            start = self._unparsed[:256].removeprefix(codecs.BOM_UTF8).lstrip()
            if not start.startswith(_FIELDS):
                return False
            self._is_stream, self._unparsed = True, self._unparsed.removeprefix(codecs.BOM_UTF8)
        if not self._events_with_output or len(self._unparsed) > _PARSE_EVERY:
            self._parse_events()
        return self._events_with_output > 0 and not data.startswith(b":")  # A comment only keeps the connection open.

    def has_ended(self) -> bool:
        if self._is_stream and _DONE in self._unparsed:
            self._parse_events()
        return self._is_done

    def whole_body(self) -> bytes | None:
        return None if self._is_stream else bytes(self._unparsed)

    def reply(self) -> Reply:
        self._unparsed += b"\n\n"
        self._parse_events()
        whole, choice, message = self._whole, self._choice, self._message
        message.content, message.tool_calls = self._text.getvalue(), self._calls
        if message.reasoning_content is None:
            message.reasoning = self._reasoning.getvalue()
        else:
            message.reasoning_content = self._reasoning.getvalue()
        choice.message, whole.choices = message, [choice]
        try:
            if not (whole.error or self._failure or choice.finish_reason):
                raise CallError(Fault.TRANSIENT, "the stream ended before the reply did")
            if self._failure and not whole.error:
                raise self._failure
            return completion.reply_in(whole, self._serving, self._request.verbatim)
        except CallError as error:
            error.tokens = self.tokens()
            raise

    def tokens(self) -> tuple[int, int]:
        if self._is_stream:
            self._parse_events()
        if self._whole.usage and any(counts := self._whole.usage.counts()):
            return counts
        if not self._events_with_output:
            return 0, 0
        # An event holds at least one token, and some servers put many in each.
        by_size = estimate_tokens(self._text.getvalue() + self._reasoning.getvalue())
        return self._request.prompt_tokens(), max(self._events_with_output, by_size)

    def _parse_events(self) -> None:
        """Parse the events that are whole. A blank line ends one, and its data may take several lines."""
        *events, rest = bytes(self._unparsed).replace(b"\r\n", b"\n").split(b"\n\n")
        self._unparsed = bytearray(rest)
        for event in events:
            if not event.startswith(b"data:") or b"\n" in event:
                lines = [line.partition(b":") for line in event.split(b"\n")]
                data = b"\n".join(value for field, _, value in lines if field == b"data")
                if b"error" in (value.strip() if field == b"event" else field for field, _, value in lines):
                    why = b"".join(value for field, _, value in lines if field != b"event").decode(errors="replace")
                    self._failure = errors.inside_a_reply(why, self._serving)
                    continue
            else:
                data = event[5:]
            if data.strip() == _DONE:
                self._is_done = True
            elif data.strip():
                try:
                    self._add(self._parse(data))
                except (ValueError, RecursionError) as error:  # A piece of the reply is lost with it.
                    self._failure = errors.unreadable(data, error, self._serving)

    def _parse(self, data: bytes) -> Completion:
        return completion.parse(data)

    def _add(self, event: Completion) -> None:
        whole = self._whole
        whole.model, whole.usage = event.model or whole.model, event.usage or whole.usage
        whole.error = event.error or whole.error
        if event.object == "error":
            whole.error = {"message": event.message, "code": event.code}
        for choice in event.choices or ():
            if choice.index:
                continue
            whole.error = choice.error or whole.error
            if choice.finish_reason and finish_reasons.may_be_replaced(self._choice.finish_reason):
                self._choice.finish_reason = choice.finish_reason
            if isinstance(choice.token_ids, list):
                self._choice.token_ids = self._choice.token_ids or []
                self._choice.token_ids += choice.token_ids
            # Some gateways send the whole message as one event, and some repeat it after its pieces.
            self._add_delta(
                choice.delta or (None if self._events_with_output else choice.message) or RawMessage(choice.text)
            )

    def _add_delta(self, delta: RawMessage) -> None:
        message, content, thought = (
            self._message,
            delta.content or delta.refusal,
            delta.reasoning or delta.reasoning_content,
        )
        self._events_with_output += bool(content or thought or delta.tool_calls)
        if content:
            self._text.write(completion.text_of(content))
            if not isinstance(content, str):
                thought = [part.thinking for part in content]
        if thought:
            self._reasoning.write(completion.reasoning_text(thought))
        if delta.reasoning_content is not None:
            message.reasoning_content = ""
        if delta.extra_content:
            message.extra_content = delta.extra_content
        if isinstance(delta.reasoning_details, list):
            message.reasoning_details = _with_details(message.reasoning_details or [], delta.reasoning_details)
        for piece in delta.tool_calls or ():
            self._add_to_call(piece)

    def _add_to_call(self, piece: RawToolCall) -> None:
        """A piece extends the last tool call that has its index, unless it has a new id. Gemini gives no index."""
        call = next((each for each in reversed(self._calls) if each.index == piece.index), None)
        if call is None or (piece.id and call.id and piece.id != call.id):
            self._calls.append(call := RawToolCall(index=piece.index))
        before, added = call.function or Function(), piece.function or Function()
        call.id, call.extra_content = piece.id or call.id, piece.extra_content or call.extra_content
        arguments = completion.written(before.arguments) + completion.written(added.arguments)
        call.function = Function(added.name or before.name, arguments)


def _with_details(blocks: list[Any], pieces: list[Any]) -> list[Any]:
    """Join OpenRouter's pieces of reasoning into the blocks of a whole reply, since a signature covers a block."""
    for piece in pieces:
        last = blocks[-1] if blocks else None
        continues = (
            isinstance(piece, dict)
            and isinstance(last, dict)
            and "data" not in piece
            and all(piece.get(name) == last.get(name) for name in ("type", "index"))
        )
        if continues and last is not None:
            for name, value in piece.items():
                is_text = name in ("text", "summary")
                last[name] = f"{last.get(name) or ''}{value or ''}" if is_text else value or last.get(name)
        else:
            blocks.append(piece)
    return blocks

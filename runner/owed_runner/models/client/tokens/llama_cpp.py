"""Token ids from llama.cpp, which gives them only on its own /completion route.

A stream has no event for a token that ends inside a character. The next event counts such tokens and holds their text,
so their ids are found by tokenising that text. They are taken only if the count and the last id then agree.
llama.cpp also can't continue from inside a character, so the tokens of an unfinished last character are regenerated.
"""

import asyncio
import codecs
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from owed_loaders import lenient_json
from owed_runner.models import finish_reasons
from owed_runner.models.client.openai import completion, errors
from owed_runner.models.client.openai.completion import Choice, Completion, Usage
from owed_runner.models.client.routes import Routes, Text
from owed_runner.models.client.tokens import special_tokens
from owed_runner.models.client.tokens.api import TokenApi
from owed_runner.models.client.tokens.format import TokenFormat, TokenStream
from owed_runner.models.failures import CallError
from owed_runner.models.reply import Reply
from owed_runner.models.request import AnyRequest, Request, as_text, stop_strings, token_limit
from owed_runner.models.serving import Serving

_MARK = re.compile(r"<[^\s<>]+>|\[[^\s\[\]]+\]")


class _SlotSettings(msgspec.Struct):
    n_ctx: int
    params: dict[str, Any] = {}


class _Properties(msgspec.Struct):
    default_generation_settings: _SlotSettings
    chat_template: str = ""


class _Event(msgspec.Struct, gc=False):
    """One event of a stream, or a whole response."""

    content: str = ""
    tokens: list[int] = []
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    stop: bool = False
    stop_type: str | None = None
    model: str | None = None
    error: Any = None

    def as_completion(self) -> Completion:
        if not self.stop:
            return Completion([Choice(text=self.content, token_ids=[])], error=self.error)
        reason = {"limit": finish_reasons.LENGTH, "eos": "stop", "word": "stop"}.get(self.stop_type or "")
        usage = Usage(self.tokens_evaluated, self.tokens_predicted)
        return Completion([Choice(text=self.content, finish_reason=reason)], usage, self.model, self.error)


_decode_event = msgspec.json.Decoder(_Event).decode


def _event_in(data: bytes) -> _Event:
    try:
        return _decode_event(data)
    except (msgspec.DecodeError, UnicodeError):
        return msgspec.convert(lenient_json.decode(data.decode(errors="replace")), _Event, strict=False)


class _Stream(TokenStream):
    """Reads the events of /completion."""

    def __init__(
        self, request: Request, serving: Serving, tokenize: Callable[[str], Awaitable[list[int] | None]]
    ) -> None:
        super().__init__(request, serving)
        self._tokenize, self._counted = tokenize, 0
        self._waiting: deque[tuple[_Event, int]] = deque()
        """The events from the first gap on, each with the number of tokens that are missing before it."""
        self._filling: asyncio.Task[None] | None = None

    def has_ended(self) -> bool:
        if self._is_stream and b'"stop":true' in self._unparsed:
            self._parse_events()
        return self._is_done

    async def settle(self) -> None:
        if self._filling:
            await self._filling

    def _parse(self, data: bytes) -> Completion:
        event = _event_in(data)
        self._is_done |= event.stop
        if event.tokens and not self.has_gap:
            missing = event.tokens_predicted - self._counted - len(event.tokens)
            self._counted = event.tokens_predicted
            if missing or self._waiting:
                self._waiting.append((event, missing))
                if self._filling is None or self._filling.done():
                    self._filling = asyncio.create_task(self._fill_gaps())
            else:
                self._extend(event.tokens)
        return event.as_completion()

    async def _fill_gaps(self) -> None:
        while self._waiting and not self.has_gap:
            event, missing = self._waiting[0]
            ids = await self._with_missing(event, missing) if missing else event.tokens
            self.has_gap |= not ids
            self._extend(ids)
            self._waiting.popleft()

    async def _with_missing(self, event: _Event, missing: int) -> list[int]:
        """The event's ids, preceded by the `missing` ids before them. Empty if those can't be recovered.

        Only the last ids of its text are used, since the text may begin with that of earlier tokens, which the server
        held back as the possible start of a stop string.
        """
        if missing < 0 or event.content.isascii():
            return []
        try:
            ids = (await self._tokenize(event.content) or [])[-missing - 1 :]
        except CallError:
            return []
        return ids if ids[missing:] == event.tokens else []


class _Format(TokenFormat):
    """The requests and responses of /completion."""

    is_at_root = True

    def route(self, request: AnyRequest) -> str:
        return "completion"

    def decode(self, request: AnyRequest, body: bytes) -> Reply:
        try:
            whole = _event_in(body.removeprefix(codecs.BOM_UTF8)).as_completion()
            self.reader.add_whole(body)
            return completion.reply_in(whole, self._serving, self.request.verbatim)
        except (ValueError, RecursionError) as error:
            raise errors.unreadable(body, error, self._serving) from None

    def _streams(self, request: AnyRequest) -> bool:
        """A request for one token is not streamed, since a stream omits a token that ends inside a character."""
        return super()._streams(request) and token_limit(self.request.sampling) != 1


class LlamaCppTokenApi(TokenApi):
    """It applies the chat template and tokenises in two steps."""

    cuts_prompts = False
    needs_prompt_ids = True
    max_unreported_tokens = 8

    def __init__(self, routes: Routes, serving: Serving) -> None:
        super().__init__(routes, serving)
        self.carried = {"reasoning_content": True}
        self._properties: _Properties | None = None
        self._reasoning_marks: list[str] = []

    async def may_ask_for_ids(self) -> bool:
        return await self.context_length() is not None

    async def context_length(self) -> int | None:
        if self._properties is None:
            self._properties = await self._routes.call_if_offered("props", None, _Properties)
            marks = set(_MARK.findall(self._properties.chat_template if self._properties else ""))
            self._reasoning_marks = sorted(special_tokens.reasoning_marks(marks))
        return self._properties.default_generation_settings.n_ctx if self._properties else None

    async def generation_defaults(self) -> Mapping[str, Any]:
        return self._properties.default_generation_settings.params if self._properties else {}

    async def tokenize(self, text: str) -> list[int] | None:
        return await self._tokens({"content": text})

    async def prompt_ids(self, request: Request) -> list[int] | None:
        if request.raw:
            text = as_text(request.conversation)
        else:
            fields = {**self._model, **self._chat_fields(request)}
            if not (templated := await self._routes.call_if_offered("apply-template", fields, Text)):
                return None
            text = templated.value
        return await self._tokens({"content": text, "add_special": True})

    def asking_for_ids(self, request: Request, prompt_ids: list[int] | None) -> TokenFormat:
        assert prompt_ids is not None
        fields: dict[str, object] = {"return_tokens": True, "stop": stop_strings(request.sampling)}
        if limit := token_limit(request.sampling):
            fields["n_predict"] = limit
        if not (request.raw or request.verbatim):  # Marks that are special tokens would be left out of the text.
            fields["preserved_tokens"] = self._reasoning_marks
        request = self.with_ids(request, prompt_ids).with_fields(fields)
        return _Format(self._serving, request, _Stream(request, self._serving, self.tokenize))

"""Reading the token ids in one response, beside its reply."""

import codecs
from collections.abc import Callable

from owed_runner.models.client.openai import OpenAIFormat
from owed_runner.models.client.openai.completion import Completion, token_ids_in
from owed_runner.models.client.openai.stream import CompletionStream
from owed_runner.models.reply import Reply
from owed_runner.models.request import AnyRequest, Request
from owed_runner.models.serving import Serving


class TokenStream(CompletionStream):
    """A stream whose tokens can be read while it still runs. It is also given a response that came whole."""

    def __init__(self, request: Request, serving: Serving) -> None:
        super().__init__(request, serving)
        self.prompt_ids: list[int] | None = None
        self.ids: list[int] = []
        """The reply's first tokens, with none missing among them."""
        self.has_gap = False
        """Whether later tokens came after one whose id is not known."""
        self.on_first_ids: Callable[[], None] = lambda: None
        self.is_kept = False
        """Whether the reply is continued from these tokens if the stream breaks, so that they don't count as waste."""

    @property
    def finish_reason(self) -> str | None:
        return self._choice.finish_reason

    @property
    def served_model(self) -> str | None:
        return name if isinstance(name := self._whole.model, str) else None

    @property
    def reasoning(self) -> str:
        """The reasoning that the server has sent in a separate field."""
        return self._reasoning.getvalue()

    @property
    def content(self) -> str:
        return self._text.getvalue()

    def catch_up(self) -> None:
        """Parse every event that has arrived."""
        if self._is_stream:
            self._parse_events()

    async def settle(self) -> None:
        """Wait for any ids that must be asked for separately."""

    def add_whole(self, body: bytes) -> None:
        self._add(self._parse(body.removeprefix(codecs.BOM_UTF8)))

    def tokens(self) -> tuple[int, int]:
        prompt, generated = super().tokens()
        return len(self.prompt_ids or ()) or prompt, 0 if self.is_kept else generated

    def _add(self, event: Completion) -> None:
        choice, outputs = event.choices[0] if event.choices else None, self._events_with_output
        sent = None
        if choice:
            sent, choice.token_ids = choice.token_ids, None
        super()._add(event)
        if prompt := event.prompt_token_ids or (choice and choice.prompt_token_ids):
            self.prompt_ids = list(token_ids_in(prompt)) or None
        if isinstance(sent, list):
            self._extend(sent)
        elif choice and self._events_with_output > outputs and not choice.finish_reason:
            self.has_gap = True
        if isinstance(event.sglext, dict) and isinstance(all_ids := event.sglext.get("output_ids"), list) and all_ids:
            self.prompt_ids, self.has_gap = list(token_ids_in(event.sglext.get("input_ids"))) or None, False
            self._extend(list(token_ids_in(all_ids[0])))

    def _extend(self, ids: list[int]) -> None:
        for each in ids:
            self.has_gap |= type(each) is not int
        self.has_gap |= self._failure is not None  # An event that couldn't be read may have held tokens.
        if ids and not self.has_gap:
            is_first = not self.ids
            self.ids += ids
            if is_first:
                self.on_first_ids()


class TokenFormat(OpenAIFormat):
    """OpenAI's format for one request, whose response leaves its token ids in `reader`."""

    def __init__(self, serving: Serving, request: Request, reader: TokenStream | None = None) -> None:
        super().__init__(serving)
        self.request = request
        self.reader = reader or TokenStream(request, serving)

    def stream(self, request: AnyRequest) -> CompletionStream | None:
        return self.reader if self._streams(request) else None

    def decode(self, request: AnyRequest, body: bytes) -> Reply:
        reply = super().decode(request, body)
        self.reader.add_whole(body)
        return reply

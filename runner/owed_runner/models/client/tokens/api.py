"""How each engine turns a prompt into token ids and ids into text, and how it is asked to generate with ids."""

import asyncio
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec.structs import replace

from owed_loaders.rows import Json
from owed_runner.models.client.openai import CONTINUE_LAST_MESSAGE
from owed_runner.models.client.routes import Routes, Text, Tokens
from owed_runner.models.client.tokens.format import TokenFormat
from owed_runner.models.request import Request, as_text
from owed_runner.models.serving import Serving

_TEMPLATE_KEYS = (
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
    "reasoning_effort",
    "tools",
)
"""The fields of a chat request that shape its prompt."""


class TokenApi:
    """An engine's routes and fields for token ids, by default vLLM's. A method gives None if its route is missing."""

    cuts_prompts = True
    """Whether it takes `truncate_prompt_tokens`."""
    needs_prompt_ids = False
    """Whether it returns ids only if the prompt is sent as ids. owed must then split the reasoning off every reply."""
    shows_unfinished = False
    """Whether a reply that is cut inside a character ends in U+FFFD. Otherwise the last tokens add no text."""
    max_unreported_tokens = 0
    """How many token ids of an unfinished last character it may omit. If any, it can't continue inside a character."""
    spare_tokens = 0
    """How much of the context the prompt and `max_tokens` together must leave unused."""
    min_free_context = 1
    """How much of the context the prompt alone must leave unused."""
    runs_past_context = False
    """Whether it checks only the prompt against the context, so that a reply may go on beyond it."""
    verbatim_fields: Mapping[str, Json] = MappingProxyType({})
    """The fields that make it tokenise as lm-eval does, and split off no reasoning."""
    carried: dict[str, Any] | None = None
    """`Reply.carried` for a reply whose reasoning its parser has split off."""

    def __init__(self, routes: Routes, serving: Serving) -> None:
        self._routes, self._serving, self._model = routes, serving, {"model": serving.model}

    async def may_ask_for_ids(self) -> bool:
        """Whether it is safe to ask this server for token ids."""
        return True

    async def context_length(self) -> int | None:
        tokenized = await self._routes.call_if_offered("tokenize", {**self._model, "prompt": "0"}, Tokens)
        return (tokenized and tokenized.max_model_len) or None

    async def default_max_tokens(self) -> int | None:
        """The server's limit for a request with no `max_tokens`. None if such a reply may fill the context."""
        return None

    async def generation_defaults(self) -> Mapping[str, Any]:
        """The model's own settings, as far as they can be known."""
        if (launch := self._serving.launch) is None:
            return {}
        from owed_runner.models.reasoning import chat_template  # It imports Jinja.

        return await asyncio.to_thread(chat_template.generation_defaults, launch)

    async def tokenize(self, text: str) -> list[int] | None:
        """The tokens of a text, with no special ones around them."""
        return await self._tokens({"prompt": text, "add_special_tokens": False})

    async def prompt_ids(self, request: Request) -> list[int] | None:
        """The tokens that the model reads for this request."""
        fields = {"prompt": as_text(request.conversation)} if request.raw else self._chat_fields(request)
        verbatim = self.verbatim_fields if request.verbatim else {}
        return await self._tokens({**fields, **verbatim, **_picked(request, ["add_special_tokens"])})

    async def detokenize(self, ids: Sequence[int]) -> str | None:
        """The text of these tokens, with the special ones spelt out."""
        fields = {**self._model, "tokens": ids, "skip_special_tokens": False}
        text = await self._routes.call_if_offered("detokenize", fields, Text)
        return text.value if text else None

    def with_ids(self, request: Request, ids: list[int]) -> Request:
        """The request with these tokens as its whole prompt."""
        sampling = {key: value for key, value in request.sampling.items() if key not in _TEMPLATE_KEYS}
        if "max_completion_tokens" in sampling:  # Only the chat route knows this name.
            sampling["max_tokens"] = sampling.pop("max_completion_tokens")
        return replace(request, messages=(), sampling={**sampling, "prompt": ids}, raw=True, prefill=False)

    def asking_for_ids(self, request: Request, prompt_ids: list[int] | None) -> TokenFormat:
        """How to send the request so that its reply has ids. With `prompt_ids`, the server splits off no reasoning."""
        request = request if prompt_ids is None else self.with_ids(request, prompt_ids)
        return TokenFormat(self._serving, request.with_fields({"return_token_ids": True}))

    async def _tokens(self, fields: Mapping[str, object]) -> list[int] | None:
        tokenized = await self._routes.call_if_offered("tokenize", {**self._model, **fields}, Tokens)
        return tokenized.tokens if tokenized else None

    def _chat_fields(self, request: Request) -> dict[str, Any]:
        prefill = CONTINUE_LAST_MESSAGE if request.prefill else {}
        return {"messages": request.conversation, **_picked(request, _TEMPLATE_KEYS), **prefill}


class VllmTokenApi(TokenApi):
    """Its /tokenize knows no `reasoning_effort`, which its chat route hands to the template."""

    def _chat_fields(self, request: Request) -> dict[str, Any]:
        fields = super()._chat_fields(request)
        if effort := fields.pop("reasoning_effort", None):
            variables = {"enable_thinking": effort != "none", **(fields.get("chat_template_kwargs") or {})}
            fields["chat_template_kwargs"] = variables | {"reasoning_effort": effort}
        return fields


class _OwnServer(msgspec.Struct):
    context_length: int


class _OwnLimits(msgspec.Struct):
    default_max_tokens: int


class TransformersTokenApi(TokenApi):
    """The server that owed starts speaks vLLM's dialect. The plain `transformers serve` refuses those fields."""

    shows_unfinished = True
    runs_past_context = True
    verbatim_fields = MappingProxyType({"verbatim": True})

    async def may_ask_for_ids(self) -> bool:
        """Check two routes, since owed's server may have only some of them on an unsupported transformers version."""
        is_own = await self._routes.call_if_offered("owed/model", None, _OwnServer) is not None
        return is_own and await self.default_max_tokens() is not None

    async def default_max_tokens(self) -> int | None:
        server = await self._routes.call_if_offered("tokenize", {**self._model, "prompt": "0"}, _OwnLimits)
        return server.default_max_tokens if server else None


class SglangTokenApi(TokenApi):
    """Written from SGLang's source. It has run only against a stand-in.

    A chat request stays on the chat route, since no other route applies the model's default sampling. That route gives
    the ids only when the reply ends.
    """

    cuts_prompts = False
    shows_unfinished = True
    spare_tokens = 1
    min_free_context = 8

    def __init__(self, routes: Routes, serving: Serving) -> None:
        super().__init__(routes, serving)
        self.carried = {"reasoning_content": True}

    async def context_length(self) -> int | None:
        return await self._routes.listed_context_length() or None

    def with_ids(self, request: Request, ids: list[int]) -> Request:
        return super().with_ids(request, ids) if request.raw else request.with_fields({"input_ids": ids})

    def asking_for_ids(self, request: Request, prompt_ids: list[int] | None) -> TokenFormat:
        if request.raw:
            return super().asking_for_ids(request, prompt_ids)
        if prompt_ids is not None:
            request = self.with_ids(request, prompt_ids).with_fields({"separate_reasoning": False})
        fields = {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True}
        return TokenFormat(self._serving, request.with_fields(fields))

    def _chat_fields(self, request: Request) -> dict[str, Any]:
        """With `add_generation_prompt`, its /tokenize would not render the messages as its chat route does."""
        return {key: value for key, value in super()._chat_fields(request).items() if key != "add_generation_prompt"}


def _picked(request: Request, keys: Sequence[str]) -> dict[str, object]:
    return {key: request.sampling[key] for key in keys if key in request.sampling}

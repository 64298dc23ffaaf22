"""The routes by which each engine turns a generation's prompt into token ids, and ids into text."""

from collections.abc import Mapping, Sequence

import msgspec

from owed_runner.models.client.routes import CONTINUE_LAST_MESSAGE, Routes, Text, Tokens
from owed_runner.models.request import Request, as_text

TEMPLATE_KEYS = ("chat_template_kwargs", "add_generation_prompt", "continue_final_message", "reasoning_effort", "tools")
"""The fields of a chat request that shape its prompt."""


class TokenApi:
    """vLLM's routes, which owed's transformers server has too. A method gives None if the server lacks its route."""

    cuts_prompts = True
    """Whether it takes `truncate_prompt_tokens`."""

    def __init__(self, routes: Routes, model: str) -> None:
        self._routes, self._model = routes, {"model": model}

    async def context_length(self) -> int | None:
        tokenized = await self._routes.call_if_offered("tokenize", {**self._model, "prompt": "0"}, Tokens)
        return (tokenized and tokenized.max_model_len) or None

    async def prompt_ids(self, request: Request) -> list[int] | None:
        """The tokens that the model reads for this request."""
        fields = {"prompt": as_text(request.conversation)} if request.raw else self._chat_fields(request)
        fields = {**self._model, **fields, **_picked(request, ["add_special_tokens"])}
        tokenized = await self._routes.call_if_offered("tokenize", fields, Tokens)
        return tokenized.tokens if tokenized else None

    async def detokenize(self, ids: Sequence[int]) -> str | None:
        """The text of these tokens, with the special ones spelt out."""
        fields = {**self._model, "tokens": ids, "skip_special_tokens": False}
        text = await self._routes.call_if_offered("detokenize", fields, Text)
        return text.value if text else None

    def _chat_fields(self, request: Request) -> Mapping[str, object]:
        prefill = CONTINUE_LAST_MESSAGE if request.prefill else {}
        return {"messages": request.conversation, **_picked(request, TEMPLATE_KEYS), **prefill}


class SglangApi(TokenApi):
    """Written from SGLang's source. It has run only against a stand-in."""

    cuts_prompts = False

    async def context_length(self) -> int | None:
        return max((each.max_model_len or 0 for each in await self._routes.models()), default=0) or None


class _SlotSettings(msgspec.Struct):
    n_ctx: int


class _Properties(msgspec.Struct):
    default_generation_settings: _SlotSettings


class LlamaCppApi(TokenApi):
    """It applies the chat template and tokenises in two steps."""

    cuts_prompts = False

    async def context_length(self) -> int | None:
        properties = await self._routes.call_if_offered("props", None, _Properties)
        return properties.default_generation_settings.n_ctx if properties else None

    async def prompt_ids(self, request: Request) -> list[int] | None:
        if request.raw:
            text = as_text(request.conversation)
        else:
            fields = {**self._model, **self._chat_fields(request)}
            if not (templated := await self._routes.call_if_offered("apply-template", fields, Text)):
                return None
            text = templated.value
        fields = {**self._model, "content": text, "add_special": True}
        tokenized = await self._routes.call_if_offered("tokenize", fields, Tokens)
        return tokenized.tokens if tokenized else None


APIS: dict[str, type[TokenApi]] = {
    "vllm": TokenApi,
    "transformers": TokenApi,
    "sglang": SglangApi,
    "llama.cpp": LlamaCppApi,
}


def _picked(request: Request, keys: Sequence[str]) -> dict[str, object]:
    return {key: request.sampling[key] for key in keys if key in request.sampling}

"""The routes that generate and tokenise, in vLLM's dialect of OpenAI's protocol.

They take the place of transformers' own. A request with anything else, such as tools or an image, is passed on to
those, and its reply has no token ids.
"""

import contextlib
import inspect
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from transformers.cli.serving.utils import EventStream

from .generation import Generation, Piece
from .prompts import Prompts, context_length

_SETTINGS = {
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "repetition_penalty",
    "min_tokens": "min_new_tokens",
}
"""vLLM's fields that transformers takes only inside `generation_config`, with their names there."""
_SERVED_SETTINGS = frozenset({"do_sample", *_SETTINGS.values()})
_PROMPT_FIELDS = frozenset(
    {"add_special_tokens", "truncate_prompt_tokens", "truncation_side", "add_generation_prompt"}
    | {"continue_final_message", "drop_system_if_rejected", "verbatim"}
)
_ID_FIELDS = frozenset({"return_token_ids", "skip_special_tokens"})
_SERVED_FIELDS = frozenset(
    {"model", "prompt", "messages", "chat_template_kwargs", "stream", "stream_options", *_ID_FIELDS}
    | {"max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "logit_bias", "generation_config"}
    | {"stop", "include_stop_str_in_output", *_SETTINGS, *_PROMPT_FIELDS}
)
_NO_OP_VALUES = {"n": 1, "presence_penalty": 0, "logprobs": False, "echo": False, "tools": []}


class Completions:
    """`engine` is transformers' handle on the model's process, and the handlers are its own for the two routes."""

    def __init__(self, engine: Any, chat_handler: Any, text_handler: Any) -> None:
        self._engine, self._chat_handler, self._text_handler = engine, chat_handler, text_handler
        self._prompts = Prompts(engine, chat_handler)
        self._tokenizer = getattr(engine.processor, "tokenizer", engine.processor)
        self._in_thread = chat_handler.run_in_thread
        # Try transformers' private names now, so that a mismatch leaves these routes out, and doesn't fail requests.
        if list(inspect.signature(engine._send_request).parameters) != ["method", "args", "streamer"]:
            raise TypeError("Its requests to the model's process have another form.")
        Generation(engine, [0], defaults := self._settings({}), {"messages": []})
        self._default_max_tokens = defaults["max_new_tokens"]
        chat_handler._check_prompt_length(engine, {"input_ids": [0]})
        self._searches = engine.generation_config.get_generation_mode() not in ("greedy_search", "sample")

    def add_to(self, app: Any) -> None:
        routes = {"/v1/chat/completions": self.chat, "/v1/completions": self.text}
        app.router.routes[:] = [route for route in app.router.routes if getattr(route, "path", None) not in routes]
        for path, route in {**routes, "/tokenize": self.tokenize, "/detokenize": self.detokenize}.items():
            app.add_api_route(path, route, methods=["POST"], response_model=None)

    async def tokenize(self, body: dict[str, Any]) -> Any:
        tokens = await self._in_thread(self._prompts.whole, _without_nulls(body))
        limits = {"max_model_len": context_length(self._engine), "default_max_tokens": self._default_max_tokens}
        return JSONResponse({"count": len(tokens), "tokens": tokens, **limits})

    async def detokenize(self, body: dict[str, Any]) -> Any:
        tokens, skips = self._prompts.checked(body.get("tokens")), bool(body.get("skip_special_tokens"))
        return JSONResponse({"prompt": self._tokenizer.decode(tokens, skip_special_tokens=skips)})

    async def chat(self, request: Request, body: dict[str, Any]) -> Any:
        if not isinstance(body.get("messages"), list):
            raise ValueError("messages must be a list.")
        return await self._complete(_without_nulls(body), request.state.request_id, self._chat_handler)

    async def text(self, request: Request, body: dict[str, Any]) -> Any:
        if "messages" in body:
            raise ValueError("This route takes a prompt, and not messages.")
        return await self._complete(_without_nulls(body), request.state.request_id, self._text_handler)

    async def _complete(self, body: dict[str, Any], request_id: str, handler: Any) -> Any:
        if not self._serves(body):
            return await handler.handle_request(await self._in_thread(self._for_own_handler, body), request_id)
        handler.model_manager.get_engine(body.get("model"))  # It refuses another model's name.
        if not (prompt := await self._in_thread(self._prompts.truncated, body)):
            raise ValueError("The prompt has no tokens.")
        # transformers lets a reply run past the context, so one that is continued from its ids may too.
        if not isinstance(body.get("prompt"), list):
            handler._check_prompt_length(self._engine, {"input_ids": prompt})
        settings = self._settings(body)
        handler._log_request(request_id, self._engine, {"input_ids": prompt}, settings, body.get("stream"), body)
        generation = Generation(self._engine, prompt, settings, body)
        response = _Response(generation, body, request_id, self._engine.model_id)
        if not body.get("stream"):
            return JSONResponse(response.whole(await generation.whole()))
        pieces = generation.pieces()
        # The first token comes before the headers, so that settings which can't be used give a status of their own.
        return EventStream(response.events(await anext(pieces), pieces), media_type="text/event-stream")

    def _serves(self, body: Mapping[str, Any]) -> bool:
        contents = [message.get("content") for message in body.get("messages", ())]
        parts = [part for content in contents if isinstance(content, list) for part in content]
        return (
            not self._searches
            and all(name in _SERVED_FIELDS or _NO_OP_VALUES.get(name) == value for name, value in body.items())
            and _SERVED_SETTINGS.issuperset(json.loads(body.get("generation_config", "{}")))
            and all(part.get("type") == "text" for part in parts)
        )

    def _settings(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of `model.generate`, from transformers' own handler. Stop strings are looked for here."""
        fields = {name: value for name, value in _with_generation_config(body).items() if name != "stop"}
        return dict(self._chat_handler._build_generation_kwargs(fields, self._engine.generation_config))

    def _for_own_handler(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """The request in transformers' dialect. It is refused if that would give the model another prompt."""
        plain = {name: value for name, value in body.items() if name not in _PROMPT_FIELDS}
        if plain != body and self._prompts.truncated(body) != self._prompts.whole(plain):
            raise ValueError(
                "transformers can't cut a prompt, continue a message or choose the special tokens for a request "
                "with tools, images or a generation_config."
            )
        return {name: value for name, value in _with_generation_config(plain).items() if name not in _ID_FIELDS}


def _without_nulls(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if value is not None}


def _with_generation_config(body: Mapping[str, Any]) -> dict[str, Any]:
    """The request with vLLM's sampling moved to where transformers takes it. As on vLLM, a temperature samples."""
    settings = {name: body[key] for key, name in _SETTINGS.items() if key in body}
    if settings.get("top_k") == -1:
        settings["top_k"] = 0
    if "repetition_penalty" in settings:
        settings["repetition_penalty"] = float(settings["repetition_penalty"])
    if body.get("temperature"):
        settings["do_sample"] = True
    settings |= json.loads(body.get("generation_config", "{}"))
    fields = {name: value for name, value in body.items() if name not in _SETTINGS}
    if "logit_bias" in fields:
        fields["logit_bias"] = {token: float(bias) for token, bias in fields["logit_bias"].items()}
    return fields | ({"generation_config": json.dumps(settings)} if settings else {})


class _Response:
    """Writes one reply in the shapes of its route."""

    def __init__(self, generation: Generation, body: Mapping[str, Any], request_id: str, model: str) -> None:
        self._generation, self._body = generation, body
        self._is_chat, self._has_ids = "messages" in body, bool(body.get("return_token_ids"))
        self._header = {"id": request_id, "created": int(time.time()), "model": model}
        self._tool_calls = 0

    def whole(self, piece: Piece) -> dict[str, Any]:
        return self._completion(piece, "chat.completion", "message", is_first=True) | {"usage": self._usage()}

    async def events(self, first: Piece, rest: AsyncGenerator[Piece, None]) -> AsyncIterator[str]:
        async with contextlib.aclosing(rest):
            yield _event(self._completion(first, "chat.completion.chunk", "delta", is_first=True))
            try:
                async for piece in rest:
                    yield _event(self._completion(piece, "chat.completion.chunk", "delta"))
            except Exception as error:
                yield _event({"error": str(error)})
                return
        if self._body.get("stream_options", {}).get("include_usage"):
            kind = "chat.completion.chunk" if self._is_chat else "text_completion"
            yield _event({**self._header, "object": kind, "choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    def _completion(self, piece: Piece, chat_kind: str, chat_field: str, is_first: bool = False) -> dict[str, Any]:
        """As on vLLM, the prompt's ids are in the choice on the text route, and at the top level on the chat route."""
        choice: dict[str, Any] = {"index": 0, "finish_reason": piece.finish_reason}
        if piece.finish_reason:
            choice["stop_reason"] = self._generation.stop_found
        if self._has_ids:
            choice["token_ids"] = piece.tokens
        prompt = {"prompt_token_ids": self._generation.prompt} if self._has_ids and is_first else {}
        if not self._is_chat:
            return {**self._header, "object": "text_completion", "choices": [{**choice, "text": piece.text, **prompt}]}
        message: dict[str, Any] = {"role": "assistant"} if is_first else {}
        message["content"] = piece.text
        if piece.reasoning:
            message["reasoning_content"] = piece.reasoning
        if piece.tool_calls:
            message["tool_calls"] = [self._tool_call(call) for call in piece.tool_calls]
        return {**self._header, "object": chat_kind, "choices": [{**choice, chat_field: message}], **prompt}

    def _tool_call(self, call: Any) -> dict[str, Any]:
        """A model may write a call though the request has no tools."""
        index, self._tool_calls = self._tool_calls, self._tool_calls + 1
        function = {"name": call.name, "arguments": call.arguments}
        return {
            "index": index,
            "id": f"{self._header['id']}_tool_call_{index}",
            "type": "function",
            "function": function,
        }

    def _usage(self) -> dict[str, int]:
        prompt, reply = len(self._generation.prompt), len(self._generation.tokens)
        return {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}


def _event(data: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"

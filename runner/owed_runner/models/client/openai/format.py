"""The requests of OpenAI's protocol, and which reader gets each response."""

import codecs
from collections.abc import Mapping

import msgspec

from owed_runner.models.client.openai import completion, errors, likelihoods
from owed_runner.models.client.openai.stream import CompletionStream
from owed_runner.models.failures import CallError
from owed_runner.models.reply import Reply
from owed_runner.models.request import AnyRequest, LikelihoodRequest, Request, as_text
from owed_runner.models.serving import Serving

CONTINUE_LAST_MESSAGE = {"continue_final_message": True, "add_generation_prompt": False}
"""The fields that make an engine continue the assistant's last message, and not start a new one."""
_STREAM = {"stream": True, "stream_options": {"include_usage": True}}


class OpenAIFormat:
    """The `WireFormat` of every engine that owed launches, and of every `base_url`."""

    is_at_root = False

    def __init__(self, serving: Serving) -> None:
        self._serving = serving

    def headers(self) -> Mapping[str, str]:
        key = self._serving.api_key
        return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})

    def route(self, request: AnyRequest) -> str:
        return "completions" if request.raw else "chat/completions"

    def encode(self, request: AnyRequest) -> bytes:
        fields: Mapping[str, object]
        if not isinstance(request, Request):
            fields = likelihoods.echo_fields(request)
        elif request.raw:
            fields = {"prompt": as_text(request.conversation), **request.sampling}
        else:
            messages = msgspec.Raw(request.messages) if isinstance(request.messages, bytes) else request.messages
            fields = {"messages": messages, **request.sampling, **(CONTINUE_LAST_MESSAGE if request.prefill else {})}
        return msgspec.json.encode(
            {"model": self._serving.model, **fields, **(_STREAM if self._streams(request) else {})}
        )

    def stream(self, request: AnyRequest) -> CompletionStream | None:
        return (
            CompletionStream(request, self._serving)
            if isinstance(request, Request) and self._streams(request)
            else None
        )

    def decode(self, request: AnyRequest, body: bytes) -> Reply:
        body = body.removeprefix(codecs.BOM_UTF8)
        try:
            if isinstance(request, LikelihoodRequest):
                return likelihoods.read_echoes(body, request)
            return completion.reply_in(
                completion.parse(body), self._serving, isinstance(request, Request) and request.verbatim
            )
        except (ValueError, RecursionError) as error:
            raise errors.unreadable(body, error, self._serving) from None

    def classify(self, status: int, body: bytes, headers: Mapping[str, str]) -> CallError:
        error = errors.classify(status, body.decode("utf-8-sig", "replace"), headers, self._serving)
        error.tokens = completion.tokens_in(body)
        return error

    def _streams(self, request: AnyRequest) -> bool:
        return self._serving.stream and isinstance(request, Request)

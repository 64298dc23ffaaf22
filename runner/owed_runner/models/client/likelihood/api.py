"""What an engine must offer to score tokens, and the routes for tokenising that vLLM and SGLang have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec

from owed_runner.models.client.http import HttpClient, Response
from owed_runner.models.client.likelihood.spans import Span
from owed_runner.models.client.wire_format import WireFormat
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.request import Message
from owed_runner.models.serving import Serving

T = TypeVar("T")


class Score(msgspec.Struct, frozen=True):
    """The result of one span."""

    logprob: float
    greedy: bool
    computed: int = 0
    """The tokens that the engine computed for it, and didn't find in its cache."""

    @staticmethod
    def total(parts: Iterable["Score"]) -> "Score":
        every = list(parts)
        logprob = math.fsum(each.logprob for each in every)
        return Score(logprob, all(each.greedy for each in every), sum(each.computed for each in every))


class ListedModel(msgspec.Struct):
    id: str = ""
    owned_by: str | None = None
    max_model_len: int | None = None


class _ModelList(msgspec.Struct):
    data: list[ListedModel]


class Routes:
    """Calls the JSON routes of one server, by their paths from its root."""

    def __init__(self, http: HttpClient, wire_format: WireFormat) -> None:
        self._http, self._format = http, wire_format

    async def call(self, route: str, fields: Mapping[str, object] | None, reply: type[T]) -> T:
        """POST the fields, or GET if there are none. Raises CallError unless the response has the type `reply`."""
        response = await self._request(route, fields)
        if response.status != 200:
            raise self._format.classify(response.status, response.body, response.headers)
        try:
            return msgspec.json.decode(response.body, type=reply)
        except msgspec.DecodeError as error:
            raise CallError(Fault.TRANSIENT, f"the reply of /{route} can't be read ({error})") from None

    async def call_if_offered(self, route: str, fields: Mapping[str, object] | None, reply: type[T]) -> T | None:
        """The same for a route that the server may not have, or may understand differently. Then it gives None."""
        response = await self._request(route, fields)
        if response.status in (429, 502, 503, 504):
            raise self._format.classify(response.status, response.body, response.headers)
        try:
            return msgspec.json.decode(response.body, type=reply) if response.status == 200 else None
        except (msgspec.DecodeError, UnicodeError):
            return None

    async def models(self) -> list[ListedModel]:
        listed = await self.call_if_offered("v1/models", None, _ModelList)
        return listed.data if listed else []

    async def close(self) -> None:
        await self._http.aclose()

    async def _request(self, route: str, fields: Mapping[str, object] | None) -> Response:
        return await self._http.request(route, None if fields is None else msgspec.json.encode(fields))


class Tokens(msgspec.Struct):
    tokens: list[int]
    max_model_len: int = 0


class _Text(msgspec.Struct):
    prompt: str = ""
    text: str = ""


class EngineApi(ABC):
    """One engine's routes for tokenising and scoring."""

    context_length: int
    """As the server states it. `connect` sets it."""
    reserved_tokens = 0
    """How much of that the model can't use to read a span."""

    def __init__(self, routes: Routes, serving: Serving) -> None:
        self._routes, self._serving = routes, serving
        self.served_model = serving.model
        """The name that the server last gave for its model."""

    @abstractmethod
    async def connect(self) -> bool:
        """Learn the server's limits, and say whether it has the routes that are needed."""

    @abstractmethod
    async def score(self, spans: Sequence[Span]) -> list[Score]:
        """Score spans that each have a token to score, and fit the window."""

    @abstractmethod
    async def start_token_text(self) -> str | None:
        """The tokenizer's start token, or else its end token. None if that can't be learned."""

    async def tokenize(self, texts: Sequence[str], special_tokens: bool = True) -> list[list[int]]:
        fields = {"model": self._serving.model, "add_special_tokens": special_tokens}
        return [(await self._routes.call("tokenize", fields | {"prompt": text}, Tokens)).tokens for text in texts]

    async def chat_text(self, messages: Sequence[Message]) -> str:
        """The messages in the model's chat template, up to where its reply would begin."""
        model = {"model": self._serving.model}
        tokens = (await self._routes.call("tokenize", {**model, "messages": messages}, Tokens)).tokens
        text = await self._routes.call("detokenize", {**model, "tokens": tokens, "skip_special_tokens": False}, _Text)
        return text.prompt or text.text

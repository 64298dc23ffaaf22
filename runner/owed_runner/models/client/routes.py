"""An engine's own JSON routes, which lie beside those of OpenAI's protocol, and finding out which engine it is."""

from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from owed_runner.models.client.http import HttpClient, Response
from owed_runner.models.client.openai import model_list
from owed_runner.models.client.wire_format import WireFormat
from owed_runner.models.engines import ENGINES
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.request import Message
from owed_runner.models.serving import Serving

T = TypeVar("T")

_NAMED_AS_OWNER = {name for name, engine in ENGINES.items() if engine.names_itself_as_owner}


class Tokens(msgspec.Struct):
    """The reply of /tokenize."""

    tokens: list[int]
    max_model_len: int = 0


class Text(msgspec.Struct):
    """The reply of /detokenize, in which each engine uses one of these fields."""

    prompt: str | None = None
    text: str | None = None
    content: str | None = None

    @property
    def value(self) -> str:
        return self.prompt or self.text or self.content or ""


class Routes:
    """Calls the JSON routes of one server, by their paths from its root."""

    def __init__(self, serving: Serving, base_url: str, wire_format: WireFormat) -> None:
        url = urlsplit(base_url)
        path = url.path.rstrip("/")
        self.has_root = path.endswith(model_list.PREFIX)
        """Whether the base URL shows where the server's root is. If not, no route may be called."""
        self._root = url._replace(path=path.removesuffix(model_list.PREFIX)).geturl()
        self._serving, self._format = serving, wire_format
        self._http: HttpClient | None = None

    @property
    def http(self) -> HttpClient:
        """The connections to the server's root. Most servers never need any."""
        self._http = self._http or HttpClient(self._root, {**self._format.headers(), **self._serving.headers})
        return self._http

    async def engine_name(self) -> str | None:
        """The engine that was launched or declared, or else the one that the server says it is."""
        if not self.has_root:
            return None
        if self._serving.engine_name:
            return self._serving.engine_name
        owners = [each.owned_by for each in await self._models() if each.id == self._serving.model]
        return next((owner for owner in owners if owner in _NAMED_AS_OWNER), None)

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
        """Like `call`, but gives None if the server lacks the route, rejects the fields or replies in another shape."""
        response = await self._request(route, fields)
        if response.status in (429, 502, 503, 504):
            raise self._format.classify(response.status, response.body, response.headers)
        try:
            return msgspec.json.decode(response.body, type=reply) if response.status == 200 else None
        except (msgspec.DecodeError, UnicodeError):
            return None

    async def listed_context_length(self) -> int:
        """The longest context length in the server's list of models, or 0 if the list gives none."""
        return max((each.max_model_len or 0 for each in await self._models()), default=0)

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()

    async def _models(self) -> list[model_list.ListedModel]:
        listed = await self.call_if_offered(model_list.ROUTE, None, model_list.ModelList)
        return listed.data if listed else []

    async def _request(self, route: str, fields: Mapping[str, object] | None) -> Response:
        return await self.http.request(route, None if fields is None else msgspec.json.encode(fields))


def check_continues(prompt: str | None, last: Message) -> None:
    """Raises CallError unless the prompt ends in the last message. A template may trim its white space."""
    if prompt is None or not prompt.rstrip().endswith(last.text.strip()):
        raise CallError(
            Fault.MODEL,
            "the prompt ends in a message of the assistant's, and this server is not known to continue one. Use "
            "vllm, sglang, llama.cpp or transformers, and name it in served_by if it is behind base_url. Or do "
            "without the chat template",
        )

"""Scoring tokens on `transformers serve`, through the routes that `engines/transformers_server/` adds to it."""

from collections.abc import Sequence

import msgspec

from owed_runner.models.client.likelihood.api import LikelihoodApi, Score
from owed_runner.models.client.likelihood.spans import Span
from owed_runner.models.client.openai import CONTINUE_LAST_MESSAGE
from owed_runner.models.request import LikelihoodRequest, Message


class _Model(msgspec.Struct):
    context_length: int
    start_token: str | None


class TransformersLikelihoodApi(LikelihoodApi):
    """The server finds shared prefixes by itself, also among different requests."""

    async def connect(self) -> bool:
        if not self._serving.launch:  # Only a server that owed launched has the routes for scoring.
            return False
        self._model = await self._routes.call("owed/model", None, _Model)
        self.context_length = self._model.context_length
        return True

    async def start_token_text(self) -> str | None:
        return self._model.start_token

    async def tokenize(self, texts: Sequence[str], special_tokens: bool = True) -> list[list[int]]:
        fields = {"texts": texts, "special_tokens": special_tokens}
        return await self._routes.call("owed/tokenize", fields, list[list[int]])

    async def chat_text(self, messages: Sequence[Message], request: LikelihoodRequest) -> str:
        fields = {"messages": messages, "drop_system_if_rejected": request.drop_system_if_rejected}
        fields |= CONTINUE_LAST_MESSAGE if request.prefill else {}
        return await self._routes.call("owed/chat_text", fields, str)

    async def score(self, spans: Sequence[Span]) -> list[Score]:
        return await self._routes.call("owed/score", {"spans": spans}, list[Score])

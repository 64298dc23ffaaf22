"""What an engine must offer to score tokens, and the routes for tokenising that vLLM and SGLang have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import msgspec

from owed_runner.models.client.likelihood.spans import Span
from owed_runner.models.client.openai import CONTINUE_LAST_MESSAGE
from owed_runner.models.client.routes import Routes, Text, Tokens
from owed_runner.models.request import LikelihoodRequest, Message
from owed_runner.models.serving import Serving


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


class LikelihoodApi(ABC):
    """One engine's routes for tokenising and scoring."""

    context_length: int
    """As the server states it. `connect` sets it."""
    reserved_tokens = 0
    """How many tokens of the context are not available to a span."""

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

    async def chat_text(self, messages: Sequence[Message], request: LikelihoodRequest) -> str:
        """The messages in the model's chat template, up to where the model's reply would begin or continue."""
        model = {"model": self._serving.model}
        fields = {**model, "messages": messages, **(CONTINUE_LAST_MESSAGE if request.prefill else {})}
        tokens = (await self._routes.call("tokenize", fields, Tokens)).tokens
        text = await self._routes.call("detokenize", {**model, "tokens": tokens, "skip_special_tokens": False}, Text)
        return text.value

"""Answering a request for log-likelihoods: from its texts to spans of tokens, and from their scores to a reply."""

import asyncio
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

import msgspec

from owed_runner.models.client.http import HttpClient
from owed_runner.models.client.likelihood import spans
from owed_runner.models.client.likelihood.api import EngineApi, Routes, Score
from owed_runner.models.client.likelihood.sglang import SglangApi
from owed_runner.models.client.likelihood.spans import Span
from owed_runner.models.client.likelihood.transformers import TransformersApi
from owed_runner.models.client.likelihood.vllm import VllmApi
from owed_runner.models.client.wire_format import WireFormat
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply import Likelihood, Reply, likelihood_reply
from owed_runner.models.request import LikelihoodRequest, RollingRequest, as_text, option_letter
from owed_runner.models.serving import Serving

_APIS: dict[str, type[EngineApi]] = {"vllm": VllmApi, "sglang": SglangApi, "transformers": TransformersApi}
_NAMED_AS_OWNER = ("vllm", "sglang")
"""These engines give their own name as their models' owner, which tells what is behind a URL."""


class _ListedModel(msgspec.Struct):
    id: str = ""
    owned_by: str | None = None


class _Models(msgspec.Struct):
    data: list[_ListedModel]


class TokenScorer:
    """Scores one server's likelihoods by token ids, if it is an engine that takes those."""

    def __init__(self, serving: Serving, base_url: str, wire_format: WireFormat) -> None:
        self._serving, self._url, self._format = serving, urlsplit(base_url), wire_format
        self._routes: Routes | None = None
        self._connecting = asyncio.Lock()
        self._is_connected = False
        self._texts: _Texts | None = None

    async def score(self, request: LikelihoodRequest | RollingRequest) -> Reply | None:
        """The reply, or None if this server has no such routes. Raises CallError."""
        async with self._connecting:
            if not self._is_connected:
                self._texts, self._is_connected = await self._connect(), True
        if self._texts is None:
            return None
        reply = await (
            self._texts.whole(request) if isinstance(request, RollingRequest) else self._texts.pairs(request)
        )
        return msgspec.structs.replace(reply, served_model=self._texts.api.served_model)

    async def close(self) -> None:
        if self._routes:
            await self._routes.close()

    async def _connect(self) -> "_Texts | None":
        serving, path = self._serving, self._url.path.rstrip("/")
        if not path.endswith("/v1"):
            return None
        root = self._url._replace(path=path.removesuffix("/v1")).geturl()
        self._routes = self._routes or Routes(
            HttpClient(root, {**self._format.headers(), **serving.headers}), self._format
        )
        name = serving.launch.engine if serving.launch else None
        if name not in _APIS:
            listed = await self._routes.call_if_offered("v1/models", None, _Models)
            owners = (each.owned_by for each in (listed.data if listed else ()) if each.id == serving.model)
            name = next((owner for owner in owners if owner in _NAMED_AS_OWNER), None)
        if name is None or not await (api := _APIS[name](self._routes, serving)).connect():
            return None
        (automatic,) = await api.tokenize([""])
        window = min(api.window, serving.context_length) if serving.context_length > 0 else api.window
        return _Texts(api, window, automatic[:1])


class _Texts:
    """Scores texts on an engine that is connected."""

    def __init__(self, api: EngineApi, window: int, automatic_start: list[int]) -> None:
        """`automatic_start` holds the token that the tokenizer puts before every text, if it does."""
        self.api, self._window, self._automatic_start = api, window, automatic_start
        self._start_token: int | None = None

    async def pairs(self, request: LikelihoodRequest) -> Reply:
        whole = await self._spans_of(request)
        if (longest := max(span.scored for span in whole)) > self._window:
            why = f"a continuation has {longest:,} tokens, and the context holds {self._window:,}"
            raise CallError(Fault.TOO_LONG, why)
        fitting = [spans.cut_to_fit(span, self._window) for span in whole]
        scores = await self._scores(fitting)
        likelihoods = [
            Likelihood(
                option_letter(index), score.logprob, len(text), span.scored, score.greedy, span.start - cut.start
            )
            for index, (text, span, cut, score) in enumerate(
                zip(request.continuations, whole, fitting, scores, strict=True)
            )
        ]
        return likelihood_reply(likelihoods, Score.total(scores).computed, 0)

    async def whole(self, request: RollingRequest) -> Reply:
        text = as_text(request.conversation)
        (tokens,) = await self._tokenize([text])
        windows = list(spans.rolling_windows(await self._start(), tokens, self._window))
        # One window a request, so that a long text doesn't keep the engine from the others.
        score = Score.total([each for window in windows for each in await self._scores([window])])
        sizes = {"windows": max(1, len(windows)), "words": len(re.split(r"\s+", text)), "bytes": len(text.encode())}
        likelihood = Likelihood(option_letter(0), score.logprob, len(text), len(tokens), score.greedy, **sizes)
        return likelihood_reply([likelihood], score.computed, 0)

    async def _spans_of(self, request: LikelihoodRequest) -> list[Span]:
        """White space at the end of a context goes with the continuation, as it would inside a word's token."""
        texts: list[tuple[str, str]] = []
        previous, context = None, ""
        for messages, continuation in request.pairs():
            if messages is not previous:
                previous, context = messages, await self.api.chat_text(messages) if request.chat else as_text(messages)
            texts.append((context.rstrip(), context + continuation))
        distinct = list(dict.fromkeys(text for pair in texts if pair[0] for text in pair))
        tokens = dict(zip(distinct, await self._tokenize(distinct), strict=True))
        return [
            spans.split_pair(tokens[context], tokens[both]) if context else await self._without_context(both)
            for context, both in texts
        ]

    async def _without_context(self, continuation: str) -> Span:
        (tokens,) = await self.api.tokenize([continuation], special_tokens=False)
        return spans.after_start_token(await self._start(), tokens)

    async def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """A text that spells out the start token, as a chat template does, gets no second one."""
        twice = self._automatic_start * 2
        return [each[1:] if twice and each[:2] == twice else each for each in await self.api.tokenize(texts)]

    async def _start(self) -> int:
        """The token after which a text with no context is scored."""
        if self._start_token is None:
            text = await self.api.start_token_text()
            tokens = (await self.api.tokenize([text], special_tokens=False))[0] if text else self._automatic_start
            if not tokens:
                raise CallError(
                    Fault.MODEL,
                    "a text with no context needs the model's start token, and the server doesn't name one. Start "
                    "vLLM with --enable-tokenizer-info-endpoint, or let owed launch the engine",
                )
            self._start_token = tokens[-1]
        return self._start_token

    async def _scores(self, wanted: Sequence[Span]) -> list[Score]:
        """An empty continuation is certain, and is not sent."""
        sent = [span for span in wanted if span.scored > 0]
        results = iter(await self.api.score(sent) if sent else ())
        return [next(results) if span.scored > 0 else Score(0.0, True) for span in wanted]

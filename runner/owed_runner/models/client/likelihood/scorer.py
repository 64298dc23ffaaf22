"""Answering a request for log-likelihoods: from its texts to spans of tokens, and from their scores to a reply."""

import asyncio
import re
from collections.abc import Sequence

import msgspec

from owed_runner.models.client.dialects import DIALECTS
from owed_runner.models.client.likelihood import spans
from owed_runner.models.client.likelihood.api import LikelihoodApi, Score
from owed_runner.models.client.likelihood.spans import Span
from owed_runner.models.client.routes import Routes, check_continues
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply import Likelihood, Reply, likelihood_reply
from owed_runner.models.request import LikelihoodRequest, Message, RollingRequest, as_text, option_letter
from owed_runner.models.serving import Serving


class TokenScorer:
    """Scores one server's likelihoods by token ids, if it is an engine that takes those."""

    def __init__(self, serving: Serving, routes: Routes) -> None:
        self._serving, self._routes = serving, routes
        self._connecting = asyncio.Lock()
        self._is_connected = False
        self._texts: _TextScorer | None = None

    async def score(self, request: LikelihoodRequest | RollingRequest) -> Reply | None:
        """The reply, or None if this server has no such routes. Raises CallError."""
        async with self._connecting:
            if not self._is_connected:
                self._texts, self._is_connected = await self._connect(), True
        if self._texts is None:
            return None
        if isinstance(request, RollingRequest):
            return await self._texts.score_rolling(request)
        return await self._texts.score_pairs(request)

    async def _connect(self) -> "_TextScorer | None":
        name = await self._routes.engine_name()
        if name not in DIALECTS or (api_type := DIALECTS[name].likelihoods) is None:
            return None
        api = api_type(self._routes, self._serving)
        if not await api.connect():
            return None
        (bare,), (marked,) = await api.tokenize(["a"], special_tokens=False), await api.tokenize(["a"])
        before = next((at for at in range(len(marked)) if marked[at : at + len(bare)] == bare), 0)
        return _TextScorer(api, self._serving, marked[:before], marked[before + len(bare) :])


class _TextScorer:
    """Scores texts on an engine that is connected."""

    def __init__(self, api: LikelihoodApi, serving: Serving, opening: list[int], closing: list[int]) -> None:
        """`opening` and `closing` are the tokens that the tokenizer puts around every text, if any."""
        self.api, self._opening, self._closing = api, opening, closing
        self._reserved = api.reserved_tokens if serving.launch else 0
        """The tokens of the sweep's `context_length` that spans can't use. Behind a URL it only caps the window."""
        self._window = api.context_length - api.reserved_tokens
        if serving.base_url and serving.context_length > 0:
            self._window = min(self._window, serving.context_length)
        self._start_token: int | None = None

    async def score_pairs(self, request: LikelihoodRequest) -> Reply:
        uncut = await self._spans_of(request)
        if (longest := max(span.scored for span in uncut)) > self._window:
            why = f"a continuation has {longest:,} tokens, and the context holds {self._window:,}"
            raise CallError(Fault.TOO_LONG, why)
        fitting = [spans.cut_to_fit(span, self._window) for span in uncut]
        scores = await self._scores(fitting)
        likelihoods = [
            Likelihood(
                option_letter(index), score.logprob, len(text), span.scored, score.greedy, span.start - cut.start
            )
            for index, (text, span, cut, score) in enumerate(
                zip(request.continuations, uncut, fitting, scores, strict=True)
            )
        ]
        return self._reply(likelihoods, fitting, Score.total(scores))

    async def score_rolling(self, request: RollingRequest) -> Reply:
        text = as_text(request.conversation)
        (tokens,) = await self._tokenize([text], self._closing)
        windows = list(spans.rolling_windows(await self._start(), tokens, self._window))
        # One window a request, so that a long text doesn't keep the engine from the others.
        score = Score.total([each for window in windows for each in await self._scores([window])])
        sizes = {"windows": max(1, len(windows)), "words": len(re.split(r"\s+", text)), "bytes": len(text.encode())}
        likelihood = Likelihood(option_letter(0), score.logprob, len(text), len(tokens), score.greedy, **sizes)
        return self._reply([likelihood], windows, score)

    def _reply(self, likelihoods: Sequence[Likelihood], scored: Sequence[Span], total: Score) -> Reply:
        needed = max((len(span.tokens) - 1 for span in scored), default=0) + self._reserved
        reply = likelihood_reply(likelihoods, total.computed, 0)
        return msgspec.structs.replace(reply, served_model=self.api.served_model, context_needed=needed)

    async def _spans_of(self, request: LikelihoodRequest) -> list[Span]:
        """White space at the end of a context goes with the continuation, as it would inside a word's token."""
        texts: list[tuple[str, str]] = []
        previous, context = None, ""
        for messages, continuation in request.pairs():
            if messages is not previous:
                previous, context = messages, await self._context_text(messages, request)
            texts.append((context.rstrip(), context + continuation))
        distinct = list(dict.fromkeys(text for pair in texts if pair[0] for text in pair))
        tokens = dict(zip(distinct, await self._tokenize(distinct, closing=[]), strict=True))
        return [
            spans.split_pair(tokens[context], tokens[both]) if context else await self._without_context(both)
            for context, both in texts
        ]

    async def _context_text(self, messages: Sequence[Message], request: LikelihoodRequest) -> str:
        """A context with no messages is empty, also in a chat."""
        if not (request.chat and messages):
            return as_text(messages)
        text = await self.api.chat_text(messages, request)
        if request.prefill:
            check_continues(text, messages[-1])
        return text

    async def _without_context(self, continuation: str) -> Span:
        (tokens,) = await self.api.tokenize([continuation], special_tokens=False)
        return spans.after_start_token(await self._start(), tokens)

    async def _tokenize(self, texts: Sequence[str], closing: list[int]) -> list[list[int]]:
        """A text that spells out its start token, as a chat template does, gets no special tokens besides.

        A pair is given no `closing`, since the context's end token would take the place of the continuation's first.
        """
        opening, bare = self._opening, await self.api.tokenize(texts, special_tokens=False)
        return [each if opening and each[:1] == opening[:1] else opening + each + closing for each in bare]

    async def _start(self) -> int:
        """The token after which a text with no context is scored."""
        if self._start_token is None:
            text = await self.api.start_token_text()
            tokens = (await self.api.tokenize([text], special_tokens=False))[0] if text else self._opening[:1]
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

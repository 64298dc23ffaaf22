"""Scoring tokens on vLLM.

vLLM skips its prefix cache for a request that wants a prompt's log-probabilities. It keeps the cache if it is only
asked about chosen next tokens, so a continuation is walked token by token wherever that is the cheaper way.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec

from owed_runner.models.client.likelihood.api import LikelihoodApi, Score
from owed_runner.models.client.likelihood.spans import Span
from owed_runner.models.client.routes import Tokens
from owed_runner.models.engines.vllm import TOKENS_A_STEP
from owed_runner.models.failures import CallError, Fault

_MOST_TOKEN_IDS = 128
_ONE_GREEDY_TOKEN = {"max_tokens": 1, "temperature": 0, "repetition_penalty": 1.0, "return_tokens_as_token_ids": True}
"""The model's own settings may hold a penalty, which would change what counts as its likeliest token."""


class _PromptToken(msgspec.Struct):
    logprob: float
    rank: int | None = None


class _Logprobs(msgspec.Struct):
    tokens: list[str]
    top_logprobs: list[dict[str, float]]


class _Choice(msgspec.Struct):
    logprobs: _Logprobs
    prompt_logprobs: list[dict[int, _PromptToken] | None] | None = None


class _CachedTokens(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int = 0
    prompt_tokens_details: _CachedTokens | None = None


class _Completion(msgspec.Struct):
    choices: tuple[_Choice]
    model: str | None = None
    usage: _Usage = msgspec.field(default_factory=_Usage)

    def next_token(self, token: int) -> Score | None:
        logprobs, name = self.choices[0].logprobs, f"token_id:{token}"
        logprob = logprobs.top_logprobs[0].get(name) if logprobs.top_logprobs else None
        return None if logprob is None else Score(logprob, logprobs.tokens == [name])


class _SpecialTokens(msgspec.Struct):
    bos_token: str | None = None
    eos_token: str | None = None


class VllmLikelihoodApi(LikelihoodApi):
    """Needs `logprob_token_ids`, which older versions of vLLM ignore."""

    reserved_tokens = 1
    """It wants room for one token of output."""

    async def connect(self) -> bool:
        tokenized = await self._routes.call_if_offered(
            "tokenize", {"model": self._serving.model, "prompt": "0"}, Tokens
        )
        if not (tokenized and tokenized.max_model_len):
            return False
        self.context_length = tokenized.max_model_len
        trial = await self._routes.call_if_offered(
            "v1/completions", self._fields(tokenized.tokens, [0, 1]), _Completion
        )
        return bool(trial and trial.next_token(0) and trial.next_token(1))

    async def start_token_text(self) -> str | None:
        special = await self._routes.call_if_offered("tokenizer_info", None, _SpecialTokens)
        return (special.bos_token or special.eos_token) if special else None

    async def score(self, spans: Sequence[Span]) -> list[Score]:
        if not self._is_cheaper_by_token(spans):
            return [await self._score_whole(span) for span in spans]
        wanted: defaultdict[tuple[int, ...], set[int]] = defaultdict(set)
        steps = [[(tuple(tokens[:at]), tokens[at]) for at in range(start, len(tokens))] for tokens, start in spans]
        for prefix, token in (step for of_span in steps for step in of_span):
            wanted[prefix].add(token)
        scores: dict[tuple[tuple[int, ...], int], Score] = {}
        computed = 0
        for prefix, tokens in wanted.items():
            for first in range(0, len(tokens), _MOST_TOKEN_IDS):
                asked = sorted(tokens)[first : first + _MOST_TOKEN_IDS]
                completion = await self._complete(self._fields(prefix, asked))
                scores |= {(prefix, token): _required(completion.next_token(token)) for token in asked}
                computed += self._computed(completion.usage)
        head, *rest = (Score.total(scores[step] for step in of_span) for of_span in steps)
        return [msgspec.structs.replace(head, computed=computed), *rest]

    def _is_cheaper_by_token(self, spans: Sequence[Span]) -> bool:
        """A provider bills every token that is sent, whether its cache holds it or not."""
        further = [at for span in spans for at in range(span.start + 1, len(span.tokens))]
        contexts = sum(map(len, {tuple(span.tokens[: span.start]) for span in spans}))
        steps = sum(further) if self._serving.bills_prompt_tokens else len(further) * TOKENS_A_STEP
        return contexts + steps <= sum(len(span.tokens) - 1 for span in spans)

    async def _score_whole(self, span: Span) -> Score:
        *prompt, last = span.tokens
        fields = {**self._fields(prompt, [last]), "prompt_logprobs": 1}
        completion = await self._complete(fields)
        found = dict(enumerate(completion.choices[0].prompt_logprobs or ()))
        own = [(found.get(at) or {}).get(prompt[at]) for at in range(span.start, len(prompt))]
        parts = [*(Score(each.logprob, each.rank == 1) if each else None for each in own), completion.next_token(last)]
        return msgspec.structs.replace(Score.total(map(_required, parts)), computed=self._computed(completion.usage))

    async def _complete(self, fields: Mapping[str, object]) -> _Completion:
        completion = await self._routes.call("v1/completions", fields, _Completion)
        self.served_model = completion.model or self.served_model
        return completion

    def _fields(self, prompt: Sequence[int], next_tokens: Collection[int]) -> Mapping[str, object]:
        asked = {"logprobs": 1, "logprob_token_ids": next_tokens}
        return {"model": self._serving.model, "prompt": prompt, **asked, **_ONE_GREEDY_TOKEN}

    def _computed(self, usage: _Usage) -> int:
        details = None if self._serving.bills_prompt_tokens else usage.prompt_tokens_details
        return usage.prompt_tokens - ((details.cached_tokens or 0) if details else 0)


def _required(score: Score | None) -> Score:
    if score is None:
        raise CallError(Fault.TRANSIENT, "the reply lacks a log-probability that was asked for")
    return score

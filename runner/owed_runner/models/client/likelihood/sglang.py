"""Scoring tokens on SGLang, whose own route uses the prefix cache up to the first token that is asked about."""

import asyncio
from collections.abc import Sequence

import msgspec

from owed_runner.models.client.likelihood.api import LikelihoodApi, Score
from owed_runner.models.client.likelihood.spans import Span
from owed_runner.models.client.routes import Tokens
from owed_runner.models.failures import CallError, Fault

_Token = tuple[float | None, int, str | None]
"""Its log-probability, its id and its text."""


class _MetaInfo(msgspec.Struct):
    input_token_logprobs: list[_Token]
    input_top_logprobs: list[list[_Token] | None]
    prompt_tokens: int = 0
    cached_tokens: int = 0


class _Generated(msgspec.Struct):
    meta_info: _MetaInfo


class SglangLikelihoodApi(LikelihoodApi):
    """Written from SGLang's source. It has run only against a stand-in."""

    reserved_tokens = 8
    """It refuses a prompt that comes within seven tokens of its context, and a span's last token is sent too."""

    async def connect(self) -> bool:
        self.context_length = await self._routes.listed_context_length()
        if not self.context_length:
            return False
        fields = {"model": self._serving.model, "prompt": "0"}
        return await self._routes.call_if_offered("tokenize", fields, Tokens) is not None

    async def start_token_text(self) -> str | None:
        from owed_runner.models.reasoning import chat_template  # It imports Jinja.

        launch = self._serving.launch
        return await asyncio.to_thread(chat_template.start_token, launch) if launch else None

    async def score(self, spans: Sequence[Span]) -> list[Score]:
        return [await self._score(span) for span in spans]  # In turn, so that the later ones find the context cached.

    async def _score(self, span: Span) -> Score:
        """The first token from `logprob_start_len` on gets no log-probability, so that begins one token early."""
        fields = {
            "input_ids": span.tokens,
            "sampling_params": {"max_new_tokens": 1, "temperature": 0},
            "return_logprob": True,
            "logprob_start_len": span.start - 1,
            "top_logprobs_num": 1,
        }
        if ":" in self._serving.model and self._serving.launch:
            fields["lora_path"] = self._serving.model.rpartition(":")[2]
        found = (await self._routes.call("generate", fields, _Generated)).meta_info
        own, best = found.input_token_logprobs[-span.scored :], found.input_top_logprobs[-span.scored :]
        parts = [
            Score(logprob, top[0][1] == token)
            for (logprob, token, _), top in zip(own, best, strict=False)
            if logprob is not None and top
        ]
        if len(parts) != span.scored or [token for _, token, _ in own] != span.tokens[span.start :]:
            raise CallError(Fault.MODEL, "its log-probabilities are not those of the tokens that were sent")
        cached = 0 if self._serving.bills_prompt_tokens else found.cached_tokens
        return msgspec.structs.replace(Score.total(parts), computed=found.prompt_tokens - cached)

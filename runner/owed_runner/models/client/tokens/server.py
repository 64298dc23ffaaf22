"""What one server can do with token ids, and turning its ids into the text that it would have sent for them."""

import asyncio
import contextlib
import itertools
import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from owed_runner.models.client.dialects import DIALECTS
from owed_runner.models.client.routes import Routes
from owed_runner.models.client.tokens import special_tokens
from owed_runner.models.client.tokens.format import TokenStream
from owed_runner.models.client.tokens.vocabulary import Vocabulary
from owed_runner.models.engines import flags
from owed_runner.models.engines.token_rules import TokenSupport
from owed_runner.models.failures import CallError, CannotContinue
from owed_runner.models.reasoning.from_tokens import tokens_until_stop, with_written
from owed_runner.models.reasoning.open_blocks import known_to_open_block
from owed_runner.models.reasoning.tags import ends_with_opening_mark
from owed_runner.models.reply import Reply
from owed_runner.models.reply_tokens import Pieces, Splitting
from owed_runner.models.request import TOKEN_LIMITS, Request, before_stop, stop_strings
from owed_runner.models.serving import Serving

_PROMPT_END = 8
"""So many of a prompt's last tokens show whether it opens a block of reasoning."""
_LONGEST_TOKEN = 32
"""A server may end a reply that is cut inside a character with the rest of that token's text, and U+FFFD."""
_LOOK_UPS = 3
"""How many times to try looking up the text of a finished reply's tokens, before storing the reply without them."""


class TokenServer:
    """One server's support for token ids.

    The routes for tokenising are called only after a reply has come with ids, so a server without ids is left alone.
    """

    def __init__(self, serving: Serving, routes: Routes, support: TokenSupport) -> None:
        self._serving, self.support = serving, support
        self.api = DIALECTS[support.engine].tokens(routes, serving)
        self._vocabulary = Vocabulary(self.api)
        self._asking, self._connecting = asyncio.Lock(), asyncio.Lock()
        self._may_ask: bool | None = None
        self._is_usable: bool | None = None
        self._checks: dict[str, asyncio.Task[CallError | None]] = {}
        self._defaults: Mapping[str, Any] = {}
        self._is_special: dict[str, bool] = {}
        launch = serving.launch
        self._has_parser = bool(launch and flags.values_in(launch.command, "--reasoning-parser"))
        self._agreement = 0
        """The number of replies whose tokens matched the text that the server sent, minus the number that didn't."""
        self.context_length = 0
        """It is known once a check has passed, and so is `default_max_tokens`."""
        self.default_max_tokens: int | None = None

    @property
    def can_rebuild_replies(self) -> bool:
        """False for a server whose replies mostly can't be rebuilt from their tokens, as with an unknown parser."""
        return self._agreement >= 0

    def close(self) -> None:
        for check in self._checks.values():
            check.cancel()

    async def may_ask_for_ids(self) -> bool:
        if self._may_ask is None:
            async with self._asking:
                if self._may_ask is None:
                    self._may_ask = await self.api.may_ask_for_ids()
        return self._may_ask

    def check(self, request: Request, prompt_ids: list[int] | None) -> asyncio.Task[CallError | None]:
        """Check, once for each set of request settings, that token ids can be used. The task gives the error, or None.

        `prompt_ids` are the ids that the server reported for the prompt. /tokenize must give the same.
        """
        sampling = {key: value for key, value in request.sampling.items() if key not in (*TOKEN_LIMITS, "seed")}
        kind = json.dumps([request.raw, request.prefill, request.verbatim, prompt_ids is None, sampling], default=str)
        if kind not in self._checks:
            self._checks[kind] = asyncio.create_task(self._check(kind, request, prompt_ids))
        return self._checks[kind]

    async def with_tokens(
        self, reply: Reply, request: Request, reader: TokenStream, prompt_ids: list[int] | None
    ) -> Reply:
        """Attach its tokens to a reply that came in one response, if they reproduce the text that the server sent.

        `prompt_ids` is given if the prompt was sent as ids.
        """
        self._has_parser |= bool(reader.reasoning)
        for _ in range(_LOOK_UPS if reader.ids and not reader.has_gap else 0):
            with contextlib.suppress(CallError):
                problem = await asyncio.shield(self.check(request, reader.prompt_ids))
                if isinstance(problem, CannotContinue):
                    break
                if problem is None:
                    return await self._with_tokens(reply, request, reader, prompt_ids or reader.prompt_ids)
        return reply

    async def splitting(self, request: Request, prompt_ids: Sequence[int]) -> Splitting:
        if request.verbatim:
            return Splitting(verbatim=True)
        if (opened := known_to_open_block(self._serving, request)) is None:
            opened = ends_with_opening_mark((await self._vocabulary.pieces(prompt_ids[-_PROMPT_END:])).written())
        return Splitting(opened=opened, parsed=not request.raw and (self._has_parser or self.api.needs_prompt_ids))

    def hides_reasoning_from(self, request: Request) -> bool:
        """Whether the server strips reasoning from this verbatim reply, though a reply rebuilt from tokens keeps it."""
        return request.verbatim and not request.raw and self._has_parser and not self.api.verbatim_fields

    def with_parser_fields(self, reply: Reply, splitting: Splitting) -> Reply:
        return replace(reply, carried=self.api.carried if splitting.parsed else None)

    async def pieces(
        self, ids: Sequence[int], request: Request, shows_marks: bool, last: TokenStream | None = None
    ) -> Pieces:
        """The text of each token. `last` is the finished response that brought the last tokens, if there is one.

        With `shows_marks`, the marks of reasoning stay even if they are special tokens.
        """
        pieces = await self._vocabulary.pieces(ids)
        texts, stops = pieces.texts, stop_strings(request.sampling)
        if request.sampling.get("skip_special_tokens") is not False and (found := special_tokens.candidates(texts)):
            hidden = {each for each in found if self._is_special.get(each, special_tokens.looks_special(each))}
            if last:
                shown = self._shown_in(last, texts[len(texts) - len(last.ids) :], stops)
                hidden = {each for each in found if not shown.get(each, each not in hidden)}
            hidden -= special_tokens.reasoning_marks(found) if shows_marks else set()
            texts[:] = ["" if text in hidden else text for text in texts]
        if last and texts and last.finish_reason == "stop" and tokens_until_stop(pieces, stops) is None:
            stop_ids = request.sampling.get("stop_token_ids") or ()
            if ids[-1] in stop_ids or not (last.reasoning + last.content).endswith(texts[-1]):
                texts[-1] = ""  # The token that ended the reply is no part of its text.
        return pieces

    async def tokens_until_end(self, ids: Sequence[int], request: Request) -> int | None:
        """The number of tokens up to and including the first that ends a reply, or None if none does."""
        ends, ignores_end = set(request.sampling.get("stop_token_ids") or ()), request.sampling.get("ignore_eos")
        if not ignores_end:
            stated = self._defaults.get("eos_token_id")
            ends |= set(stated) if isinstance(stated, list) else {stated}
        if count := next((count for count, token in enumerate(ids, 1) if token in ends), None):
            return count
        *others, last = (await self._vocabulary.pieces(ids)).texts
        return len(ids) if not ignores_end and special_tokens.looks_like_end(last, others) else None

    async def unusable_last_tokens(self, ids: Sequence[int]) -> int:
        """How many of the last tokens the server can't continue from, since they end inside a character."""
        if not self.api.max_unreported_tokens:
            return 0
        texts = (await self._vocabulary.pieces(ids)).texts[-self.api.max_unreported_tokens :]
        return sum(1 for _ in itertools.takewhile(operator.not_, reversed(texts)))

    def _shown_in(self, response: TokenStream, texts: Sequence[str], stops: Sequence[str]) -> dict[str, bool]:
        """For each token that may be special, whether the response's text includes it.

        The token that ended the reply is skipped, as is any inside a stop string, since a server drops those anyway.
        """
        sent = response.reasoning + response.content
        found = special_tokens.candidates(texts[:-1] if response.finish_reason == "stop" else texts)
        return {each: each in sent for each in found if not any(each in stop for stop in stops)}

    async def _with_tokens(
        self, reply: Reply, request: Request, reader: TokenStream, prompt_ids: list[int] | None
    ) -> Reply:
        prompt_ids = prompt_ids or await self.api.prompt_ids(request)
        count = reply.completion_tokens or len(reader.ids)
        unreported = self.api.max_unreported_tokens if reply.truncated else 1
        if not prompt_ids or not 0 <= count - len(reader.ids) <= unreported or self.hides_reasoning_from(request):
            return reply
        splitting, stops = await self.splitting(request, prompt_ids), stop_strings(request.sampling)
        if reader.reasoning:
            splitting = replace(splitting, opened=True)
        pieces = await self.pieces(reader.ids, request, splitting.parsed, reader)
        written, sent = before_stop(pieces.written(), stops), before_stop(reader.content, stops)
        rebuilt = with_written(reply, written, splitting)
        unsent = written[len(sent) :] if reply.truncated and written.startswith(sent) else ""
        if unsent and any(stop.startswith(unsent) for stop in stops):
            reply, sent = rebuilt, written  # llama.cpp never sends the start of a stop string, even at the limit.
        agrees = (
            written == sent
            or (rebuilt.text == reply.text and (rebuilt.reasoning or "").strip() == (reply.reasoning or "").strip())
            or (
                sent.startswith(written.rstrip("\ufffd"))
                and sent.endswith("\ufffd")
                and len(sent) < len(written) + _LONGEST_TOKEN
            )
        )
        self._agreement += 1 if agrees else -1
        if not agrees:
            return reply
        if not (splitting.parsed or request.sampling.get("skip_special_tokens") is False):
            every = (await self._vocabulary.pieces(reader.ids)).texts
            self._is_special |= {each: not is_shown for each, is_shown in self._shown_in(reader, every, stops).items()}
        pieces.texts.extend([""] * (count - len(reader.ids)))
        return replace(reply, completion_tokens=count).with_tokens(pieces, reader.ids, splitting)

    async def _check(self, kind: str, request: Request, prompt_ids: list[int] | None) -> CallError | None:
        try:
            if not await self._connect():
                return CannotContinue("the server has no /tokenize and /detokenize that give a text back as it was")
            if key := self.support.harmful_default(self._defaults, request.sampling):
                return CannotContinue(f'the model\'s own settings have "{key}", which would apply differently')
            if prompt_ids is not None and await self.api.prompt_ids(request) != prompt_ids:
                return CannotContinue("the server's /tokenize doesn't give the prompt that its model reads")
        except CallError as error:
            del self._checks[kind]  # The fault may be transient, so the next request checks again.
            return error
        return None

    async def _connect(self) -> bool:
        async with self._connecting:
            if self._is_usable is None:
                self.context_length = await self.api.context_length() or 0
                self.default_max_tokens = await self.api.default_max_tokens()
                self._defaults = await self.api.generation_defaults()
                self._is_usable = await self._vocabulary.connect()
        return self._is_usable

"""The text that each token adds to a reply, learned from the server's /detokenize.

A stream doesn't tell that: an event may hold several tokens, and text is held back for stop strings and by parsers.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from owed_runner.models.client.tokens.api import TokenApi
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply_tokens import Pieces

Run: TypeAlias = tuple[int, ...]
"""Consecutive tokens."""

_UNFINISHED = "\ufffd"
_LONGEST_CHARACTER = 4
"""In bytes, and so also in tokens."""
_MOST_RUNS = 200_000


class Vocabulary:
    """Asks about each token once. One request has many tokens, with a separator between them."""

    def __init__(self, api: TokenApi) -> None:
        self._api = api
        self._tokens: dict[int, str] = {}
        self._runs: dict[Run, str] = {}
        self._separator: list[int] = []
        self._opening = self._between = ""
        """The separator's text at the start of a text, where it may lose a space, and elsewhere."""

    async def connect(self) -> bool:
        """Whether the server has the routes, and gives a text back without tidying its spaces."""
        if not (separator := await self._api.tokenize("~")):
            return False
        once, twice = await self._api.detokenize(separator), await self._api.detokenize(separator * 2)
        if not (once and twice and twice.startswith(once) and twice != once):
            return False
        self._separator, self._opening, self._between = separator, once, twice.removeprefix(once)
        spaced = await self._api.tokenize("a . b")
        return not spaced or "a." not in (await self._api.detokenize(spaced) or "")

    async def pieces(self, ids: Sequence[int]) -> Pieces:
        """The text of each token. A character of several tokens belongs to the last of them. Raises CallError."""
        if new := [(token,) for token in set(ids) if token not in self._tokens]:
            self._tokens |= zip((token for (token,) in new), await self._decode(new), strict=True)
        texts = [self._tokens[token] for token in ids]
        if _UNFINISHED not in "".join(texts):
            return Pieces(texts)
        unfinished = await self._unfinished(ids, texts)
        spans = list(_spans(unfinished, len(ids)))
        if not self._api.shows_unfinished:
            whole = await self._texts_of(tuple(ids[start:end]) for start, end in spans)
            for start, end in spans:
                texts[start:end] = [""] * (end - start)
                texts[end - 1] = "" if end - 1 in unfinished else whole[tuple(ids[start:end])]
            return Pieces(texts)
        for start, end in spans:
            prefixes = [tuple(ids[start:stop]) for stop in range(start + 1, end + 1)]
            known, shown = await self._texts_of(prefixes), 0
            for position, prefix in enumerate(prefixes, start):
                text = known[prefix].rstrip(_UNFINISHED) if position in unfinished else known[prefix]
                texts[position], shown = text[shown:], max(shown, len(text))
        return Pieces(texts, unfinished)

    async def _unfinished(self, ids: Sequence[int], texts: Sequence[str]) -> frozenset[int]:
        """The positions of the tokens that end inside a character, also together with the few before them."""
        partial = {position for position, text in enumerate(texts) if text.endswith(_UNFINISHED)}
        runs = {
            end: [
                tuple(ids[start : end + 1])
                for start in itertools.takewhile(partial.__contains__, range(end - 1, end - _LONGEST_CHARACTER, -1))
            ]
            for end in partial
        }
        known = await self._texts_of(itertools.chain.from_iterable(runs.values()))
        return frozenset(end for end in partial if all(known[run].endswith(_UNFINISHED) for run in runs[end]))

    async def _texts_of(self, runs: Iterable[Run]) -> dict[Run, str]:
        wanted = set(runs)
        found = {run: self._runs[run] for run in wanted if run in self._runs}
        if new := list(wanted - found.keys()):
            found |= zip(new, await self._decode(new), strict=True)
            if len(self._runs) > _MOST_RUNS:
                self._runs.clear()
            self._runs |= found
        return found

    async def _decode(self, runs: Sequence[Run]) -> list[str]:
        """The text of each run. If one contains the separator's text, the list is halved until that run is alone."""
        ids = [*self._separator, *(token for run in runs for token in (*run, *self._separator))]
        text = await self._api.detokenize(ids)
        if text is None or not (text.startswith(self._opening) and text.endswith(self._between)):
            raise CallError(Fault.TRANSIENT, "/detokenize doesn't give the text of a reply's tokens")
        inner = text[len(self._opening) : len(text) - len(self._between)]
        if len(texts := [inner] if len(runs) == 1 else inner.split(self._between)) == len(runs):
            return texts
        half = len(runs) // 2
        return await self._decode(runs[:half]) + await self._decode(runs[half:])


def _spans(unfinished: frozenset[int], length: int) -> Iterable[tuple[int, int]]:
    """The start and the end of each run of unfinished tokens, with the token that completes it, if one does."""
    for start in sorted(position for position in unfinished if position - 1 not in unfinished):
        last = next(position for position in itertools.count(start) if position not in unfinished)
        yield start, min(last + 1, length)

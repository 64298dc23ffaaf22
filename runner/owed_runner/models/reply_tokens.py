"""A reply's tokens as they are stored, so that it can be cut or continued with no tokenizer at hand.

A list of ids would take more room than the reply's text. So only each token's length is stored, which tells its text,
and an id is stored only where that text first appears.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec

_FIRST_CODE = ord("0")


class Pieces(NamedTuple):
    """The text that each token adds to a reply. It is empty for a special token that the server leaves out."""

    texts: list[str]
    unfinished: frozenset[int] = frozenset()
    """The positions of the tokens that end inside a character, so that a reply cut there ends in U+FFFD."""

    def first(self, count: int) -> "Pieces":
        return Pieces(self.texts[:count], frozenset(at for at in self.unfinished if at < count))

    def written(self) -> str:
        """All that the model wrote, if the reply ends here."""
        return "".join(self.texts) + "\ufffd" * (len(self.texts) - 1 in self.unfinished)


class Splitting(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """How what the model wrote is split into reasoning and an answer."""

    verbatim: bool = False
    """It is not split."""
    opened: bool = False
    """The prompt opened a block of reasoning."""
    parsed: bool = False
    """The server has a reasoning parser, for which a block that never closes is reasoning however the reply ends."""


class ReplyTokens(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a reply needs besides its text and reasoning to give back its tokens."""

    lengths: str
    """A character for each token. Its code, from "0" on, is twice the token's length, plus 1 if it is unfinished."""
    around: tuple[str, str, str] = ("", "", "")
    """What the model wrote before the reasoning, between that and the text, and after the text."""
    whole: str | None = None
    """All that the model wrote, if it can't be put together from those parts."""
    ids: tuple[int, ...] = ()
    """The id of each token whose text is empty or appears for the first time, in order."""
    other_ids: dict[int, int] = {}
    """By position, the id of each token that has the same text as an earlier token, but another id."""
    splitting: Splitting = Splitting()

    @classmethod
    def pack(cls, pieces: Pieces, ids: Sequence[int], splitting: Splitting, reasoning: str, text: str) -> Self:
        """There may be fewer `ids` than pieces, or none."""
        codes = [_FIRST_CODE + 2 * len(piece) for piece in pieces.texts]
        for position in pieces.unfinished:
            codes[position] += 1
        known: dict[str, int] = {}
        new_ids, other_ids = list[int](), dict[int, int]()
        for position, (piece, token) in enumerate(zip(pieces.texts, ids, strict=False)):
            if not piece or piece not in known:
                known[piece] = token
                new_ids.append(token)
            elif known[piece] != token:
                other_ids[position] = token
        whole = "".join(pieces.texts)
        around = _around(whole, reasoning, text)
        lengths = "".join(map(chr, codes))
        return cls(lengths, around or ("", "", ""), None if around else whole, tuple(new_ids), other_ids, splitting)

    def pieces(self, reasoning: str, text: str) -> Pieces:
        before, between, after = self.around
        whole = before + reasoning + between + text + after if self.whole is None else self.whole
        codes = [ord(each) - _FIRST_CODE for each in self.lengths]
        bounds = itertools.pairwise(itertools.accumulate((code // 2 for code in codes), initial=0))
        unfinished = frozenset(position for position, code in enumerate(codes) if code % 2)
        return Pieces([whole[start:end] for start, end in bounds], unfinished)

    def token_ids(self, pieces: Pieces) -> tuple[int, ...]:
        known: dict[str, int] = {}
        ids, stored = list[int](), iter(self.ids)
        for position, piece in enumerate(pieces.texts):
            if not piece or piece not in known:
                if (token := next(stored, None)) is None:
                    break
                known[piece] = token
            ids.append(self.other_ids.get(position, known[piece]))
        return tuple(ids)


def _around(whole: str, reasoning: str, text: str) -> tuple[str, str, str] | None:
    """The parts of `whole` before the reasoning, between it and the text, and after the text. None if either is absent.

    With no reasoning the middle part is empty, so the result stays valid if the text later turns out to be reasoning.
    """
    if (text_at := whole.rfind(text)) < 0:
        return None
    if (reasoning_at := whole.find(reasoning, 0, text_at) if reasoning else text_at) < 0:
        return None
    return whole[:reasoning_at], whole[reasoning_at + len(reasoning) : text_at], whole[text_at + len(text) :]

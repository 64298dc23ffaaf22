"""Which tokens are scored after which, by the rules of lm-eval, so that the two give the same numbers."""

from collections.abc import Iterator
from typing import NamedTuple


class Span(NamedTuple):
    """Token ids, of which those from `start` on are scored. The last is only predicted, so the model never reads it."""

    tokens: list[int]
    start: int

    @property
    def scored(self) -> int:
        return len(self.tokens) - self.start


def split_pair(context: list[int], whole: list[int]) -> Span:
    """The span of a continuation, from the tokens of its context alone and of the two together.

    The continuation is the tokens of `whole` after the first `len(context)`. If there are none, because it has merged
    into the context's last token, that token is scored.
    """
    if len(whole) > len(context):
        return Span(context + whole[len(context) :], len(context))
    differences = (position for position, pair in enumerate(zip(context, whole, strict=False)) if pair[0] != pair[1])
    return Span(whole, max(1, next(differences, len(whole))))


def after_start_token(start_token: int, tokens: list[int]) -> Span:
    """The span of a continuation that has no context."""
    return Span(tokens if tokens[:1] == [start_token] else [start_token, *tokens], 1)


def cut_to_fit(span: Span, window: int) -> Span:
    """Drop the start of a span's context, so that the model reads at most `window` tokens."""
    cut = max(0, len(span.tokens) - 1 - window)
    return Span(span.tokens[cut:], span.start - cut)


def rolling_windows(start_token: int, tokens: list[int], window: int) -> Iterator[Span]:
    """Spans that score each token of a text once. The last reaches back, so that it too has a full window."""
    text = [start_token, *tokens]
    for first in range(1, len(text), window):
        end = min(first + window, len(text))
        begin = max(0, end - 1 - window)
        yield Span(text[begin:end], first - begin)

"""Merging spans of tokens into trees, in which a shared prefix appears only once. It needs no torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_WORTH_A_NEW_TREE = 32
"""A span starts a tree of its own if the cache holds this many more of its tokens than its neighbour shares."""


class Span(NamedTuple):
    """Token ids, of which those from `start` on are scored. The last is only predicted, so the model never reads it."""

    tokens: list[int]
    start: int


@dataclass
class Result:
    """One span's log-probability, whether each of its tokens was the likeliest, and how many were computed for it."""

    logprob: float = 0.0
    greedy: bool = True
    computed: int = 0


@dataclass(slots=True)
class Node:
    """One token that the model reads."""

    token: int
    position: int
    predicts: list[tuple[int, Result]] = field(default_factory=list)
    """The next tokens that are scored here, each with the result that it adds to."""


class Tree(NamedTuple):
    """Nodes in depth-first order, below a prefix that needs no computing."""

    prefix: list[int]
    nodes: list[Node]


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((position for position, (ours, theirs) in pairs if ours != theirs), min(len(first), len(second)))


def trees(spans: Sequence[tuple[Span, Result]], cached: Callable[[Sequence[int]], int]) -> Iterator[Tree]:
    """The trees that cover these spans. `cached` gives the length of a token list's cached prefix.

    Each tree is made only when it is needed, so that it can use what the earlier ones have left in the cache.
    """
    group: list[tuple[Span, Result]] = []
    for span, result in sorted(spans, key=lambda pair: pair[0].tokens):
        if group and cached(span.tokens) > shared_length(group[-1][0].tokens, span.tokens) + _WORTH_A_NEW_TREE:
            yield tree(group, cached(group[0][0].tokens))
            group = []
        group.append((span, result))
    if group:
        yield tree(group, cached(group[0][0].tokens))


def tree(spans: Sequence[tuple[Span, Result]], cached: int) -> Tree:
    """The tree of spans that are sorted, given how many of the first one's tokens are cached."""
    first = spans[0][0].tokens
    # The cache holds no logits, so a token after which another is scored is computed again.
    cached = min([cached, *(span.start - 1 for span, _ in spans if span.tokens[: span.start] == first[: span.start])])
    nodes: list[Node] = []
    path = [Node(token, position) for position, token in enumerate(first[:cached])]
    for (tokens, start), result in spans:
        del path[shared_length([node.token for node in path], tokens[:-1]) :]
        new = [Node(tokens[position], position) for position in range(len(path), len(tokens) - 1)]
        path += new
        nodes += new
        result.computed = len(new)
        for node, token in zip(path[start - 1 :], tokens[start:], strict=True):
            node.predicts.append((token, result))
    return Tree(first[:cached], nodes)


def subtree_ends(positions: Sequence[int]) -> list[int]:
    """For each node of a tree in depth-first order, the index of the first later node that is not below it."""
    ends = [len(positions)] * len(positions)
    above: list[int] = []
    for index, position in enumerate(positions):
        while above and positions[above[-1]] >= position:
            ends[above.pop()] = index
        above.append(index)
    return ends

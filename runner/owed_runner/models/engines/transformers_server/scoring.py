"""Running the model over spans of tokens. This code runs in the model's own process.

A tree of tokens goes through the model as one row with no padding. A mask lets each token see only those above it, and
each is given its own position, so the result is that of a plain pass over every span. The keys and values of a few
recent paths are kept, so a few-shot header is computed once.

That only works for a model that is all attention. Any other gets one plain pass for each span.
"""

import copy
import functools
import inspect
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache

from .prefix_tree import Node, Result, Span, Tree, shared_length, subtree_ends, tree, trees

_CPU_STEP, _GPU_STEP = 512, 2048
"""The tokens in one pass. Attention is computed between all of them, so a longer row wastes more."""
_MOST_PATHS, _MOST_CACHED_TOKENS = 16, 16_384
_TEST_SPANS = [Span([*range(10, 30), *ending], 20) for ending in ([40, 41, 42, 43, 44], [50, 51, 52], [50, 60, 61])]
log = logging.getLogger("owed")


def score(model: Any, _processor: Any, spans: Sequence[Span], is_batching: bool = False) -> tuple[Result, ...]:
    """The results of these spans. transformers calls this with its model and processor."""
    with torch.inference_mode():
        return _scorer_of(model, is_batching).score(spans)


@functools.cache
def _scorer_of(model: Any, is_batching: bool) -> "PlainScorer":
    """The scorer that shares prefixes, if the model is of a kind that allows it and passes a test of it."""
    model = _for_scoring(model, is_batching)
    plain, tolerance = PlainScorer(model), 1e-4 if model.dtype == torch.float32 else 0.05
    if plain.looks_ahead():
        raise ValueError("This model reads the tokens that it should predict, so it has no log-likelihoods.")
    if is_all_attention(model):
        try:
            pairs = zip(TreeScorer(model, step=8).score(_TEST_SPANS), plain.score(_TEST_SPANS), strict=True)
            if all(abs(ours.logprob - right.logprob) <= tolerance * abs(right.logprob) for ours, right in pairs):
                return TreeScorer(model, _CPU_STEP if model.device.type == "cpu" else _GPU_STEP)
        except Exception:  # Models differ in which masks and caches they take, and fail in many ways.
            log.exception("owed: the test of shared prefixes failed.")
    log.warning("owed: this model can't share prefixes, so each continuation takes a pass of its own.")
    return plain


def _for_scoring(model: Any, is_batching: bool) -> Any:
    """The model, or else a twin that shares its weights and has an attention that takes any mask.

    Continuous batching needs a twin too. It runs on another thread, and turns the causal mask off during each pass.
    """
    if not is_batching and model.config._attn_implementation in ("sdpa", "eager"):
        return model
    twin = copy.deepcopy(model, {id(each): each for each in (*model.parameters(), *model.buffers())})
    twin.set_attn_implementation("sdpa" if twin._supports_sdpa else "eager")
    twin.config.is_causal = twin.config.get_text_config().is_causal = True
    return twin


def is_all_attention(model: Any) -> bool:
    """Whether a token's result depends only on the tokens that it sees, and on their positions."""
    config = model.config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or ())
    rotary = str(getattr(config, "rope_parameters", None))
    return (
        model.is_backend_compatible()
        and not getattr(model, "_is_stateful", False)
        and not getattr(config, "attn_temperature_tuning", False)  # It goes by a token's place in the row.
        and layers <= {"full_attention", "sliding_attention"}
        # These kinds of rotary embedding change with the longest position in a pass.
        and not any(kind in rotary for kind in ("dynamic", "longrope"))
    )


class PlainScorer:
    """Makes one pass for each span. Spans that differ only in their last token share it."""

    def __init__(self, model: Any) -> None:
        self._model = model
        parameters = inspect.signature(model.forward).parameters
        self._picks_logits = "logits_to_keep" in parameters
        self._cache_parameter = "cache" if "cache" in parameters else "past_key_values"

    def score(self, spans: Sequence[Span]) -> tuple[Result, ...]:
        results = tuple(Result() for _ in spans)
        self._add_up(list(zip(spans, results, strict=True)))
        return results

    def looks_ahead(self) -> bool:
        """Whether what the model predicts after a token depends on later ones. Rounding differs far less than that."""
        first, second = (
            self._model(input_ids=self._tensor([[10, *later]]), use_cache=False).logits[0, 0].float()
            for later in (range(20, 27), range(40, 47))
        )
        return bool((first - second).norm() > (1e-3 if self._model.dtype == torch.float32 else 0.05) * first.norm())

    def _add_up(self, spans: list[tuple[Span, Result]]) -> None:
        spans.sort(key=lambda pair: pair[0].tokens[:-1])
        for _, alike in itertools.groupby(spans, lambda pair: pair[0].tokens[:-1]):
            self._pass_over(tree(list(alike), cached=0).nodes, use_cache=False)

    def _pass_over(self, nodes: Sequence[Node], **inputs: Any) -> None:
        """Run the model over these nodes as one row, and add what they predict to the results."""
        scoring = [node for node in nodes if node.predicts]
        rows = self._tensor([index for index, node in enumerate(nodes) if node.predicts] or [0])
        if self._picks_logits:
            inputs["logits_to_keep"] = rows
        logits = self._model(input_ids=self._tensor([[node.token for node in nodes]]), **inputs).logits[0]
        if not scoring:
            return
        logits = (logits if self._picks_logits else logits[rows.to(logits.device)]).float()
        wanted = [(row, token, result) for row, node in enumerate(scoring) for token, result in node.predicts]
        own = logits[[row for row, _, _ in wanted], [token for _, token, _ in wanted]].tolist()
        totals, likeliest = logits.logsumexp(-1).tolist(), logits.argmax(-1).tolist()
        for (row, token, result), logit in zip(wanted, own, strict=True):
            result.logprob += logit - totals[row]
            result.greedy &= token == likeliest[row]

    def _tensor(self, numbers: Sequence[Any]) -> Any:
        return torch.tensor(numbers, device=self._model.device)


class _Path(NamedTuple):
    """Tokens that have been computed, with their keys and values in each layer."""

    tokens: list[int]
    layers: list[tuple[Any, Any]]


class TreeScorer(PlainScorer):
    """Computes each distinct prefix once, in passes of `step` tokens."""

    def __init__(self, model: Any, step: int) -> None:
        super().__init__(model)
        self._step = step
        self._paths: list[_Path] = []
        """The most recent is first."""

    def _add_up(self, spans: list[tuple[Span, Result]]) -> None:
        for each in trees(spans, lambda tokens: self._closest(tokens)[0]):
            self._remember(self._walk(each))

    def _closest(self, tokens: Sequence[int]) -> tuple[int, _Path]:
        """The cached path that shares the most of these tokens, and how many that is."""
        matches = ((shared_length(path.tokens, tokens), path) for path in self._paths)
        return max(matches, key=lambda match: match[0], default=(0, _Path([], [])))

    def _remember(self, path: _Path) -> None:
        """Keep this path in place of any that is mostly the same, and drop the oldest ones beyond the limits."""
        others = [old for old in self._paths if 2 * shared_length(old.tokens, path.tokens) < len(old.tokens)]
        totals = itertools.accumulate(len(each.tokens) for each in others)
        kept = [old for old, total in zip(others, totals, strict=True) if total <= _MOST_CACHED_TOKENS]
        self._paths = [path, *kept][:_MOST_PATHS]

    def _walk(self, whole: Tree) -> _Path:
        """Compute a tree in passes of equal size, and give the path to its last node."""
        path = self._closest(whole.prefix)[1]
        passes = -(-len(whole.nodes) // self._step)
        size = -(-len(whole.nodes) // passes)
        for first in range(0, len(whole.nodes), size):
            path = self._extend(path, whole.nodes[first : first + size])
        return path

    def _extend(self, path: _Path, nodes: Sequence[Node]) -> _Path:
        """Compute nodes that branch off this path, and give the path to the last of them."""
        known = nodes[0].position
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(path.layers if known else ()):
            cache.update(keys[:, :, :known], values[:, :, :known], layer)
        listed = [*range(known), *(node.position for node in nodes)]
        positions, ends = self._tensor(listed), self._tensor(subtree_ends(listed))
        indices = torch.arange(len(listed), device=positions.device)
        sees = (indices <= indices[known:, None]) & (indices[known:, None] < ends)
        masks = self._masks(sees, positions[known:, None] - positions)
        inputs = {"position_ids": positions[None, known:], "attention_mask": masks, self._cache_parameter: cache}
        self._pass_over(nodes, use_cache=True, **inputs)
        above_last = sees[-1].nonzero()[:, 0]
        tokens = [*path.tokens[:known], *(node.token for node in nodes)]
        layers = [
            (layer.keys.index_select(2, at := above_last.to(layer.keys.device)), layer.values.index_select(2, at))
            for layer in cache.layers
        ]
        return _Path([tokens[index] for index in above_last.tolist()], layers)

    def _masks(self, sees: Any, distances: Any) -> Any:
        """The mask as the model takes it. A model with two kinds of layer takes one for each."""
        config, dtype = self._model.config.get_text_config(), self._model.dtype

        def additive(allowed: Any) -> Any:
            return torch.zeros_like(allowed, dtype=dtype).masked_fill(~allowed, torch.finfo(dtype).min)[None, None]

        layers, window = getattr(config, "layer_types", None), getattr(config, "sliding_window", None)
        if not window or (layers and "sliding_attention" not in layers):
            return additive(sees)
        sliding = additive(sees & (distances < window))
        return {"full_attention": additive(sees), "sliding_attention": sliding} if layers else sliding

"""One pass of the model over the next tokens of many sequences. This code runs in the model's own process.

The tokens are packed into one row with no padding, each with its own position. Only attention lets tokens see each
other, so it is replaced for the pass: each sequence writes its new keys and values into a cache of its own, in place,
and attends to that. All the rest is the model's own code.
"""

import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .device import quicker_linear_layers, replaced_forwards
from .scoring import is_all_attention

_NAME = "owed_packed"
_LEAST_GROWTH = 256
_ONLY_IN_EAGER = frozenset({"softcap", "s_aux"})
"""Options of attention that only the model's own eager function applies: capped scores, and attention sinks."""


class KVCache:
    """The keys and values of one sequence, in tensors with room to spare."""

    def __init__(self, most_tokens: int) -> None:
        self.most_tokens = most_tokens
        self.length = 0
        """How many tokens it holds."""
        self.layers: list[list[Any]] = []
        """Keys and values for each call of attention in a pass, shaped (1, heads, room, size of a head)."""

    def start_from(self, other: "KVCache", length: int) -> None:
        """Take a copy of another sequence's first tokens."""
        self.layers = [[self._with_room(each, length, length) for each in layer] for layer in other.layers]
        self.length = length

    def write(self, index: int, keys: Any, values: Any, first: int) -> tuple[Any, Any]:
        """Append new keys and values, and give views of all the keys and values from the position `first` on."""
        count = keys.shape[2]
        end = self.length + count
        if index == len(self.layers):
            self.layers.append([self._with_room(each, 0, end) for each in (keys, values)])
        elif end > self.layers[index][0].shape[2]:
            self.layers[index] = [self._with_room(each, self.length, end) for each in self.layers[index]]
        all_keys, all_values = self.layers[index]
        all_keys.narrow(2, self.length, count).copy_(keys)
        all_values.narrow(2, self.length, count).copy_(values)
        return all_keys.narrow(2, first, end - first), all_values.narrow(2, first, end - first)

    def _with_room(self, tensor: Any, kept: int, needed: int) -> Any:
        """A copy of the first `kept` tokens. Its room grows by half each time, so that copies are rare."""
        room = min(self.most_tokens, needed + max(_LEAST_GROWTH, needed // 2))
        grown = tensor.new_empty((1, tensor.shape[1], room, tensor.shape[3]))
        grown[:, :, :kept] = tensor[:, :, :kept]
        return grown


class Chunk(NamedTuple):
    """The tokens that follow those in a cache."""

    cache: KVCache
    tokens: list[int]
    wants_logits: bool = True


class _Mask(NamedTuple):
    """What the model gets when it asks for a mask, and hands on to the layers that should use it."""

    window: int | None


class _Pass:
    """The attention of one pass."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks, self._sizes = chunks, [len(chunk.tokens) for chunk in chunks]
        # Some models attend twice in a layer, or go through a layer twice, so calls are counted and not layers.
        self._calls = itertools.count()

    def attend(self, module: Any, queries: Any, keys: Any, values: Any, mask: _Mask, options: dict[str, Any]) -> Any:
        index, outputs = next(self._calls), []
        is_eager = not _ONLY_IN_EAGER.isdisjoint(options)
        pieces = zip(self._chunks, *(each.split(self._sizes, 2) for each in (queries, keys, values)), strict=True)
        for (cache, tokens, _), query, new_keys, new_values in pieces:
            first = max(0, cache.length + 1 - mask.window) if mask.window else 0
            key, value = cache.write(index, new_keys, new_values, first)
            if len(tokens) == 1 and not is_eager:
                outputs.append(_attend_from_one_token(query, key, value, options.get("scaling")))
            else:
                function = _eager_attention_of(module) if is_eager else sdpa_attention_forward
                needs_mask = is_eager or cache.length or mask.window
                hidden = _causal_mask(query, key.shape[2], mask.window) if needs_mask else None
                outputs.append(function(module, query, key, value, hidden, **options)[0])
        return torch.cat(outputs, 1)


def _attend_from_one_token(query: Any, keys: Any, values: Any, scale: float | None) -> Any:
    """Heads that share their keys are treated as several queries of one head, so that the cache is read once."""
    grouped = query.reshape(1, keys.shape[1], -1, query.shape[3])
    output = torch.nn.functional.scaled_dot_product_attention(grouped, keys, values, scale=scale)
    return output.reshape(1, 1, query.shape[1], -1)


def _causal_mask(query: Any, length: int, window: int | None) -> Any:
    """An additive mask for queries that are the last of `length` tokens."""
    count = query.shape[2]
    sees = torch.ones((count, length), dtype=torch.bool, device=query.device).tril(length - count)
    if window:
        sees = sees.triu(length - count - window + 1)
    return query.new_zeros(sees.shape).masked_fill_(~sees, torch.finfo(query.dtype).min)[None, None]


def _eager_attention_of(module: Any) -> Any:
    return sys.modules[type(module).__module__].eager_attention_forward


def _attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: _Mask, owed_pass: _Pass, **given: Any
) -> tuple[Any, None]:
    options = {name: each for name, each in given.items() if name in {"scaling", *_ONLY_IN_EAGER} and each is not None}
    for name, each in given.items():
        if torch.is_tensor(each) and name not in ("position_ids", "cache_position", *options):
            raise NotImplementedError(f"Its attention takes {name}.")
    return owed_pass.attend(module, query, key, value, attention_mask, options), None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, lambda *_, local_size=None, **__: _Mask(local_size))


class PackedModel:
    """A model that runs packed passes."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._picks_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._forwards = quicker_linear_layers(model)
        self.device = model.device
        self.bytes_per_token: dict[Any, int] = {}
        """What a token takes in a cache, on each device. `passes_test` finds it out."""

    def step(self, chunks: Sequence[Chunk]) -> Any:
        """Add each chunk to its cache, and give the logits after those that want them. A failure changes no cache."""
        as_tensor = functools.partial(torch.tensor, device=self.device)
        ends = itertools.accumulate(len(chunk.tokens) for chunk in chunks)
        wanted = [end - 1 for end, chunk in zip(ends, chunks, strict=True) if chunk.wants_logits]
        rows = as_tensor(wanted or [0])
        positions = [cache.length + offset for cache, tokens, _ in chunks for offset in range(len(tokens))]
        with self._packed_attention(), replaced_forwards(self._forwards):
            logits = self._model(
                input_ids=as_tensor([[token for chunk in chunks for token in chunk.tokens]]),
                position_ids=as_tensor([positions]),
                use_cache=False,
                owed_pass=_Pass(chunks),
                **({"logits_to_keep": rows} if self._picks_logits else {}),
            ).logits[0]
        logits = logits if self._picks_logits else logits[rows.to(logits.device)]
        logits = logits[: len(wanted)].to(self.device, torch.float32)
        for chunk in chunks:
            chunk.cache.length += len(chunk.tokens)
        return logits

    def passes_test(self) -> bool:
        """Whether two sequences that go through packed passes in pieces get the logits of a plain pass."""
        one, other = [*range(10, 19)], [*range(40, 45)]
        first, second = KVCache(len(one)), KVCache(len(other))
        self.step([Chunk(first, one[:5]), Chunk(second, other[:4])])
        ours = self.step([Chunk(second, other[4:]), Chunk(first, one[5:])])
        tolerance = 1e-3 if self._model.dtype == torch.float32 else 0.1
        for tokens, logits in zip((other, one), ours, strict=True):
            plain = self._model(input_ids=torch.tensor([tokens], device=self.device), use_cache=False)
            right = plain.logits[0, -1].to(logits)
            if not (logits - right).std() <= tolerance * right.std():
                return False
        for tensor in itertools.chain(*first.layers):
            self.bytes_per_token[tensor.device] = self.bytes_per_token.get(tensor.device, 0) + tensor.nbytes // len(one)
        return bool(first.layers)

    @contextlib.contextmanager
    def _packed_attention(self) -> Iterator[None]:
        """All else that uses the model runs on this thread too, so it never runs with the replaced attention."""
        config = self._model.config.get_text_config()
        own, config._attn_implementation = config._attn_implementation, _NAME
        try:
            yield
        finally:
            config._attn_implementation = own


def packed(model: Any) -> PackedModel | None:
    """The model for packed passes, if it is of a kind that allows them and passes a test of them."""
    return candidate if is_all_attention(model) and (candidate := PackedModel(model)).passes_test() else None

"""Generating many replies at once. This code runs in the model's own process.

Each step is one packed pass: a token for every row that is generating, and the next pieces of the prompts that are not
yet computed. Rows join and leave between steps. A row starts from a copy of the longest prefix that another has
computed, and is admitted only when the memory for its whole reply is free.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .device import spare_memory
from .packing import Chunk, KVCache, PackedModel
from .prefix_tree import shared_length

_CPU_STEP, _GPU_STEP = 512, 2048
"""The most prompt tokens in one step. More would delay the rows that are generating."""
_WORTH_WAITING = 32
"""A row waits for another's prompt if that saves it this many tokens."""
_MOST_KEPT = 4
"""How many ended rows keep their caches, for later prompts that start the same way."""


@dataclass(eq=False)
class Row:
    """One reply that is being generated."""

    request_id: int
    tokens: list[int]
    """The prompt, and then the reply so far."""
    max_length: int
    eos_tokens: frozenset[int]
    choose: Callable[[list[int], Any], int]
    """Picks the next token, given the tokens so far and the logits."""
    cache: KVCache = field(init=False)

    def __post_init__(self) -> None:
        self.cache = KVCache(self.max_length)


class Output(NamedTuple):
    """What a step gave one row: a token, or else an error."""

    row: Row
    token: int | None
    has_ended: bool
    error: Exception | None = None


class Batch:
    """The rows that run or wait, in the order of their arrival."""

    def __init__(self, model: PackedModel, most_rows: int) -> None:
        self._model, self._most_rows = model, most_rows
        self._step = _CPU_STEP if model.device.type == "cpu" else _GPU_STEP
        self._most_tokens = min(spare_memory(device) // size for device, size in model.bytes_per_token.items())
        self.waiting: deque[Row] = deque()
        self.running: list[Row] = []
        self._kept: deque[Row] = deque(maxlen=_MOST_KEPT)

    def remove(self, request_id: int) -> None:
        self.waiting = deque(row for row in self.waiting if row.request_id != request_id)
        for row in [row for row in self.running if row.request_id == request_id]:
            self.running.remove(row)
            self._kept.append(row)

    def step(self) -> list[Output]:
        self._admit()
        outputs = list(self._run(self._next_chunks())) if self.running else []
        for output in outputs:
            if output.has_ended:
                self.running.remove(output.row)
                if not output.error:
                    self._kept.append(output.row)
        return outputs

    def _admit(self) -> None:
        """A row that alone is over the limit on memory still runs, by itself."""
        reserved = sum(row.max_length for row in self.running)
        while self.waiting and len(self.running) < self._most_rows:
            if self.running and reserved + self.waiting[0].max_length > self._most_tokens:
                break
            self.running.append(self.waiting.popleft())
            reserved += self.running[-1].max_length
        while self._kept and reserved + sum(row.max_length for row in self._kept) > self._most_tokens:
            self._kept.popleft()

    def _next_chunks(self) -> list[tuple[Row, Chunk]]:
        chunks: list[tuple[Row, Chunk]] = []
        room, prefilling = self._step, list[Row]()
        for row in self.running:
            if not row.cache.length and not (room and self._start(row, prefilling)):
                continue
            count = left = len(row.tokens) - row.cache.length
            if left > 1:
                count = min(left, room)
                room -= count
                prefilling.append(row)
            if count:
                tokens = row.tokens[row.cache.length : row.cache.length + count]
                chunks.append((row, Chunk(row.cache, tokens, wants_logits=count == left)))
        return chunks

    def _start(self, row: Row, prefilling: Sequence[Row]) -> bool:
        """Give a row the longest prefix that is computed. False if it should wait for a longer one from this step."""
        prompt = row.tokens[:-1]  # A cache holds no logits, so the last token is always computed.
        length, source = max(
            (
                (min(shared_length(prompt, other.tokens), other.cache.length), other)
                for other in (*self.running, *self._kept)
                if other.cache.length
            ),
            key=lambda match: match[0],
            default=(0, row),
        )
        if any(shared_length(prompt, other.tokens) >= length + _WORTH_WAITING for other in prefilling):
            return False
        if length:
            row.cache.start_from(source.cache, length)
        return True

    def _run(self, chunks: Sequence[tuple[Row, Chunk]]) -> Iterator[Output]:
        """If a pass fails, its halves are tried. One row may be to blame, or the pass may not have fitted in memory."""
        try:
            logits = self._model.step([chunk for _, chunk in chunks])
        except Exception as error:
            if len(chunks) == 1:
                yield Output(chunks[0][0], None, True, error)
                return
        else:
            yield from map(_advance, (row for row, chunk in chunks if chunk.wants_logits), logits)
            return
        self._kept.clear()
        yield from self._run(chunks[: len(chunks) // 2])
        yield from self._run(chunks[len(chunks) // 2 :])


def _advance(row: Row, logits: Any) -> Output:
    try:
        token = row.choose(row.tokens, logits)
    except Exception as error:  # Its own sampling is at fault, as with a bias for a token that doesn't exist.
        return Output(row, None, True, error)
    row.tokens.append(token)
    return Output(row, token, token in row.eos_tokens or len(row.tokens) >= row.max_length)

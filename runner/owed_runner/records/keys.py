"""Keys: hashes of canonical content, the same on every machine, Python version and release.

Stored runs depend on every byte that is hashed here. tests/runner/test_keys.py pins them.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from owed_loaders.rows import Json

SIZE = 16
Keys: TypeAlias = NDArray[np.void]
"""A column of keys or digests."""
Positions: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(content: Json) -> bytes:
    return blake2b(_canonical(content).encode(), digest_size=SIZE).digest()


def text_digest(text: str | None) -> bytes:
    return blake2b(b"" if text is None else b"text" + text.encode(), digest_size=SIZE).digest()


def settings_digest(settings: Json) -> bytes:
    """For what a sweep sets, where `0` and `0.0` say the same. In a row they don't, since they print differently."""
    return digest(_whole_numbers(settings))


def cell_key(model: Json, sampling: Mapping[str, Json], manner: Mapping[str, Json] = {}) -> bytes:
    """The part of an answer's key that all of a cell's trials share. `manner` holds what most cells lack."""
    return settings_digest({"model": model, "sampling": sampling, **manner})


def numbered(digests: Keys, order_by: Keys | None = None) -> Keys:
    """Tell equal digests apart by which occurrence each is: in the order of `order_by`, and never of position."""
    counts = occurrences(digests, order_by).tolist()
    return _hash_each(b"%b#%d" % pair for pair in zip(digests.tolist(), counts, strict=True))


def answer_keys(cell: bytes, tasks: Keys, repeats: int) -> Keys:
    """One key a trial: all the repeats of the first task, then those of the second."""
    starts = [b"answer%b%d:" % (cell, repeat) for repeat in range(repeats)]
    return _hash_each(start + task for task in tasks.tolist() for start in starts)


def grade_keys(check: bytes, answers: Keys, answer_digests: Keys, graded_against: Keys) -> Keys:
    """`check` digests an extractor and a grader, and `graded_against` a task's row and target."""
    joined = np.stack([answers, answer_digests, graded_against], axis=1).view(f"V{3 * SIZE}").ravel()
    start = b"grade" + check
    return _hash_each(start + rest for rest in joined.tolist())


def call_key(model: Json, request: Json, scope: Sequence[Json]) -> bytes:
    """For a call that is not itself an answer."""
    return settings_digest({"call": {"model": model, "request": request, "scope": scope}})


def combined(*digests: bytes) -> bytes:
    return blake2b(b"".join(digests), digest_size=SIZE).digest()


def occurrences(digests: Keys, order_by: Keys | None = None) -> Positions:
    """For each digest, how many equal ones come before it."""
    first = find(digests, digests)
    counts = np.zeros(len(digests), np.int64)
    repeated = np.flatnonzero(np.bincount(first, minlength=len(first))[first] > 1)
    if len(repeated):
        ties = () if order_by is None else tuple(order_by[repeated].view(">u8").reshape(-1, 2).T[::-1])
        ordered = repeated[np.lexsort((*ties, first[repeated]))]
        groups = first[ordered]
        counts[ordered] = np.arange(len(ordered)) - np.searchsorted(groups, groups)
    return counts


def find(wanted: Keys, among: Keys) -> Positions:
    """Where each wanted key first stands in `among`, or -1."""
    found = pc.index_in(to_arrow(wanted), value_set=to_arrow(among))
    positions: Positions = found.fill_null(-1).to_numpy().astype(np.int64)
    return positions


def column(keys: Iterable[bytes] | bytes | bytearray) -> Keys:
    return np.frombuffer(keys if isinstance(keys, bytes | bytearray) else b"".join(keys), f"V{SIZE}")


def to_arrow(keys: Keys) -> "pa.Array[pa.FixedSizeBinaryScalar]":
    data = pa.py_buffer(np.ascontiguousarray(keys).view(np.uint8).data)
    return pa.Array.from_buffers(pa.binary(SIZE), len(keys), [None, data])  # type: ignore[return-value,list-item,unused-ignore]


def from_arrow(keys: "pa.ChunkedArray[pa.FixedSizeBinaryScalar]") -> Keys:
    parts = [column(b"")]
    for chunk in keys.chunks:
        if len(chunk) and (data := chunk.buffers()[1]):
            parts.append(column(data.slice(chunk.offset * SIZE, len(chunk) * SIZE).to_pybytes()))
    return np.concatenate(parts)


def _hash_each(contents: Iterable[bytes]) -> Keys:
    hashes = bytearray()
    for content in contents:
        hashes += blake2b(content, digest_size=SIZE).digest()
    return column(hashes)


def _whole_numbers(value: Json) -> Json:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Mapping):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return value

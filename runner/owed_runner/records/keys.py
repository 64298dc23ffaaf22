"""Computes the keys under which answers, grades and calls are stored, and searches columns of keys.

A key hashes all that shapes its result, so a stored result can be reused whenever its key matches. A plan handles
millions of keys, so they are kept in NumPy arrays, called columns here.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from owed_loaders.rows import Json
from owed_runner.records.digests import SIZE, combined, digest, settings_digest, text_digest

__all__ = ["SIZE", "combined", "digest", "settings_digest", "text_digest"]

Keys: TypeAlias = NDArray[np.void]
"""A column of keys or digests, each `SIZE` bytes long."""
Positions: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
_CHUNK = 1 << 16
_FEW_ROWS = 64
"""Below this, calling NumPy takes longer than joining the rows one by one."""


def cell_key(model: Json, sampling: Mapping[str, Json], options: Mapping[str, Json] = {}) -> bytes:
    """The part of an answer's key that all of a cell's trials share.

    `options` holds optional parts of the identity, such as a setup function. It is empty for a plain chat cell, so
    adding one moves no existing key.
    """
    return settings_digest({"model": model, "sampling": sampling, **options})


def numbered(digests: Keys, order_by: Keys | None = None) -> Keys:
    """Make digests unique by hashing each with its occurrence number.

    Equal digests are numbered in the order of `order_by`, if it is given, so that moving rows around changes no key.
    """
    counts = occurrences(digests, order_by)
    keys = hash_each(b"", digests, np.full(len(digests), b"#0", "V2"))
    for position in np.flatnonzero(counts).tolist():
        keys[position] = combined(digests[position].tobytes(), b"#%d" % counts[position])
    return keys


def answer_keys(cell: bytes, tasks: Keys, repeats: int) -> Keys:
    """One key for each trial: all the repeats of the first task, then those of the second, and so on."""
    by_repeat = [hash_each(b"answer%b%d:" % (cell, repeat), tasks) for repeat in range(repeats)]
    return by_repeat[0] if repeats == 1 else np.stack(by_repeat, axis=1).ravel()


def grade_keys(
    check: bytes, answers: Keys, answer_digests: Keys, grading_digests: Keys, opponent_digests: Keys | None = None
) -> Keys:
    """One key for each answer's grade by one grader.

    `check` is the digest of the extractor and the grader, and `grading_digests` are those of each task's row and
    target. For a pairwise grader, `opponent_digests` are those of the answers that these are compared with.
    """
    of_opponent = () if opponent_digests is None else (opponent_digests,)
    return hash_each(b"grade" + check, answers, answer_digests, grading_digests, *of_opponent)


def call_key(model: Json, request: Json, scope: Sequence[Json]) -> bytes:
    """The key of a call that is not itself an answer, such as a judge's. `scope` tells equal requests apart."""
    return settings_digest({"call": {"model": model, "request": request, "scope": scope}})


def record_ids(keys: Keys, digests: Keys) -> NDArray[np.int64]:
    """A number for each answer, by which a record names the one that it was continued or cut from. None is 0."""
    return (_halves(keys)[0] ^ _halves(digests)[0] | np.uint64(1)).view(np.int64)


def occurrences(digests: Keys, order_by: Keys | None = None) -> Positions:
    """For each digest, how many equal ones come before it: in the order of `order_by`, or else by position."""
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
    """The first position of each wanted key in `among`, or -1 if it is absent.

    It sorts and searches by the keys' first 8 bytes, as integers, and then checks the other 8.
    """
    found = np.full(len(wanted), -1, np.int64)
    if not len(wanted) or not len(among):
        return found
    (first_halves, second_halves), (wanted_first, wanted_second) = _halves(among), _halves(wanted)
    order = np.argsort(first_halves)
    ordered = first_halves[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    firsts, wanted_order = np.minimum.reduceat(order, starts), order if wanted is among else np.argsort(wanted_first)
    found[wanted_order] = firsts[np.searchsorted(ordered[starts], wanted_first[wanted_order]).clip(max=len(starts) - 1)]
    found[first_halves[found] != wanted_first] = -1
    for position in np.flatnonzero((found >= 0) & (second_halves[found] != wanted_second)):
        found[position] = next(iter(np.flatnonzero(among == wanted[position])), -1)
    return found


def column(keys: Iterable[bytes] | bytes | bytearray) -> Keys:
    """Make a column from keys, given one by one or already joined."""
    return np.frombuffer(keys if isinstance(keys, bytes | bytearray) else b"".join(keys), f"V{SIZE}")


def hash_each(start: bytes, *columns: Keys) -> Keys:
    """For each row of the columns, the hash of `start` followed by that row's entries."""
    hashes, new_hasher = bytearray(), blake2b(start, digest_size=SIZE).copy
    for first in range(0, len(columns[0]), _CHUNK):
        for content in _joined_rows([each[first : first + _CHUNK] for each in columns]):
            hasher = new_hasher()
            hasher.update(content)
            hashes += hasher.digest()
    return column(hashes)


@lru_cache(maxsize=256)
def filled(value: int, length: int) -> Positions:
    """A column of one number. It takes no memory, and can't be written to."""
    return np.broadcast_to(np.int64(value), length)


def side_by_side(*columns: NDArray[np.generic]) -> Keys:
    """One column, each of whose entries is the bytes of a row of these columns."""
    table = np.hstack([np.ascontiguousarray(each).view(np.uint8).reshape(len(each), each.itemsize) for each in columns])
    return table.view(f"V{table.shape[1]}").ravel()


def _joined_rows(columns: Sequence[Keys]) -> Iterable[bytes]:
    if len(columns) > 1 and len(columns[0]) < _FEW_ROWS:
        return map(b"".join, zip(*(each.tolist() for each in columns), strict=True))
    rows: list[bytes] = (side_by_side(*columns) if len(columns) > 1 else columns[0]).tolist()
    return rows


def _halves(keys: Keys) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    numbers = np.ascontiguousarray(keys).view(np.uint64)
    return numbers[::2], numbers[1::2]

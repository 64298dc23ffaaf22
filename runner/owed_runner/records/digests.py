"""Hashes content in a canonical form, so that a digest is the same on every machine, Python version and release.

`digest` is the definition: BLAKE2 of the JSON that Python's `json` writes, with sorted keys and all but printable ASCII
escaped. Stored runs depend on every byte that is hashed here and in keys.py, and tests/runner/test_keys.py pins them.

`quick_digest` and `PrefixHasher` are faster routes to the same bytes. Every command hashes every task, and two goals of
docs/speed.md need them for long prompts: a plan of 10,000 few-shot tasks in 1 s, and 100,000 trials of real length in
1.5 times the bare client's time. tests/runner/records/test_digests.py checks them against `digest`.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import lru_cache
from hashlib import blake2b
from json.encoder import encode_basestring_ascii
from typing import TypeAlias

import msgspec

from owed_loaders.rows import Json

SIZE = 16
_EMPTY_HASHER = blake2b(digest_size=SIZE)
_TYPES_WITHOUT_FLOATS = frozenset({str, int, bool, type(None)})
_LONG_PREFIX = 512
"""The fewest bytes of a shared prefix that are worth hashing only once."""
_SAME_IN_BOTH = bytes(range(0x7F))
"""The bytes that msgspec and `json` write alike."""
_FEW, _RARE = 12, 80
"""`json` is faster than escaping in place once there are over `_FEW` bytes to escape, plus one in every `_RARE`."""
_encode_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_encode_with_msgspec = msgspec.json.Encoder(order="sorted").encode

QuickDigest: TypeAlias = Callable[[object], bytes]


def of_bytes(data: bytes) -> bytes:
    hasher = _EMPTY_HASHER.copy()  # Twice as fast as making one.
    hasher.update(data)
    return hasher.digest()


def digest(content: Json) -> bytes:
    """The digest of any JSON value."""
    return of_bytes(_encode_canonical(content).encode())


def text_digest(text: str | None) -> bytes:
    """The digest of a text. None and the empty text have different digests."""
    return of_bytes(b"" if text is None else b"text" + text.encode())


def settings_digest(settings: Json) -> bytes:
    """The digest of a sweep's settings, where `0` and `0.0` mean the same.

    In a row they don't, since a template prints them differently.
    """
    return digest(_whole_numbers(settings))


def combined(*digests: bytes) -> bytes:
    """One digest for several."""
    return of_bytes(b"".join(digests))


def _whole_numbers(value: Json) -> Json:
    if type(value) in _TYPES_WITHOUT_FLOATS:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Mapping):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return value


def quick_digest(content: object) -> bytes:
    """The same as `digest`, for content that holds no float. It may hold msgspec structs.

    It encodes with msgspec, whose output differs from that of `json` only in floats and in what it escapes. With `json`
    alone, a plan of long tasks takes about a quarter longer.
    """
    return _finish_digest(_EMPTY_HASHER, _encode_with_msgspec(content), content)


def row_digest(row: Mapping[str, Json], quick: QuickDigest = quick_digest) -> bytes:
    """The same as `digest`, using `quick` for a flat row with no float in it."""
    return quick(row) if _TYPES_WITHOUT_FLOATS.issuperset(map(type, row.values())) else digest(row)


class PrefixHasher:
    """Gives the `quick_digest` of one task after another, and hashes a long prefix that they share only once.

    The prefix is usually a few-shot header. Without this, a plan of such tasks takes about a tenth longer.
    """

    def __init__(self) -> None:
        self._last = self._prefix = b""
        self._after_prefix: blake2b | None = _EMPTY_HASHER
        """A hasher that has consumed the prefix, or None if the prefix had too much to escape."""

    def digest(self, content: object) -> bytes:
        data = _encode_with_msgspec(content)
        if len(data) < _LONG_PREFIX:
            return _finish_digest(_EMPTY_HASHER, data, content)
        if not (self._prefix and data.startswith(self._prefix)):
            self._prefix = _shared_prefix(data, self._last)
            self._after_prefix = (
                None if (prefix := _escape_non_ascii(self._prefix)) is None else blake2b(prefix, digest_size=SIZE)
            )
        self._last = data
        return _finish_digest(self._after_prefix, data[len(self._prefix) :], content)


def _finish_digest(after_prefix: blake2b | None, rest: bytes, content: object) -> bytes:
    """Hash the `rest` of the content's JSON after its prefix. If either part has too much to escape, use `digest`."""
    if after_prefix is None or (data := _escape_non_ascii(rest)) is None:
        return digest(msgspec.to_builtins(content))
    hasher = after_prefix.copy()
    hasher.update(data)
    return hasher.digest()


def _shared_prefix(data: bytes, other: bytes) -> bytes:
    """The prefix that two UTF-8 texts share, in whole characters. It is empty unless it is long."""
    if data[:_LONG_PREFIX] != other[:_LONG_PREFIX]:
        return b""
    end = bisect_left(range(len(data)), True, _LONG_PREFIX, key=lambda at: not other.startswith(data[: at + 1]))
    return data[:end].decode(errors="ignore").encode()


def _escape_non_ascii(data: bytes) -> bytes | None:
    """Turn JSON as msgspec writes it into JSON as `json` does, by escaping DEL and all that is not ASCII.

    `data` may be any run of whole characters. The result is None if there is so much to escape that `json` would be
    faster.
    """
    if data.isascii() and 0x7F not in data:
        return data
    unusual = data.translate(None, _SAME_IN_BOTH)
    if len(unusual) > _FEW + len(data) // _RARE:
        return None
    pieces: list[bytes] = []
    done = 0
    for plain, escape in map(_plain_and_escaped, unusual.decode()):
        at = data.index(plain[0], done)
        pieces += (data[done:at], escape)
        done = at + len(plain)
    return b"".join([*pieces, data[done:]])


@lru_cache(maxsize=1024)
def _plain_and_escaped(character: str) -> tuple[bytes, bytes]:
    return character.encode(), encode_basestring_ascii(character)[1:-1].encode()

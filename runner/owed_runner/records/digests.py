"""Hashes of canonical content, the same on every machine, Python version and release.

Stored runs depend on every byte that is hashed here and in keys.py. tests/runner/test_keys.py pins them.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b

import msgspec

from owed_loaders.rows import Json

SIZE = 16
_BLANK = blake2b(digest_size=SIZE)
_PLAIN = frozenset({str, int, bool, type(None)})
_ALIKE = bytes(range(0x7F))
_RARE = 32
"""With more than one byte in so many to escape, Python's own encoder is faster."""
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_quick = msgspec.json.Encoder(order="sorted").encode


def of_bytes(data: bytes) -> bytes:
    hasher = _BLANK.copy()  # Twice as fast as making one.
    hasher.update(data)
    return hasher.digest()


def digest(content: Json) -> bytes:
    return of_bytes(_canonical(content).encode())


def quick_digest(content: object) -> bytes:
    """The same as `digest`, for content that holds no float. The two encoders differ only in what they escape."""
    data = _quick(content)
    if not data.isascii() or 0x7F in data:
        unescaped = data.translate(None, _ALIKE)
        if len(unescaped) * _RARE > len(data):
            return digest(msgspec.to_builtins(content))
        data = _escaped(data, unescaped.decode())
    return of_bytes(data)


def _escaped(data: bytes, characters: str) -> bytes:
    """`characters` are all those in `data` that `digest` escapes, in order."""
    pieces: list[bytes] = []
    done = 0
    for plain, escape in map(_spellings, characters):
        at = data.index(plain[0], done)
        pieces += (data[done:at], escape)
        done = at + len(plain)
    return b"".join([*pieces, data[done:]])


@lru_cache(maxsize=1024)
def _spellings(character: str) -> tuple[bytes, bytes]:
    return character.encode(), _canonical(character)[1:-1].encode()


def row_digest(row: Mapping[str, Json]) -> bytes:
    return quick_digest(row) if _PLAIN.issuperset(map(type, row.values())) else digest(row)


def text_digest(text: str | None) -> bytes:
    return of_bytes(b"" if text is None else b"text" + text.encode())


def settings_digest(settings: Json) -> bytes:
    """For what a sweep sets, where `0` and `0.0` say the same. In a row they don't, since they print differently."""
    return digest(_whole_numbers(settings))


def combined(*digests: bytes) -> bytes:
    return of_bytes(b"".join(digests))


def _whole_numbers(value: Json) -> Json:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Mapping):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return value

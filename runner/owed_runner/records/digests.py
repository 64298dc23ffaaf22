"""Hashes of canonical content, the same on every machine, Python version and release.

Stored runs depend on every byte that is hashed here and in keys.py. tests/runner/test_keys.py pins them.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import TypeAlias

import msgspec

from owed_loaders.rows import Json
from owed_runner.records.escapes import escaped

SIZE = 16
_BLANK = blake2b(digest_size=SIZE)
_PLAIN = frozenset({str, int, bool, type(None)})
_LONG = 512
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_quick = msgspec.json.Encoder(order="sorted").encode

Quick: TypeAlias = Callable[[object], bytes]


def of_bytes(data: bytes) -> bytes:
    hasher = _BLANK.copy()  # Twice as fast as making one.
    hasher.update(data)
    return hasher.digest()


def digest(content: Json) -> bytes:
    return of_bytes(_canonical(content).encode())


def quick_digest(content: object) -> bytes:
    """The same as `digest`, for content that holds no float. The two encoders differ only in what they escape."""
    return _completed(_BLANK, _quick(content), content)


class Series:
    """Gives the `quick_digest` of one task after another. A long start that they share is hashed just once."""

    def __init__(self) -> None:
        self._last = self._start = b""
        self._begun: blake2b | None = _BLANK

    def digest(self, content: object) -> bytes:
        data = _quick(content)
        if len(data) < _LONG:
            return _completed(_BLANK, data, content)
        if not (self._start and data.startswith(self._start)):
            self._start = _shared_start(data, self._last)
            self._begun = None if (start := escaped(self._start)) is None else blake2b(start, digest_size=SIZE)
        self._last = data
        return _completed(self._begun, data[len(self._start) :], content)


def _completed(begun: blake2b | None, rest: bytes, content: object) -> bytes:
    """`begun` has hashed the content's JSON up to `rest`, unless there was too much to escape."""
    if begun is None or (data := escaped(rest)) is None:
        return digest(msgspec.to_builtins(content))
    hasher = begun.copy()
    hasher.update(data)
    return hasher.digest()


def _shared_start(data: bytes, other: bytes) -> bytes:
    """In whole characters, and empty unless it is long."""
    if data[:_LONG] != other[:_LONG]:
        return b""
    end = bisect_left(range(len(data)), True, _LONG, key=lambda at: not other.startswith(data[: at + 1]))
    return data[:end].decode(errors="ignore").encode()


def row_digest(row: Mapping[str, Json], quick: Quick = quick_digest) -> bytes:
    return quick(row) if _PLAIN.issuperset(map(type, row.values())) else digest(row)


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

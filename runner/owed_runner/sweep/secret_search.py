"""Finds secrets in bytes, however they were escaped or encoded on their way there.

The text is not searched for each spelling. It is first made plain: escapes are decoded, also one inside another; white
space, commas, colons, backslashes and the NULs of UTF-16 are dropped; and letter case and the two alphabets of base64
become one. A secret that is made plain in the same way is then a substring. So are its bytes in hex or in decimal, and
its base64, which has three forms, by where in a group of three bytes the secret starts. Only a match is traced back to
its place in the original.

Anything else can stand between the pieces of a key: the frame of a traceback, a colour, the quotes of `pprint`. So
where either end of a key is found, its other pieces are looked for too.
"""

import base64
import html
import json
import re
import string
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias
from urllib.parse import quote_plus

_DEEPEST_ESCAPE = 4
_ESCAPES = {
    b"\\": re.compile(rb"\\(?<!\\\\)\\*+(?:(?:x|u00|U000000)[0-7][0-9a-fA-F]|[01][0-7][0-7])"),
    b"%": re.compile(rb"%[0-7][0-9a-fA-F]"),
    b"&": re.compile(rb"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]{2,16});"),
}
"""By their first byte. Looking for that alone is much faster than a pattern is."""
_NULS = re.compile(rb"\0+")
_ESCAPED_SPACE = re.compile(rb"\\[nrt]")
_GAP_BYTES = b"\\\n\r\t \0,:"
_GAPS = re.compile(b"[%s]+" % re.escape(_GAP_BYTES))
_FOLDED = bytes.maketrans(f"{string.ascii_uppercase}-_".encode(), f"{string.ascii_lowercase}+/".encode())
_SHORTEST_NEEDLE = 6
_END = 12
"""This many characters from either end of a key show that it is there, cut short or in pieces."""
_SHORTEST_PIECE = 8

_Steps: TypeAlias = list[tuple[bytes, re.Pattern[bytes]]]
"""How a text was made plain: what it was before each step, and the pattern that the step replaced."""


class _Span(NamedTuple):
    start: int
    end: int
    name: str


class SecretSearch:
    """Replaces a fixed set of secrets with `${NAME}`."""

    def __init__(
        self, secrets: Mapping[str, str], exact: Mapping[str, str], in_pieces: Collection[str], least_share: float
    ) -> None:
        """`secrets` and `exact` map values to names. The latter are found only as they are written.

        The pieces of the secrets that `in_pieces` lists are replaced too, where a text holds `least_share` of one.
        """
        self._written = {_utf8(value): name for value, name in {**secrets, **exact}.items()}
        self._needles = {needle: name for value, name in secrets.items() for needle in _needles_of(value)}
        self._in_pieces = {
            needle for value in in_pieces if value.isascii() for needle in _needles_of(value) if len(needle) > _END
        }
        self._least_share = least_share

    def in_text(self, text: str) -> str:
        if not self._written or len(text) < _SHORTEST_NEEDLE:
            return text
        data = _utf8(text)
        return text if (replaced := self.in_bytes(data)) is data else replaced.decode(errors="surrogatepass")

    def in_bytes(self, data: bytes) -> bytes:
        spans = [*_occurrences(self._written, data), *(self._encoded(data) if self._needles else ())]
        return _replaced(data, spans) if spans else data

    def _encoded(self, data: bytes) -> list[_Span]:
        plain, steps = _plain(data)
        spans = list(self._found_in(plain))
        for before, pattern in reversed(steps) if spans else ():
            spans = _traced_back(spans, before, pattern)
        return spans

    def _found_in(self, plain: bytes) -> Iterator[_Span]:
        for needle, name in self._needles.items():
            may_be_in_pieces = needle in self._in_pieces
            if may_be_in_pieces and needle[:_END] not in plain and needle[-_END:] not in plain:
                continue
            yield from _occurrences({needle: name}, plain)
            if may_be_in_pieces:
                yield from _pieces(needle, name, plain.replace(needle, bytes(len(needle))), self._least_share)


def _pieces(needle: bytes, name: str, plain: bytes, least_share: float) -> list[_Span]:
    """Where stretches of the needle are, if they add up to this share of it. The spans of one stretch overlap."""
    spans: list[_Span] = []
    shown: set[int] = set()
    for start in range(len(needle) - _SHORTEST_PIECE + 1):
        if found := list(_occurrences({needle[start : start + _SHORTEST_PIECE]: name}, plain)):
            spans += found
            shown.update(range(start, start + _SHORTEST_PIECE))
    return spans if len(shown) >= least_share * len(needle) else []


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _needles_of(value: str) -> set[bytes]:
    """What each form of a secret is, once it is made plain."""
    data = _utf8(value)
    # Only escapes of ASCII are decoded, so those of other characters are spelt out. `quote_plus` makes a space a plus.
    forms = [data, json.dumps(value)[1:-1].encode(), quote_plus(data).encode(), data.hex().encode()]
    forms.append(b" ".join(b"%d" % byte for byte in data))  # This is how Go, Rust and Node print bytes.
    for before in range(3):
        # The characters at each end also hold bits of the secret's neighbours, and are left out.
        forms.append(base64.b64encode(bytes(before) + data)[-(-before * 4 // 3) : (before + len(data)) * 4 // 3])
    return {needle for form in forms if len(needle := _plain(form)[0]) >= _SHORTEST_NEEDLE}


def _plain(data: bytes) -> tuple[bytes, _Steps]:
    steps: _Steps = []

    def step(pattern: re.Pattern[bytes], after: bytes) -> bytes:
        if len(after) < len(data):
            steps.append((data, pattern))
        return after

    if b"\0" in data:
        data = step(_NULS, data.translate(None, b"\0"))
    for _ in range(_DEEPEST_ESCAPE):
        size = len(data)
        for first, pattern in _ESCAPES.items():
            if first in data:
                data = step(pattern, pattern.sub(lambda match: _meaning(match[0]), data))
        if len(data) == size:
            break
    if b"\\" in data:
        data = step(_ESCAPED_SPACE, _ESCAPED_SPACE.sub(b"", data))
    return step(_GAPS, data.translate(_FOLDED, _GAP_BYTES)), steps


@lru_cache(maxsize=4096)
def _meaning(escape: bytes) -> bytes:
    """The character that one match of `_ESCAPES` stands for. It is never longer than the escape."""
    if escape.startswith(b"&"):
        return character.encode() if (character := html.unescape(escape.decode())).isascii() else escape
    digits = escape.lstrip(b"\\")
    return bytes([int(digits, 8) if digits.isdigit() else int(digits[-2:], 16)])


def _occurrences(needles: Mapping[bytes, str], data: bytes) -> Iterator[_Span]:
    for needle, name in needles.items():
        end = 0
        while (start := data.find(needle, end)) >= 0:
            yield _Span(start, end := start + len(needle), name)


def _traced_back(spans: list[_Span], before: bytes, pattern: re.Pattern[bytes]) -> list[_Span]:
    """Where these spans were before the step that replaced `pattern`."""
    starts, ends, shifts = array("q"), array("q"), array("q", [0])
    decodes, last = pattern in _ESCAPES.values(), max(span.end for span in spans)
    for match in pattern.finditer(before):
        if (start := match.start() - shifts[-1]) >= last:
            break
        starts.append(start)
        ends.append(start + (len(_meaning(match[0])) if decodes else 0))
        shifts.append(match.end() - ends[-1])
    return [
        _Span(start + shifts[bisect_right(ends, start)], end + shifts[bisect_left(starts, end)], name)
        for start, end, name in spans
    ]


def _replaced(data: bytes, spans: list[_Span]) -> bytes:
    """The data with `${NAME}` for each span, or for each run of spans that overlap. JSON and UTF-16 stay valid."""
    pieces, done = [], 0
    for start, end, name in sorted(spans, key=lambda span: (span.start, -span.end)):
        if start >= done:
            kept, padding = data[done:start], _NULS.match(data, start + 1, end)
            pieces.append(kept.rstrip(b"\\") if data[start] in b"/\"'" else kept)
            pieces.append((padding[0] if padding else b"").join(map(_utf8, f"${{{name}}}")))
        done = max(done, end)
    return b"".join([*pieces, data[done:]])

"""Parses JSON as Python programs really write it: with NaN, Infinity and lone surrogates."""

import json
import math

import msgspec

from owed_loaders.rows import Json

_strict = msgspec.json.Decoder()


def decode(data: bytes | str) -> Json:
    """Parse into values that strict JSON can hold. Raises ValueError, or RecursionError on deep nesting.

    NaN, which marks a missing value, becomes null; an infinity becomes text; a lone surrogate becomes U+FFFD.
    """
    try:
        value: Json = _strict.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        return mended(json.loads(data))
    return value


def whole_text(text: str) -> str:
    """Replace each lone surrogate in `text`, so that it can be encoded."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def mended(value: Json) -> Json:
    """Replace everything in `value` that strict JSON can't hold, as `decode` describes."""
    if isinstance(value, str):
        return whole_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    if isinstance(value, list):
        return [mended(item) for item in value]
    if isinstance(value, dict):
        return {whole_text(key): mended(item) for key, item in value.items()}
    return value

"""From JSON as msgspec writes it to JSON as Python does, which escapes all that is not printable ASCII."""

from functools import lru_cache
from json.encoder import encode_basestring_ascii as _quoted

_ALIKE = bytes(range(0x7F))
_FEW, _RARE = 12, 80
"""Past so many bytes to escape, and one in so many, Python's own encoder is faster."""


def escaped(data: bytes) -> bytes | None:
    """`data` may be any stretch of whole characters. None if it has much to escape."""
    if data.isascii() and 0x7F not in data:
        return data
    unusual = data.translate(None, _ALIKE)
    if len(unusual) > _FEW + len(data) // _RARE:
        return None
    pieces: list[bytes] = []
    done = 0
    for plain, escape in map(_spellings, unusual.decode()):
        at = data.index(plain[0], done)
        pieces += (data[done:at], escape)
        done = at + len(plain)
    return b"".join([*pieces, data[done:]])


@lru_cache(maxsize=1024)
def _spellings(character: str) -> tuple[bytes, bytes]:
    return character.encode(), _quoted(character)[1:-1].encode()

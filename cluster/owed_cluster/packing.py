"""Lists of records cross Ray as MessagePack, which is many times faster than pickling each."""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


class Packed(list[T]):
    """It arrives as a plain list."""

    def __init__(self, kind: type[T], items: Iterable[T]) -> None:
        super().__init__(items)
        self._kind = kind

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _unpack, (self._kind, msgspec.msgpack.encode(list(self)))
        except (UnicodeError, OverflowError):  # Half of a surrogate pair, or a number past 64 bits.
            return list, (list(self),)


def _unpack(kind: type, data: bytes) -> Any:
    return _decoder(kind).decode(data)


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(list[kind])  # type: ignore[valid-type]

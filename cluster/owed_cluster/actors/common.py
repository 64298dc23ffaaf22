"""What all the actors share: their Ray options, the words for losing one, and how batches are sent to them."""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec

UNTRACED: dict[str, Any] = {"enable_task_events": False}
"""For its dashboard, Ray would keep each call for up to a second after it has ended, with the batch that it carried."""
WITHOUT_GPUS: dict[str, Any] = UNTRACED | {"num_cpus": 0, "scheduling_strategy": "SPREAD"}
"""No CPU is reserved, so that a cluster whose CPUs are all taken can't stall a run that holds its GPUs."""


def cause_of(error: Exception) -> str:
    """The cause of a Ray error, which is the last line of the traceback that its message holds."""
    return str(error).strip().rpartition("\n")[2][:300]


def actor_lost(error: Exception) -> str:
    return f"its actor was lost: {cause_of(error)}"


T = TypeVar("T")


class Packed(list[T]):
    """A list of records that crosses Ray as MessagePack, many times faster than pickled. It arrives as a plain list."""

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

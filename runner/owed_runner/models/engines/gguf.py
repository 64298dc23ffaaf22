"""GGUF files: what their header says, and which of them make up one model."""

import os
import re
import struct
from pathlib import Path
from typing import BinaryIO

import msgspec

_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LONGEST_KEY = 1 << 16


class Header(msgspec.Struct, frozen=True):
    context_length: int | None
    tensors: list[tuple[int, tuple[int, ...]]]
    """Where each starts in the file, and its shape with the outermost dimension first. In the file's order."""


def parts(file: Path) -> list[Path]:
    """All the files of a split model, from any one of them. Any other file is its own only part."""
    if not (match := _PART.fullmatch(file.name)):
        return [file]
    return [file.with_name(f"{match[1]}-{n:05}-of-{match[3]}.gguf") for n in range(1, int(match[3]) + 1)] or [file]


def read_header(data: BinaryIO) -> Header | None:
    """None for a file that is not GGUF 2 or 3, or is cut short."""
    data.seek(0)
    try:
        if data.read(4) != b"GGUF" or _integer(data, "I") not in (2, 3):
            return None
        tensor_count, setting_count = _integer(data, "Q"), _integer(data, "Q")
        settings = {_key(data): _value(data, _integer(data, "I")) for _ in range(setting_count)}
        tensors = sorted(_tensor(data) for _ in range(tensor_count))
    except (struct.error, KeyError, ValueError, OverflowError, OSError, RecursionError):
        return None
    start = data.tell() + -data.tell() % (settings.get("general.alignment") or 32)
    context = next((value for key, value in settings.items() if re.fullmatch(r"[^.]+\.context_length", key)), None)
    return Header(context, [(start + offset, shape) for offset, shape in tensors])


def _tensor(data: BinaryIO) -> tuple[int, tuple[int, ...]]:
    _key(data)
    shape = [_integer(data, "Q") for _ in range(_integer(data, "I"))]
    _integer(data, "I")  # The type of its elements.
    return _integer(data, "Q"), tuple(reversed(shape))


def _value(data: BinaryIO, kind: int) -> int | None:
    """A whole number. Any other value is skipped."""
    if kind == _STRING:
        data.seek(_integer(data, "Q"), os.SEEK_CUR)
    elif kind == _ARRAY:
        kind, count = _integer(data, "I"), _integer(data, "Q")
        if kind in _NUMBERS:
            data.seek(count * struct.calcsize(_NUMBERS[kind]), os.SEEK_CUR)
        else:
            for _ in range(count):
                _value(data, kind)
    elif _NUMBERS[kind] in "fd":
        data.seek(struct.calcsize(_NUMBERS[kind]), os.SEEK_CUR)
    else:
        return _integer(data, _NUMBERS[kind])
    return None


def _key(data: BinaryIO) -> str:
    if (length := _integer(data, "Q")) > _LONGEST_KEY:
        raise ValueError("no name is this long")
    return data.read(length).decode(errors="replace")


def _integer(data: BinaryIO, code: str) -> int:
    return int(struct.unpack(f"<{code}", data.read(struct.calcsize(code)))[0])

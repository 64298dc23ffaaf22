"""Converts columns between NumPy and Arrow through their buffers.

Arrow's own converters import pandas, which takes longer than a whole plan.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Column: TypeAlias = "pa.ChunkedArray[Any]"
Array: TypeAlias = "pa.Array[Any]"
ENUM_TYPE = pa.dictionary(pa.int32(), pa.string())


def to_arrow(values: NDArray[Any]) -> Array:
    """Convert an array of numbers, booleans, or byte strings of one size."""
    if values.dtype == np.bool_:
        return _array(pa.bool_(), len(values), np.packbits(values, bitorder="little"))
    kind = pa.binary(values.itemsize) if values.dtype.kind == "V" else pa.from_numpy_dtype(values.dtype)
    return _array(kind, len(values), np.ascontiguousarray(values).view(np.uint8))


def texts_to_arrow(texts: Sequence[bytes], large: bool = True) -> Array:
    """Convert UTF-8 texts. `large` chooses 64-bit offsets."""
    ends = np.cumsum([0, *map(len, texts)], dtype=np.int64 if large else np.int32)
    return _array(pa.large_string() if large else pa.string(), len(texts), ends, b"".join(texts))


def enum_to_arrow(codes: NDArray[np.int8], names: Sequence[str]) -> Array:
    """Convert positions in `names` to a dictionary-encoded column of those names."""
    dictionary = texts_to_arrow([name.encode() for name in names], large=False)
    return pa.DictionaryArray.from_buffers(
        ENUM_TYPE, len(codes), [None, pa.py_buffer(codes.astype(np.int32).data)], dictionary
    )  # type: ignore[list-item,unused-ignore]


def to_numpy(column: Column, dtype: str) -> NDArray[Any]:
    return np.concatenate([np.zeros(0, dtype), *(_values(chunk, dtype) for chunk in column.chunks if len(chunk))])


def codes_of(column: Column, names: Sequence[str], unknown: int) -> NDArray[np.int8]:
    """For each entry of a dictionary-encoded column, return its position in `names`, or else `unknown`."""
    parts = [np.zeros(0, np.int8)]
    for chunk in filter(len, column.chunks):
        codes = [names.index(name) if name in names else unknown for name in chunk.dictionary.to_pylist()]  # type: ignore[attr-defined]
        parts.append(np.array(codes, np.int8)[_values(chunk.indices, "i4")])  # type: ignore[attr-defined]
    return np.concatenate(parts)


class Texts:
    """A column of text that stays in Arrow's buffers. Only the entries that are asked for are copied out."""

    def __init__(self, column: Column) -> None:
        whole: Any = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        self._ends = np.frombuffer(whole.buffers()[1], np.int64)[whole.offset :]
        self._data = memoryview(whole.buffers()[2] or b"")
        self.nbytes = len(self._data)

    def take(self, rows: NDArray[np.int64]) -> list[bytes | None]:
        data = self._data
        return [
            bytes(data[start:end])
            for start, end in zip(self._ends[rows].tolist(), self._ends[rows + 1].tolist(), strict=True)
        ]


def _values(chunk: Any, dtype: str) -> NDArray[Any]:
    if dtype == "?":
        values = np.unpackbits(np.frombuffer(chunk.buffers()[1], np.uint8), bitorder="little").view(np.bool_)
        return values[chunk.offset : chunk.offset + len(chunk)]
    return np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * np.dtype(dtype).itemsize)


def _array(kind: pa.DataType, length: int, *buffers: Any) -> Array:
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])  # type: ignore[list-item,unused-ignore]

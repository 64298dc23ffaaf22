"""Between NumPy and Arrow, by their buffers. Arrow's own converters import pandas, which takes longer than a plan."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Column: TypeAlias = "pa.ChunkedArray[Any]"
Array: TypeAlias = "pa.Array[Any]"
WORDS = pa.dictionary(pa.int32(), pa.string())


def to_arrow(values: NDArray[Any]) -> Array:
    """Numbers, booleans, or bytes of one size."""
    if values.dtype == np.bool_:
        return _array(pa.bool_(), len(values), np.packbits(values, bitorder="little"))
    kind = pa.binary(values.itemsize) if values.dtype.kind == "V" else pa.from_numpy_dtype(values.dtype)
    return _array(kind, len(values), np.ascontiguousarray(values).view(np.uint8))


def texts_to_arrow(texts: Sequence[bytes], large: bool = True) -> Array:
    ends = np.cumsum([0, *map(len, texts)], dtype=np.int64 if large else np.int32)
    return _array(pa.large_string() if large else pa.string(), len(texts), ends, b"".join(texts))


def words_to_arrow(codes: NDArray[np.int8], words: Sequence[str]) -> Array:
    dictionary = texts_to_arrow([word.encode() for word in words], large=False)
    return pa.DictionaryArray.from_buffers(
        WORDS, len(codes), [None, pa.py_buffer(codes.astype(np.int32).data)], dictionary
    )  # type: ignore[list-item,unused-ignore]


def to_numpy(column: Column, dtype: str) -> NDArray[Any]:
    return np.concatenate([np.zeros(0, dtype), *(_values(chunk, dtype) for chunk in column.chunks if len(chunk))])


def codes_of(column: Column, words: Sequence[str], unknown: int) -> NDArray[np.int8]:
    """For each entry of a column of words, its position in `words`."""
    parts = [np.zeros(0, np.int8)]
    for chunk in filter(len, column.chunks):
        codes = [words.index(word) if word in words else unknown for word in chunk.dictionary.to_pylist()]  # type: ignore[attr-defined]
        parts.append(np.array(codes, np.int8)[_values(chunk.indices, "i4")])  # type: ignore[attr-defined]
    return np.concatenate(parts)


class Texts:
    """A column of text, from which entries are copied as they are asked for."""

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

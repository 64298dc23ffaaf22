"""Reads rows from Parquet files and Arrow tables, giving a JSON form to each value that JSON lacks."""

import base64
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import types

from owed_loaders import lenient_json
from owed_loaders.errors import InputError, short_reason
from owed_loaders.formats import column_marks
from owed_loaders.formats.json_rows import parse_value
from owed_loaders.rows import MAX_DEPTH, MAX_SIZE, Json, Located, too_deep, too_large

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

BATCH_ROWS = 2048
_BATCH_BYTES = 4 << 20
_FEWEST_ROWS = 8
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_Convert = Callable[[Any], Json]


def read_parquet(stream: IO[bytes], name: str) -> Iterator[Located]:
    try:
        file = open_parquet(stream)
        yield from read_batches(file.schema_arrow, parquet_batches(file), name)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{name} can't be read as Parquet ({short_reason(error)}). "
            "Copy it again, or set `format` if it is something else."
        ) from None


def open_parquet(source: IO[bytes] | Path) -> "ParquetFile":
    """Open it to be read a page at a time. By default pyarrow reads a whole row group, which may be the whole file."""
    import pyarrow.parquet as pq

    return pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 20)


def parquet_batches(file: "ParquetFile") -> Iterator[pa.RecordBatch]:
    """Its rows in batches of a few MiB.

    The first rows are measured, since the metadata counts a value that many rows share only once.
    """
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_sizes = [group.total_byte_size // max(1, group.num_rows) for group in groups]
    sample = itertools.islice(file.iter_batches(_FEWEST_ROWS, use_threads=False), 1)
    row_sizes += map(_row_bytes, sample)
    return file.iter_batches(_rows_in_a_batch(max(row_sizes, default=0)), use_threads=False)


def _rows_in_a_batch(row_bytes: int) -> int:
    return max(_FEWEST_ROWS, min(BATCH_ROWS, _BATCH_BYTES // max(1, row_bytes)))


def _row_bytes(batch: pa.RecordBatch) -> int:
    """The mean size of its rows. A column's dictionary is left out, since it is the same in a batch of any size."""
    return (batch.nbytes - batch.slice(0, 1).nbytes) // max(1, len(batch) - 1)


def _small_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, in batches that are small enough to be turned into Python's objects at once."""
    for batch in batches:
        rows = _rows_in_a_batch(_row_bytes(batch))
        yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


def read_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch], file: str) -> Iterator[Located]:
    """Yield the rows of an Arrow table, without the index column that pandas adds."""
    kept = [index for index, name in enumerate(schema.names) if not _PANDAS_INDEX.fullmatch(name)]
    names = [schema.names[index].strip() for index in kept]
    if "" in names:
        raise InputError(f"{file}: column {kept[names.index('')] + 1} has a blank name. Name it or remove it.")
    column_marks.check_names(names, file)
    converters = [
        _converter(schema.types[index], f"{file}, column {name!r}", depth=1)
        for index, name in zip(kept, names, strict=True)
    ]
    return column_marks.restore_rows(_rows((batch.select(kept) for batch in batches), names, converters, file), names)


def _rows(
    batches: Iterable[pa.RecordBatch], names: list[str], converters: list[_Convert | None], file: str
) -> Iterator[Located]:
    number = 0
    for batch in _small_batches(batches):
        if batch.nbytes > MAX_SIZE:
            for index in range(len(batch)):
                if batch.slice(index, 1).nbytes > MAX_SIZE:
                    raise too_large(f"{file}, row {number + index + 1}")
        columns = [_values(*each, file, number) for each in zip(batch.columns, names, converters, strict=True)]
        for cells in zip(*columns, strict=True):
            number += 1
            yield Located(dict(zip(names, cells, strict=False)), file, number, False)


def _values(column: "pa.Array[Any]", name: str, convert: _Convert | None, file: str, before: int) -> list[Json]:
    """Convert one column of a batch. If that fails, retry value by value to name the row in the error."""
    try:
        values = column.to_pylist()
        return values if convert is None else [_apply(convert, value) for value in values]
    except (ValueError, OverflowError, RecursionError, KeyError) as error:
        if len(column) > 1:
            for index in range(len(column)):
                _values(column.slice(index, 1), name, convert, file, before + index)
        raise InputError(
            f"{file}, row {before + 1}: the value of {name!r} can't be read ({short_reason(error)}). Mend or remove it."
        ) from None


def scalar_as_json(value: Any, place: str) -> Json:
    """A Python value, such as a date or pandas' mark of a missing one, as it would be read from a table."""
    try:
        column = pa.array([value], from_pandas=True)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        raise InputError(
            f"{place}: a {type(value).__name__} has no JSON form. Convert the column to text, or remove it."
        ) from None
    converted: Json = _apply(_converter(column.type, place, depth=1), column.to_pylist()[0])
    return converted


def _apply(convert: _Convert | None, value: Any) -> Any:
    return value if convert is None or value is None else convert(value)


def _converter(arrow_type: Any, place: str, depth: int) -> _Convert | None:
    """A function that turns a value of this Arrow type into JSON, or None if it is JSON already."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        known: dict[str, _Convert] = {"arrow.json": parse_value, "arrow.uuid": str, "arrow.bool8": bool}
        return known.get(arrow_type.extension_name) or _converter(arrow_type.storage_type, place, depth)
    if types.is_dictionary(arrow_type):
        return _converter(arrow_type.value_type, place, depth)
    if types.is_nested(arrow_type) and not types.is_union(arrow_type):
        if depth >= MAX_DEPTH:
            raise too_deep(place)
        return _nested_converter(arrow_type, place, depth + 1)
    for tests, convert in _SCALARS:
        if any(test(arrow_type) for test in tests):
            return convert
    raise InputError(f"{place}: the type {arrow_type} has no JSON form. Convert the column to text, or remove it.")


def _nested_converter(arrow_type: Any, place: str, depth: int) -> _Convert | None:
    if types.is_struct(arrow_type):
        fields = {field.name: _converter(field.type, place, depth) for field in arrow_type}
        if not any(fields.values()):
            return None
        return lambda value: {name: _apply(convert, value[name]) for name, convert in fields.items()}
    if types.is_map(arrow_type):
        key, item = _converter(arrow_type.key_type, place, depth), _converter(arrow_type.item_type, place, depth)
        return lambda pairs: _mapping([(_apply(key, one), _apply(item, two)) for one, two in pairs])
    inner = _converter(arrow_type.value_type, place, depth)
    return None if inner is None else lambda values: [_apply(inner, value) for value in values]


def _mapping(pairs: list[tuple[Json, Json]]) -> Json:
    found = {str(key): value for key, value in pairs}
    if len(found) != len(pairs):
        raise ValueError("a map has the same key twice")
    return found


def _bytes(data: bytes) -> str:
    try:
        # Some writers store text without saying so.
        return data.decode()
    except UnicodeDecodeError:
        return f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"


def _narrow_float(width: str) -> _Convert:
    def shortest(value: float) -> Json:
        import numpy as np

        # The 32-bit 0.1 is 0.10000000149011612 when widened, which is not what anyone wrote.
        return lenient_json.mended(float(str(np.dtype(width).type(value))))

    return shortest


_SCALARS: list[tuple[list[Callable[[Any], bool]], _Convert | None]] = [
    ([types.is_string, types.is_large_string, types.is_string_view], None),
    ([types.is_integer, types.is_boolean, types.is_null], None),
    ([types.is_float64], lenient_json.mended),
    ([types.is_float32], _narrow_float("float32")),
    ([types.is_float16], _narrow_float("float16")),
    ([types.is_date, types.is_time, types.is_timestamp], lambda value: value.isoformat()),
    ([types.is_duration], lambda value: value.total_seconds()),
    ([types.is_decimal], lambda value: format(value, "f")),
    ([types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view], _bytes),
]

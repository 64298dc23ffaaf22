"""Writes Parquet files and Hugging Face folders, in natural Arrow types wherever those lose nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from owed_loaders.locations.saved_dataset import quiet_datasets
from owed_loaders.rows import Json
from owed_loaders.saving.layout import Spool, is_plain_name, plan_layout

_Shape: TypeAlias = "type | list[_Shape] | dict[str, _Shape] | None"
"""A column's type, judged from its values so far. None means that they have all been null, so anything fits."""

_MAX_NESTING = 8
_BATCH_BYTES = 8_000_000
_SCALARS: dict[type | None, pa.DataType] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    None: pa.string(),
}


class _NoArrowType(Exception):
    """No Arrow type holds all of a column's values exactly, so it is stored as JSON text."""


def write_parquet(spool: Spool, path: Path) -> None:
    schema, batches = _table(spool)
    with pq.ParquetWriter(path, schema, compression="zstd", write_page_checksum=True) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_dataset(spool: Spool, path: Path) -> None:
    schema, batches = _table(spool)
    table = path.with_name("table.arrow")
    with pa.ipc.new_stream(str(table), schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    with quiet_datasets() as datasets:
        datasets.Dataset.from_file(str(table)).save_to_disk(str(path))


def _table(spool: Spool) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Infer the schema from all the rows, and return it with the rows in batches."""
    shapes: dict[str, _Shape] = {}

    def fits(key: str, value: Json) -> bool:
        if type(value) is str and shapes.get(key) is str:
            return True
        try:
            shapes[key] = _widened(shapes.get(key), value, 0)
        except _NoArrowType:
            return False
        return True

    table = plan_layout(spool, fits, keeps_blank_rows=True)
    kinds = [pa.string() if key in table.as_json else _arrow_type(shapes[key]) for key in table.keys]
    schema = pa.schema(list(zip(table.names, [*kinds, pa.string()], strict=False)))
    return schema, _batches(table.records(spool), spool.sizes, schema)


def _batches(records: Iterator[list[Json]], sizes: Sequence[int], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    pending: list[list[Json]] = []
    total = 0
    for number, (record, size) in enumerate(zip(records, sizes, strict=True), 1):
        pending.append(record)
        total += size + len(record)
        if total > _BATCH_BYTES or number == len(sizes):
            columns = zip(zip(*pending, strict=True), schema.types, strict=True)
            yield pa.record_batch([pa.array(values, kind) for values, kind in columns], schema=schema)
            pending, total = [], 0


def _widened(shape: _Shape, value: Json, depth: int) -> _Shape:
    """Widen `shape` to hold `value` too, or raise _NoArrowType.

    The fit must be exact, since Arrow would turn 1 into 1.0, and fill in or reorder an object's keys.
    """
    if value is None:
        return shape
    if isinstance(value, list):
        if depth == _MAX_NESTING or not (shape is None or isinstance(shape, list)):
            raise _NoArrowType
        inner = shape[0] if shape else None
        for item in value:
            inner = _widened(inner, item, depth + 1)
        return [inner]
    if isinstance(value, dict):
        if shape is None and depth < _MAX_NESTING and value and all(map(is_plain_name, value)):
            shape = dict.fromkeys(value)
        if not isinstance(shape, dict) or list(shape) != list(value):
            raise _NoArrowType
        return {key: _widened(shape[key], item, depth + 1) for key, item in value.items()}
    kind = type(value)
    if (shape is not None and shape is not kind) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        raise _NoArrowType
    return kind


def _arrow_type(shape: _Shape) -> pa.DataType:
    if isinstance(shape, list):
        return pa.list_(_arrow_type(shape[0]))
    if isinstance(shape, dict):
        return pa.struct([(key, _arrow_type(inner)) for key, inner in shape.items()])
    return _SCALARS[shape]

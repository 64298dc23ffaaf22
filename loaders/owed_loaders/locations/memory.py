"""Reads rows that a program holds in memory: dicts, a pandas DataFrame, an Arrow table or a `datasets.Dataset`.

They come out as they would from a Parquet or JSONL file of the same data, so either form gives the same keys.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from owed_loaders import lenient_json
from owed_loaders.errors import InputError
from owed_loaders.formats import arrow, column_marks
from owed_loaders.locations.saved_dataset import checked_split
from owed_loaders.rows import MAX_DEPTH, Json, Located, too_deep
from owed_loaders.spec import Source


def read(table: Any, source: Source) -> Iterator[Located]:
    """Yield the rows of `table`. The source's location is only a name for messages."""
    name = source.location
    if _is_a(table, "datasets", "DatasetDict") or _is_a(table, "datasets", "IterableDatasetDict"):
        source.allow_only("split", name=name, kind="a DatasetDict")
        table = table[checked_split(source, table)]
    else:
        source.allow_only(name=name, kind="in memory")
    located = None
    for located in _rows(table, name):
        yield located
    if located is None:
        raise InputError(f"{name} has no rows. Give at least one.")


def _rows(table: Any, name: str) -> Iterator[Located]:
    if _is_a(table, "pandas", "DataFrame"):
        return _from_dicts(_records(table, name), name)
    if _is_a(table, "datasets", "Dataset") and table.format["type"] != "custom":
        # Its own table would ignore `select`, `filter` and `shuffle`, which only note the rows' positions.
        parts = table.with_format("arrow").iter(arrow.BATCH_ROWS)
        return arrow.read_batches(table.data.schema, (each for part in parts for each in part.to_batches()), name)
    if isinstance(table, pa.Table):
        return arrow.read_batches(table.schema, table.to_batches(), name)
    if isinstance(table, Mapping) or not isinstance(table, Iterable):
        raise InputError(f"{name} is no table. Give a list with a dict for each task, a DataFrame or a Dataset.")
    return _from_dicts(table, name)


def _is_a(value: object, package: str, kind: str) -> bool:
    """A package that is not imported yet can't have made the value, so it stays unimported."""
    return package in sys.modules and isinstance(value, getattr(sys.modules[package], kind))


def _records(frame: Any, name: str) -> Iterator[dict[str, object]]:
    """Arrow would refuse a column of mixed types, and `to_dict` would widen 32-bit floats. A named index is kept."""
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(level=levels) if levels else frame
    names = [str(column).strip() for column in frame.columns]
    column_marks.check_names(names, name)
    columns = [list(column.array) for _, column in frame.items()]
    return (dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True))


def _from_dicts(rows: Iterable[object], name: str) -> Iterator[Located]:
    for number, row in enumerate(rows, 1):
        place = f"{name}, row {number}"
        if not isinstance(row, Mapping):
            raise InputError(f'{place} is a {type(row).__name__}. Each task must be a dict, like {{"question": "…"}}.')
        converted = {_key(key): _as_json(value, f"{place}, column {key!r}", 1) for key, value in row.items()}
        yield Located(converted, name, number, False)


def _key(key: object) -> str:
    return lenient_json.whole_text(str(key))


def _as_json(value: object, place: str, depth: int) -> Json:
    if isinstance(value, np.generic) and value.dtype.kind in "biuU":
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return lenient_json.whole_text(str.__str__(value))  # An enum's own `str` would give its name.
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else lenient_json.mended(float(value))
    if isinstance(value, Mapping | list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        if depth >= MAX_DEPTH:
            raise too_deep(place)
        if isinstance(value, Mapping):
            return {_key(key): _as_json(item, place, depth + 1) for key, item in value.items()}
        return [_as_json(item, place, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        raise InputError(f"{place}: a set has no fixed order, so its prompt would not be the same twice. Sort it.")
    return arrow.scalar_as_json(value, place)

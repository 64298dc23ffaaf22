"""Lays out the rows of `owed export` as a table, and writes that as JSON Lines, CSV or Parquet."""

import csv
import dataclasses
import io
import itertools
import os
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, Self, TypeAlias, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from owed_loaders.errors import InputError, listing
from owed_runner.display.notebook import data_frame
from owed_runner.results.cell_rows import CellRow
from owed_runner.results.output import whole_file
from owed_runner.results.trials import TrialRow

if TYPE_CHECKING:
    import pandas as pd

AnyRow = TypeVar("AnyRow", TrialRow, CellRow)
FlatRow: TypeAlias = dict[str, Any]
"""A row's values, by column."""

_PREFIXES = {"graders": "score_", "metrics": "metric_", "pass_at": "pass_at_", "pass_all": "pass_all_"}
"""The fields that become a column for each of their keys, and how those columns' names begin.

No field's name begins so. A user's name can therefore neither collide with one, nor start a spreadsheet's formula.
"""
_NESTED = {"task", "grades", "errors", "targets", "transcript", "files", "tool_calls"}
_TYPES: dict[object, pa.DataType] = {
    annotation: arrow_type
    for plain, arrow_type in ((bool, pa.bool_()), (int, pa.int64()), (float, pa.float64()))
    for annotation in (plain, plain | None)
}
"""A column's type in Parquet, by its field's annotation. Any other is text."""
_OWN_TYPES: dict[str, pa.DataType] = {"repeat": pa.int32(), "tries": pa.int32(), "time": pa.timestamp("ms", "UTC")}
_GROUP_ROWS, _GROUP_BYTES = 1024, 16 << 20
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
_NUMBER = re.compile(r"-\d+(\.\d+)?")


@dataclass(frozen=True)
class Exported:
    """The file that `owed export` wrote, and how many rows it has."""

    file: str
    rows: int


@dataclass(frozen=True)
class Table(Generic[AnyRow]):
    """An iterator over the rows of an export, which can be read once. Its columns are known before any row is."""

    row_type: type[AnyRow]
    rows: Iterator[AnyRow]
    keys: Mapping[str, Sequence[str]]
    """For each field that becomes several columns, the keys that any row may have in it."""
    left_out: Collection[str] = ()
    """The fields that get no column."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> AnyRow:
        return next(self.rows)

    def close(self) -> None:
        """Give up the rows that have not been read, as a generator does."""
        if isinstance(self.rows, Generator):
            self.rows.close()

    def to_pandas(self) -> "pd.DataFrame":
        """The rows that have not been read yet, with the columns that a file of them has."""
        return data_frame(self.flat_rows(), self.types)

    @property
    def types(self) -> dict[str, pa.DataType]:
        """Each column's type in Parquet, in order."""
        types = {
            field.name: _OWN_TYPES.get(field.name, _TYPES.get(field.type, pa.large_string()))
            for field in self._plain_fields()
        }
        return types | {column: pa.float64() for column, _, _ in self._keyed_columns()}

    def flat_rows(self) -> Iterator[FlatRow]:
        """The rows as JSON Lines has them. Each has every column."""
        plain = [field.name for field in self._plain_fields()]
        keyed = self._keyed_columns()
        for row in self.rows:
            values = {column: getattr(row, column) for column in plain}
            for column, field, key in keyed:
                values[column] = getattr(row, field).get(key)
            yield values

    def _plain_fields(self) -> list[dataclasses.Field[Any]]:
        return [each for each in dataclasses.fields(self.row_type) if each.name not in (*self.keys, *self.left_out)]

    def _keyed_columns(self) -> list[tuple[str, str, str]]:
        return [(_PREFIXES[field] + key, field, key) for field, keys in self.keys.items() for key in keys]


def trial_table(rows: Iterator[TrialRow], graders: Iterable[str], has_tools: bool) -> Table[TrialRow]:
    """A table of trials, with a column for each of `graders`, which must cover all the rows' benchmarks.

    `has_tools` says whether any of those benchmarks offers tools.
    """
    return Table(TrialRow, rows, {"graders": list(dict.fromkeys(graders))}, () if has_tools else ("tool_calls",))


def cell_table(rows: Sequence[CellRow], left_out: Collection[str] = ()) -> Table[CellRow]:
    keys = {field: list(dict.fromkeys(key for row in rows for key in getattr(row, field))) for field in _PREFIXES}
    return Table(CellRow, iter(rows), keys, left_out)


def write_jsonl(rows: Iterable[FlatRow], types: Mapping[str, pa.DataType], file: BinaryIO) -> None:
    encoder = msgspec.json.Encoder()
    file.writelines(encoder.encode_lines([row]) for row in rows)


def write_csv(rows: Iterable[FlatRow], types: Mapping[str, pa.DataType], file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(types)
    writer.writerows([_csv_cell(_table_cell(row, column)) for column in types] for row in rows)
    text.detach()


def write_parquet(rows: Iterable[FlatRow], types: Mapping[str, pa.DataType], file: BinaryIO) -> None:
    schema = pa.schema(types.items())
    with_times_as_text = pa.schema(
        (column, pa.string() if pa.types.is_timestamp(kind) else kind) for column, kind in types.items()
    )
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in _batches(rows):
            columns = {column: [_table_cell(row, column) for row in batch] for column in types}
            writer.write_table(pa.table(columns, with_times_as_text).cast(schema))


_WRITERS = {".jsonl": write_jsonl, ".csv": write_csv, ".parquet": write_parquet}


def writer_for(path: Path) -> Callable[[Table[Any]], Exported]:
    """Choose the format by the suffix of `path`, and return a function that writes a table there.

    A bad path is refused at once.
    """
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the name must end in one of {listing(_WRITERS)}.")
    if not os.path.isdir(path.parent):
        raise InputError(f"{path} can't be written ({path.parent} is not a folder). Choose another place.")

    def write_whole(table: Table[Any]) -> Exported:
        counter = itertools.count()
        with whole_file(path) as file:
            write((row for row, _ in zip(table.flat_rows(), counter, strict=False)), table.types, file)
        return Exported(str(path), next(counter))

    return write_whole


def _batches(rows: Iterable[FlatRow]) -> Iterator[list[FlatRow]]:
    """The rows by Parquet's row groups, which are short if the rows are long."""
    batch, size = list[FlatRow](), 0
    for row in rows:
        batch.append(row)
        size += len(msgspec.json.encode(row))
        if len(batch) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _table_cell(row: FlatRow, column: str) -> object:
    """A column's value for CSV or Parquet, where nested values are JSON text and an id is always text."""
    value = row[column]
    if column in _NESTED:
        return msgspec.json.encode(value).decode()
    return str(value) if column == "id" else value


def _csv_cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, so such text gets a leading apostrophe.

    Booleans are lower case.
    """
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return str(value).lower() if isinstance(value, bool) else value

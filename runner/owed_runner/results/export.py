"""Writes trials to a file for `owed export`, as JSON Lines, CSV or Parquet."""

import csv
import dataclasses
import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from owed_loaders.errors import InputError, listing
from owed_runner.results.output import whole_file
from owed_runner.results.trials import TrialRow

_COLUMNS = [field.name for field in dataclasses.fields(TrialRow)]
_NESTED = {"task", "grades", "errors", "targets", "transcript", "files"}
_NOT_TEXT: dict[str, pa.DataType] = {
    "repeat": pa.int32(),
    "passed": pa.bool_(),
    "tries": pa.int32(),
    "seconds": pa.float64(),
    "truncated": pa.bool_(),
}
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
_NUMBER = re.compile(r"-\d+(\.\d+)?")


@dataclasses.dataclass(frozen=True)
class Exported:
    """The file that `owed export` wrote, and how many rows it has."""

    file: str
    rows: int


def write_jsonl(rows: Iterable[TrialRow], file: BinaryIO) -> None:
    encoder = msgspec.json.Encoder()
    for batch in _batches(rows):
        file.write(encoder.encode_lines(batch))


def write_csv(rows: Iterable[TrialRow], file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([_csv_cell(_table_cell(row, column)) for column in _COLUMNS] for row in rows)
    text.detach()


def write_parquet(rows: Iterable[TrialRow], file: BinaryIO) -> None:
    schema = pa.schema([(column, _NOT_TEXT.get(column, pa.large_string())) for column in _COLUMNS])
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in _batches(rows):
            writer.write_table(
                pa.table({column: [_table_cell(row, column) for row in batch] for column in _COLUMNS}, schema)
            )


_WRITERS = {".jsonl": write_jsonl, ".csv": write_csv, ".parquet": write_parquet}


def writer_for(path: Path) -> Callable[[Iterable[TrialRow]], Exported]:
    """Choose the format by the suffix of `path`, and return a function that writes rows there.

    A bad path is refused at once.
    """
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the name must end in one of {listing(_WRITERS)}.")
    if not os.path.isdir(path.parent):
        raise InputError(f"{path} can't be written ({path.parent} is not a folder). Choose another place.")

    def write_whole(rows: Iterable[TrialRow]) -> Exported:
        counter = itertools.count()
        with whole_file(path) as file:
            write((row for row, _ in zip(rows, counter, strict=False)), file)
        return Exported(str(path), next(counter))

    return write_whole


def _batches(rows: Iterable[TrialRow]) -> Iterator[list[TrialRow]]:
    remaining = iter(rows)
    while batch := list(itertools.islice(remaining, 1024)):
        yield batch


def _table_cell(row: TrialRow, column: str) -> object:
    """A field's value for CSV or Parquet, where nested values are JSON text and an id is always text."""
    value = getattr(row, column)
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

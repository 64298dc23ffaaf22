"""Saves rows so that loading them gives exactly the same rows.

`save_rows` copies the rows to a temporary file, writes the output beside its target, and renames it into place.
`layout.py` decides the columns of a table. The writers for JSON, JSONL, CSV and TSV are here, and those for Parquet and
Hugging Face folders are in `arrow.py`, which is imported on demand because it needs pyarrow.
"""

import contextlib
import csv
import gzip
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import IO, cast

from owed_loaders.errors import InputError, short_reason, suggest
from owed_loaders.formats import format_of
from owed_loaders.formats.detect import read_file
from owed_loaders.rows import Json, Row
from owed_loaders.saving.layout import Layout, Spool, encode, is_formula, plan_layout
from owed_loaders.spec import Findings, Source
from owed_loaders.urls import is_url

__all__ = ["save_rows"]

_FORMATS = ("jsonl", "json", "csv", "tsv", "parquet", "hf")


def save_rows(rows: Iterable[Row], path: Path, format: str | None = None) -> int:
    """Write all the rows or none, and return their count. A path with no suffix becomes a Hugging Face folder."""
    name = str(path)
    if is_url(name) or name.startswith("hf:"):
        raise InputError(f"can't save to {name}: only a path on disk will do. Save there, then upload it.")
    format = _output_format(Path(path), format)
    gzipped = name.lower().endswith(".gz")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    try:
        _check_target(target, name, format)
        with tempfile.TemporaryFile() as file:
            # All rows are read before the target is touched, so it may be their source.
            spool = Spool(rows, file, name)
            with _replacing(target) as temporary:
                _write(spool, temporary, format, gzipped)
            return spool.count
    except OSError as error:
        raise InputError(f"can't save to {name} ({short_reason(error)}). Mend that, or choose another path.") from None


def _output_format(path: Path, given: str | None) -> str:
    format = given or (format_of(path.name) if path.suffix else "hf")
    if format is None:
        raise InputError(
            f"can't tell a format from the name {path}. End it in .jsonl, .json, .csv, .tsv or .parquet, "
            "or give it no suffix for a Hugging Face folder."
        )
    if format not in _FORMATS:
        raise InputError(f'can\'t save in the format "{format}". {suggest(format, _FORMATS)}')
    if format in ("parquet", "hf") and path.suffix.lower() == ".gz":
        raise InputError(f"can't save to {path}: only text formats are gzipped. Drop the .gz.")
    return format


def _write(spool: Spool, temporary: Path, format: str, gzipped: bool) -> None:
    if format in ("parquet", "hf"):
        from owed_loaders.saving import arrow

        (arrow.write_parquet if format == "parquet" else arrow.write_dataset)(spool, temporary)
    elif format in ("csv", "tsv"):
        _write_delimited(spool, temporary, format, gzipped)
    else:
        _write_json(spool, temporary, format, gzipped)


def _check_target(target: Path, name: str, format: str) -> None:
    """Refuse to replace anything but a file, or a folder that holds only one saved dataset."""
    if not target.exists():
        return
    if format != "hf":
        if not target.is_file():
            raise InputError(f"can't save to {name}: it is there already and is not a file. Choose another path.")
        return
    if not target.is_dir():
        raise InputError(f"can't save a Hugging Face folder to {name}: a file has that name. Choose another path.")
    names = set(os.listdir(target)) - {".DS_Store"}
    own = {"state.json", "dataset_info.json"}
    if names and not (own <= names and all(each.endswith(".arrow") for each in names - own)):
        raise InputError(
            f"can't save to {name}: the folder holds more than one saved dataset's own files, which would be lost. "
            "Choose a new folder."
        )


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside the target, which replaces the target if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".owed-", dir=target.parent))
    temporary, old = scratch / "new", scratch / "old"
    try:
        yield temporary
        for written in temporary.iterdir() if temporary.is_dir() else [temporary]:
            with written.open("rb") as file:
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        if target.is_dir():
            # A rename can't replace a folder that holds files, so the old one is moved aside first.
            target.rename(old)
        temporary.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(scratch, ignore_errors=True)


def _write_json(spool: Spool, path: Path, format: str, gzipped: bool) -> None:
    with _open_output(path, gzipped) as stream:
        if format == "jsonl":
            stream.writelines(spool.lines())
            return
        for index, line in enumerate(spool.lines()):
            stream.write((b",\n" if index else b"[\n") + line[:-1])
        stream.write(b"\n]\n")


def _write_delimited(spool: Spool, path: Path, format: str, gzipped: bool) -> None:
    """Write the plainest table that reads back the same.

    The reader guesses the dialect and the header, so the only sure test is to read the file back.
    """
    plain = plan_layout(spool, _is_plain_text, keeps_blank_rows=False)
    for table, quote_all in (plain, False), (plain, True), (replace(plain, as_json=set(plain.keys)), False):
        # Excel takes a file without a byte-order mark for the system's own encoding.
        encoding = "utf-8" if spool.is_ascii else "utf-8-sig"
        with _open_output(path, gzipped) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            _write_table(text, table, spool, "," if format == "csv" else "\t", quote_all)
        if _reads_back(path, format, spool):
            return
    raise InputError(f"can't save to {spool.name}: these rows don't survive as {format.upper()}. Use JSONL.")


def _is_plain_text(_key: str, value: Json) -> bool:
    return isinstance(value, str) and "\0" not in value and not is_formula(value)


def _write_table(text: IO[str], table: Layout, spool: Spool, separator: str, quote_all: bool) -> None:
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    writer.writerow(table.names)
    writer.writerows(table.records(spool))


def _reads_back(path: Path, format: str, spool: Spool) -> bool:
    findings, name = Findings(), f"saved.{format}"
    with path.open("rb") as stream:
        loaded = (encode(task.row) + b"\n" for task in read_file(stream, name, Source(name), findings))
        try:
            return all(one == two for one, two in zip_longest(loaded, spool.lines())) and not findings.notices
        except InputError:
            return False


@contextlib.contextmanager
def _open_output(path: Path, gzipped: bool) -> Iterator[IO[bytes]]:
    with path.open("wb") as stream:
        if not gzipped:
            yield stream
            return
        # With no name or time inside, the same rows give the same bytes.
        with gzip.GzipFile("", "wb", 6, stream, mtime=0) as compressor, io.BufferedWriter(compressor) as buffered:
            yield cast(IO[bytes], buffered)

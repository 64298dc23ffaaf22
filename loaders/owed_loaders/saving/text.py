"""Writing JSONL, JSON, CSV and TSV."""

import contextlib
import csv
import gzip
import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import IO, cast

from owed_loaders import file
from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_loaders.saving import layout
from owed_loaders.saving.layout import Layout
from owed_loaders.saving.spool import Spool, encode
from owed_loaders.source import Findings, Source


def write_json(spool: Spool, path: Path, format: str, packed: bool) -> None:
    with _created(path, packed) as stream:
        if format == "jsonl":
            stream.writelines(spool.lines())
            return
        for index, line in enumerate(spool.lines()):
            stream.write((b",\n" if index else b"[\n") + line[:-1])
        stream.write(b"\n]\n")


def write_delimited(spool: Spool, path: Path, format: str, packed: bool) -> None:
    """Write the plainest table that reads back the same. The reader guesses at much, so only reading shows that."""
    plain = layout.plan(spool, _is_plain_text, keeps_blank_rows=False)
    for table, quote_all in (plain, False), (plain, True), (replace(plain, as_json=set(plain.keys)), False):
        # Excel takes a file without a byte-order mark for the system's own encoding.
        encoding = "utf-8" if spool.is_ascii else "utf-8-sig"
        with _created(path, packed) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            _write_table(text, table, spool, "," if format == "csv" else "\t", quote_all)
        if _reads_back(path, format, spool):
            return
    raise InputError(f"can't save to {spool.name}: these rows don't survive as {format.upper()}. Use JSONL.")


def _is_plain_text(_key: str, value: Json) -> bool:
    return isinstance(value, str) and "\0" not in value and not layout.is_formula(value)


def _write_table(text: IO[str], table: Layout, spool: Spool, separator: str, quote_all: bool) -> None:
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    writer.writerow(table.names)
    writer.writerows(table.records(spool))


def _reads_back(path: Path, format: str, spool: Spool) -> bool:
    findings, name = Findings(), f"saved.{format}"
    with path.open("rb") as stream:
        loaded = (encode(task.row) + b"\n" for task in file.read(stream, name, Source(name), findings))
        try:
            return all(one == two for one, two in zip_longest(loaded, spool.lines())) and not findings.notices
        except InputError:
            return False


@contextlib.contextmanager
def _created(path: Path, packed: bool) -> Iterator[IO[bytes]]:
    with path.open("wb") as stream:
        if not packed:
            yield stream
            return
        # With no name or time inside, the same rows give the same bytes.
        with gzip.GzipFile("", "wb", 6, stream, mtime=0) as packer, io.BufferedWriter(packer) as buffered:
            yield cast(IO[bytes], buffered)

"""One file to its rows: unpack it, tell its format, and hand it to that format's reader."""

import contextlib
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, cast

from owed_loaders.errors import InputError
from owed_loaders.formats import json_document, jsonl
from owed_loaders.formats.names import format_of
from owed_loaders.formats.text import Text
from owed_loaders.rows import Located
from owed_loaders.source import Findings, Source, cause

_EXPORT = "Export the sheet as CSV."
_UNPACK = "Unpack it, or pack it with gzip."
_OTHER_FILES = {
    b"PK\x03\x04": ("an Excel workbook or a zip archive", "Export the sheet as CSV, or unpack the archive."),
    b"\xd0\xcf\x11\xe0": ("an old Excel workbook", _EXPORT),
    b"\x28\xb5\x2f\xfd": ("packed with zstd", _UNPACK),
    b"\xfd7zXZ\0": ("packed with xz", _UNPACK),
    b"BZh91AY&SY": ("packed with bzip2", _UNPACK),
    b"ARROW1\0": ("an Arrow file", "Save it as Parquet."),
    b"\xff\xff\xff\xff": ("an Arrow file", "Name the folder that `save_to_disk` wrote."),
    b"```": ("text in a Markdown fence", "Remove the first and last lines."),
    b"%PDF-": ("a PDF", "Export the tasks as JSONL or CSV."),
    b"version https://git-lfs": ("a Git LFS pointer and not the data", "Run `git lfs pull`."),
    b"<!doctype html": ("a web page", "Download the raw file."),
    b"<!DOCTYPE html": ("a web page", "Download the raw file."),
}
_JSON_START = re.compile(r'(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:')
_SPREAD_OBJECT = re.compile(r"\{[ \t]*[\r\n]")


def read(stream: IO[bytes], name: str, source: Source, findings: Findings) -> Iterator[Located]:
    try:
        with contextlib.ExitStack() as stack:
            if not stream.seekable():
                stream = stack.enter_context(_copied(stream))
            if packed := _head(stream).startswith(b"\x1f\x8b"):
                stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb")))
            head = _head(stream)
            _refuse_other_files(head, name)
            format = source.format or ("parquet" if head.startswith(b"PAR1\x15") else format_of(name))
            if format == "parquet":
                from owed_loaders.formats import parquet

                source.allow_only(name=name, kind="Parquet")
                yield from parquet.read(stack.enter_context(_copied(stream)) if packed else stream, name)
            else:
                yield from _text_rows(Text(stream, name, source.encoding, findings), source, format)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{name} is a gzip file that is cut short or damaged ({cause(error)}). Copy it again."
        ) from None


def _text_rows(text: Text, source: Source, format: str | None) -> Iterator[Located]:
    start = text.start()
    if not source.format and format not in ("json", "jsonl") and _JSON_START.match(start):
        format = "json"
    if format in ("json", "jsonl"):
        source.allow_only("encoding", name=text.name, kind="JSON")
        if format == "json" or start.startswith("[") or _SPREAD_OBJECT.match(start):
            return json_document.read(text, may_be_wrapper=source.format != "jsonl")
        return jsonl.read(text)
    from owed_loaders.formats import delimited, dialect

    source.allow_only("encoding", "delimiter", "header_row", name=text.name, kind="a table in a text file")
    found = dialect.detect(text, source, format or "csv")
    if found is None:
        return iter(())
    # Any text passes for a CSV, and a list of prompts would lose its first line to the header.
    if not (format or source.delimiter or source.header_row or found.is_evident):
        raise InputError(
            f"{text.name}: neither its name nor its content shows its format. "
            'Set `format` to "jsonl", "json", "csv", "tsv" or "parquet".'
        )
    return delimited.read(text, found)


def _refuse_other_files(head: bytes, name: str) -> None:
    if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:100]:
        raise InputError(f"{name} is a tar archive, which can't be read as tasks. Unpack it.")
    for magic, (kind, mend) in _OTHER_FILES.items():
        if head.startswith(magic):
            raise InputError(f"{name} is {kind}, which can't be read as tasks. {mend}")


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(512)
    stream.seek(0)
    return head


@contextlib.contextmanager
def _copied(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """A copy in which a reader can jump about, as it can't in a pipe or in gzip."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield copy

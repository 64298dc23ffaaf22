"""Reads one file: decompresses it, detects its format, and hands it to that format's parser."""

import contextlib
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, cast

from owed_loaders.errors import InputError, short_reason
from owed_loaders.formats import format_of, json_rows
from owed_loaders.formats.text import TextFile
from owed_loaders.rows import Located
from owed_loaders.spec import Findings, Source

_EXPORT = "Export the sheet as CSV."
_UNPACK = "Unpack it, or pack it with gzip."
_UNSUPPORTED_FILES = {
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
_MULTILINE_OBJECT = re.compile(r"\{[ \t]*[\r\n]")


def read_file(stream: IO[bytes], name: str, source: Source, findings: Findings) -> Iterator[Located]:
    """Yield the rows of one open file. `name` is used in messages, and its suffix is a hint at the format."""
    try:
        with contextlib.ExitStack() as stack:
            if not stream.seekable():
                stream = stack.enter_context(_seekable_copy(stream))
            if gzipped := _head(stream).startswith(b"\x1f\x8b"):
                stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb")))
            head = _head(stream)
            _refuse_unsupported(head, name)
            format = source.format or ("parquet" if head.startswith(b"PAR1\x15") else format_of(name))
            if format == "parquet":
                from owed_loaders.formats import arrow

                source.allow_only(name=name, kind="Parquet")
                yield from arrow.read_parquet(stack.enter_context(_seekable_copy(stream)) if gzipped else stream, name)
            else:
                yield from _text_rows(TextFile(stream, name, source.encoding, findings), source, format)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{name} is a gzip file that is cut short or damaged ({short_reason(error)}). Copy it again."
        ) from None


def _text_rows(text: TextFile, source: Source, format: str | None) -> Iterator[Located]:
    """Choose between the JSON, JSONL and CSV parsers, by `format` and by how the text starts."""
    start = text.start()
    if not source.format and format not in ("json", "jsonl") and _JSON_START.match(start):
        format = "json"
    if format in ("json", "jsonl"):
        source.allow_only("encoding", name=text.name, kind="JSON")
        if format == "json" or start.startswith("[") or _MULTILINE_OBJECT.match(start):
            return json_rows.read_document(text, may_be_wrapper=source.format != "jsonl")
        return (
            json_rows.read_lines(text) if source.format == "jsonl" else json_rows.unpacked(json_rows.read_lines(text))
        )
    from owed_loaders.formats import delimited

    source.allow_only("encoding", "delimiter", "header_row", name=text.name, kind="a table in a text file")
    dialect = delimited.detect_dialect(text, source, format or "csv")
    if dialect is None:
        return iter(())
    # Any text passes for a CSV, and a list of prompts would lose its first line to the header.
    if not (format or source.delimiter or source.header_row or dialect.is_evident):
        raise InputError(
            f"{text.name}: neither its name nor its content shows its format. "
            'Set `format` to "jsonl", "json", "csv", "tsv" or "parquet".'
        )
    return delimited.read(text, dialect)


def _refuse_unsupported(head: bytes, name: str) -> None:
    """Recognise common files that hold no readable tasks by their first bytes, and say what to do with them."""
    if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:100]:
        raise InputError(f"{name} is a tar archive, which can't be read as tasks. Unpack it.")
    for magic, (kind, advice) in _UNSUPPORTED_FILES.items():
        if head.startswith(magic):
            raise InputError(f"{name} is {kind}, which can't be read as tasks. {advice}")


def _head(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    head = stream.read(512)
    stream.seek(0)
    return head


@contextlib.contextmanager
def _seekable_copy(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Copy a stream to a temporary file, since a parser can't seek freely in a pipe or in gzip."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield copy

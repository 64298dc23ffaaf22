"""From the name of a source to its rows."""

from collections.abc import Iterator
from pathlib import Path

from owed_loaders.errors import InputError, suggest
from owed_loaders.formats.names import FORMATS
from owed_loaders.rows import Located
from owed_loaders.source import Findings, Source
from owed_loaders.urls import is_url, split_s3

__all__ = ["Findings", "Source", "read_rows"]


def read_rows(source: Source, folder: Path, findings: Findings) -> Iterator[Located]:
    """The rows of a source, in order. A relative path starts at `folder`."""
    _check_options(source)
    tasks = _open(source, folder, findings)
    first = next(tasks, None)
    if first is None:
        raise InputError(f"{source.location} holds no tasks: it is empty, or has only a header. Add some.")
    yield first
    yield from tasks


def _open(source: Source, folder: Path, findings: Findings) -> Iterator[Located]:
    """Each place is imported when it is named, since boto3 and `datasets` take seconds to import."""
    if source.location.startswith("hf:"):
        from owed_loaders.places import hub

        return hub.read(source, findings)
    if is_url(source.location) and ("://" in source.location or not (folder / source.location).exists()):
        name, key = split_s3(source.location, "a source", "Download it, or give s3://bucket/key or hf:org/name.")
        from owed_loaders.places import bucket

        return bucket.read(source, name, key, findings)
    from owed_loaders.places import disk

    return disk.read(source, folder, findings)


def _check_options(source: Source) -> None:
    if not source.location.strip() or "\0" in source.location:
        raise InputError(f"{source.location!r} names no source. Give a file, folder, glob, s3:// URL or hf:org/name.")
    if source.format is not None and source.format not in FORMATS:
        raise InputError(f'there is no format "{source.format}". {suggest(source.format.lower(), FORMATS)}')
    if source.header_row is not None and not 1 <= source.header_row < 2**31:
        raise InputError(f"`header_row` can't be {source.header_row}. Give the header's line, counted from 1.")
    if source.encoding is not None:
        from owed_loaders.formats.decoding import check_name

        check_name(source.encoding)
    if source.delimiter is not None:
        from owed_loaders.formats.dialect import separator_named

        separator_named(source.delimiter)

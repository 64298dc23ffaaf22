"""The entry point for reading: checks a source's options, and hands it to the reader for its location."""

import os
from collections.abc import Iterator
from pathlib import Path

from owed_loaders.errors import InputError, suggest
from owed_loaders.formats import FORMATS
from owed_loaders.rows import Located
from owed_loaders.spec import Findings, Source, names_several, subset_fault
from owed_loaders.subsets import Dataset, Subsets, choose_subsets
from owed_loaders.urls import is_url, split_s3

__all__ = ["Findings", "Source", "open_subsets", "read_rows"]


def read_rows(source: Source, folder: Path, findings: Findings) -> Iterator[Located]:
    """Yield the rows of a source in order. A relative path starts at `folder`, and notices go to `findings`."""
    _check_options(source)
    several = names_several(source.subset)
    tasks = open_subsets(source, folder, findings).rows() if several else _open(source, folder, findings)
    first = next(tasks, None)
    if first is None:
        raise InputError(f"{source.location} holds no tasks: it is empty, or has only a header. Add some.")
    yield first
    yield from tasks


def open_subsets(source: Source, folder: Path, findings: Findings, may_lack_split: bool = False) -> Subsets:
    """Settle which subsets a list or "*" stands for. On the hub, they all come from one commit."""
    _check_options(source)
    return choose_subsets(_open_dataset(source, folder, findings), source, findings, may_lack_split)


def _open_dataset(source: Source, folder: Path, findings: Findings) -> Dataset:
    if source.location.startswith("hf:"):
        from owed_loaders.locations.hub import HubDataset

        return HubDataset(source, findings)
    from owed_loaders.locations import dataset_folder, disk
    from owed_loaders.locations.file_selection import is_glob

    path = folder / os.path.expanduser(source.location)
    if dataset_folder.is_dataset_folder(path, source):
        return dataset_folder.DatasetFolder(path, source, findings)
    if not (is_url(source.location) or is_glob(source.location) or os.path.exists(path)):
        raise disk.unreadable(source.location, folder, "No such file or directory", path)
    raise disk.no_subsets(source.location)


def _open(source: Source, folder: Path, findings: Findings) -> Iterator[Located]:
    """Pick the location's reader. Each is imported on demand, since boto3 and `datasets` take seconds to import."""
    if source.location.startswith("hf:"):
        from owed_loaders.locations import hub

        return hub.read(source, findings)
    if is_url(source.location) and ("://" in source.location or not (folder / source.location).exists()):
        bucket, key = split_s3(source.location, "a source", "Download it, or give s3://bucket/key or hf:org/name.")
        from owed_loaders.locations import s3

        return s3.read(source, bucket, key, findings)
    from owed_loaders.locations import disk

    return disk.read(source, folder, findings)


def _check_options(source: Source) -> None:
    if not source.location.strip() or "\0" in source.location:
        raise InputError(f"{source.location!r} names no source. Give a file, folder, glob, s3:// URL or hf:org/name.")
    if source.format is not None and source.format not in FORMATS:
        raise InputError(f'there is no format "{source.format}". {suggest(source.format.lower(), FORMATS)}')
    if source.subset not in (None, "") and (fault := subset_fault(source.subset)):
        raise InputError(f"`subset` {fault}.")
    if source.header_row is not None and not 1 <= source.header_row < 2**31:
        raise InputError(f"`header_row` can't be {source.header_row}. Give the header's line, counted from 1.")
    if source.encoding is not None:
        from owed_loaders.formats.text import check_encoding_name

        check_encoding_name(source.encoding)
    if source.delimiter is not None:
        from owed_loaders.formats.delimited import separator_named

        separator_named(source.delimiter)

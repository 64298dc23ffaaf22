"""The entry point for reading: checks a source's options, and hands it to the reader for its location."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from owed_loaders.errors import InputError, suggest
from owed_loaders.formats import FORMATS
from owed_loaders.mirror import DATASET_ID, mirrored, verified_commit
from owed_loaders.rows import Located
from owed_loaders.spec import Findings, Source, names_several, subset_fault
from owed_loaders.subsets import Dataset, Subsets, choose_subsets
from owed_loaders.urls import is_url, split_s3

if TYPE_CHECKING:
    from owed_loaders.locations.hub import HubDataset
    from owed_loaders.locations.mirrored_dataset import MirroredDataset

__all__ = ["Findings", "Source", "open_subsets", "read_rows"]


def read_rows(source: Source, folder: Path, findings: Findings, mirror: Path | None = None) -> Iterator[Located]:
    """Yield the rows of a source in order. A relative path starts at `folder`, and notices go to `findings`.

    A hub dataset is read from `mirror` if it is there.
    """
    _check_options(source)
    if names_several(source.subset):
        tasks = open_subsets(source, folder, findings, mirror=mirror).rows()
    else:
        tasks = _open(source, folder, findings, mirror)
    first = next(tasks, None)
    if first is None:
        raise InputError(f"{source.location} holds no tasks: it is empty, or has only a header. Add some.")
    yield first
    yield from tasks


def open_subsets(
    source: Source, folder: Path, findings: Findings, may_lack_split: bool = False, mirror: Path | None = None
) -> Subsets:
    """Settle which subsets a list or "*" stands for. On the hub, they all come from one commit."""
    _check_options(source)
    return choose_subsets(_open_dataset(source, folder, findings, mirror), source, findings, may_lack_split)


def _open_dataset(source: Source, folder: Path, findings: Findings, mirror: Path | None) -> Dataset:
    if source.is_on_hub:
        return _open_hub_dataset(source, findings, mirror)
    from owed_loaders.locations import dataset_folder, disk
    from owed_loaders.locations.file_selection import is_glob

    path = folder / os.path.expanduser(source.location)
    if dataset_folder.is_dataset_folder(path, source):
        return dataset_folder.DatasetFolder(path, source, findings)
    if not (is_url(source.location) or is_glob(source.location) or os.path.exists(path)):
        raise disk.unreadable(source.location, folder, "No such file or directory", path)
    raise disk.no_subsets(source.location)


def _open_hub_dataset(source: Source, findings: Findings, mirror: Path | None) -> "HubDataset | MirroredDataset":
    """Open the mirror's copy if there is one, unless it can't be shown to be the revision that is asked for."""
    repo = _hub_id(source)
    if not (copy := mirrored(mirror, repo)):
        advice = (
            f"The hub mirror has no {mirror / repo}: download it there."
            if mirror
            else f"Or set `hub_mirror` or OWED_HUB_MIRROR to a folder that holds {repo}."
        )
    else:
        revision = None if source.revision == "main" else source.revision
        findings.commit = verified_commit(copy, revision) if revision else None
        if findings.commit or not revision:
            from owed_loaders.locations.mirrored_dataset import MirroredDataset

            return MirroredDataset(copy, source)
        doubt = f'nothing shows that it is revision "{revision}"'
        findings.note(f"{source.location} was not read from the hub mirror, as {doubt}.")
        advice = (
            f"The hub mirror has {copy}, but {doubt}. Remove `revision`, or set it to the commit that "
            "`hf download --local-dir` took the whole folder from."
        )
    from owed_loaders.locations.hub import HubDataset

    return HubDataset(repo, source, findings, advice)


def _hub_id(source: Source) -> str:
    """The org/name of a hub dataset, whose options are checked on the way."""
    name = source.location
    repo = name.removeprefix("hf:").removeprefix("//").removeprefix("datasets/" if "//" in name else "")
    if not DATASET_ID.fullmatch(repo):
        raise InputError(f"{name} is no hub id. Write hf:org/name, and give `subset`, `split` and `revision` apart.")
    if source.format not in (None, "hf"):
        raise InputError(f"{name} is a hub dataset, to which `format` doesn't apply. Remove `format`.")
    source.allow_only("subset", "split", "revision", name=name, kind="a hub dataset")
    return repo


def _open(source: Source, folder: Path, findings: Findings, mirror: Path | None) -> Iterator[Located]:
    """Pick the location's reader. Each is imported on demand, since boto3 and `datasets` take seconds to import."""
    if source.is_on_hub:
        return _open_hub_dataset(source, findings, mirror).open(source.one_subset)()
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

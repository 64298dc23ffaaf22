"""Reads a folder that the `datasets` library's `save_to_disk` wrote, and holds the helpers for using that library."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from owed_loaders.errors import InputError, MissingSplitError, short_reason
from owed_loaders.rows import Located
from owed_loaders.spec import Source

_SPLITS_FILE = "dataset_dict.json"


def is_saved_dataset(names: Collection[str]) -> bool:
    """Whether a folder with these entries was written by `save_to_disk`."""
    return _SPLITS_FILE in names or ("state.json" in names and "dataset_info.json" in names)


def read(path: Path, source: Source) -> Iterator[Located]:
    name = source.location
    if source.format not in (None, "hf"):
        raise InputError(f"{name} is a saved Hugging Face dataset, not {source.format}. Remove `format`.")
    source.allow_only("split", name=name, kind="a saved Hugging Face dataset")
    try:
        if (path / _SPLITS_FILE).exists():
            split = checked_split(source, json.loads((path / _SPLITS_FILE).read_bytes())["splits"])
            path, name = path / split, f"{name}/{split}"
        elif source.split is not None:
            saved_as = json.loads((path / "state.json").read_bytes()).get("_split")
            if source.split != saved_as:
                raise InputError(f'{name} is one dataset, with no split "{source.split}". Remove `split`.')
        if not json.loads((path / "state.json").read_bytes())["_data_files"]:
            return
        with quiet_datasets() as datasets:
            dataset = datasets.Dataset.load_from_disk(str(path.absolute()), keep_in_memory=False)
    except InputError:
        raise
    except Exception as error:  # A damaged folder fails inside the library in many ways.
        raise InputError(f"{name} can't be read as a saved dataset ({short_reason(error)}). Save it again.") from None
    yield from rows_of(dataset, name)


def checked_split(source: Source, splits: Iterable[object]) -> str:
    """Return the source's `split`, or raise an error that lists `splits` if it is missing or unknown."""
    names = [str(split) for split in splits]
    if source.split is None or source.split not in names:
        raise MissingSplitError(source.location, source.split, names)
    return source.split


def rows_of(dataset: Any, name: str) -> Iterator[Located]:
    """The rows of a `datasets.Dataset`."""
    from owed_loaders.formats import arrow

    # The table is read as stored: the library's own rows would decode images and apply a saved format.
    table = dataset.data.table
    return arrow.read_batches(table.schema, table.to_batches(arrow.BATCH_ROWS), name)


@contextlib.contextmanager
def quiet_datasets() -> Iterator[Any]:
    """Import `datasets`, and turn off its progress bars, warnings and download counting until the block ends."""
    import logging
    import warnings

    import datasets  # type: ignore[import-untyped,unused-ignore]
    from huggingface_hub import utils

    with contextlib.ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        for library in (datasets, utils):
            if not library.are_progress_bars_disabled():
                library.disable_progress_bars()
                undo.callback(library.enable_progress_bars)
        for logger in map(logging.getLogger, ("datasets", "huggingface_hub")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        # The count is kept on another host than the hub that the user named.
        undo.callback(setattr, datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", datasets.config.HF_UPDATE_DOWNLOAD_COUNTS)
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
        yield datasets

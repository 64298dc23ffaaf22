"""Reads a folder that is laid out like a dataset on the hub, with a card that says which files hold each split.

The files are read like any others on disk. Going through `datasets` would copy each subset into its cache first.
"""

import dataclasses
import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from owed_loaders.errors import InputError, short_reason
from owed_loaders.formats import format_of
from owed_loaders.formats.detect import read_file
from owed_loaders.locations.dataset_card import CARD, check_inside, check_subset, default_subset, read_card
from owed_loaders.locations.file_selection import is_ignored
from owed_loaders.locations.saved_dataset import checked_split, is_saved_dataset, quiet_datasets
from owed_loaders.rows import Located
from owed_loaders.spec import Findings, OpenRows, Source


def is_dataset_folder(path: Path, source: Source) -> bool:
    """Whether the source is read by its card. A folder's own files come first, unless a subset or split is named."""
    try:
        if not path.is_dir() or is_saved_dataset(names := os.listdir(path)):
            return False
        has_own_files = source.format or any(format_of(name) and not is_ignored(name) for name in names)
        if has_own_files and source.subset is None and source.split is None:
            return False
        return bool(read_card(path / CARD, source.location))
    except OSError:
        return False  # Reading it as a plain folder says what is wrong.


class DatasetFolder:
    """The subsets of one such folder."""

    def __init__(self, path: Path, source: Source, findings: Findings) -> None:
        options = ("subset", "split", "encoding", "delimiter", "header_row")
        source.allow_only(*options, name=source.location, kind="a dataset's folder")
        self._path, self._source, self._findings = path, source, findings
        self._card = read_card(path / CARD, source.location)
        self.subsets = list(self._card)
        file_format = None if source.format == "hf" else source.format
        self._file_options = dataclasses.replace(source, subset=None, split=None, format=file_format)

    def open(self, subset: str | None) -> OpenRows:
        subset = subset or default_subset(self._card)
        check_subset(self._source.location, subset, self.subsets)
        entry = self._card[subset or ""]
        patterns = entry.patterns or self._patterns_by_file_name(entry.folder)
        split = checked_split(self._source, patterns)
        names = [name for pattern in patterns[split] for name in self._matches(os.path.join(entry.folder, pattern))]
        return lambda: self._rows(list(dict.fromkeys(names)))

    def _patterns_by_file_name(self, folder: str) -> Mapping[str, list[str]]:
        """The splits of a subset whose card names none, by the library's rules for names like test-0001.parquet."""
        with quiet_datasets() as datasets:
            try:
                found = datasets.data_files.get_data_patterns(str((self._path / self._inside(folder)).absolute()))
            except FileNotFoundError:
                raise self._no_files(folder) from None
        # Only some of the library's patterns match, so they are expanded here.
        return {
            str(split): sorted({glob.escape(name) for each in patterns for name in self._glob(each, folder)})
            for split, patterns in found.items()
        }

    def _matches(self, pattern: str) -> list[str]:
        if not (names := self._glob(self._inside(pattern))):
            raise self._no_files(pattern)
        return names

    def _glob(self, pattern: str, folder: str = "") -> list[str]:
        """The files that match, sorted. One that is named in full is read whatever its name."""
        base = self._path / folder
        names = [name for name in glob.glob(pattern, root_dir=base, recursive=True) if not (base / name).is_dir()]
        return names if names == [pattern] else sorted(name for name in names if not is_ignored(name))

    def _inside(self, pattern: str) -> str:
        check_inside(self._source.location, pattern)
        return os.path.normpath(pattern)

    def _no_files(self, pattern: str) -> InputError:
        return InputError(
            f"{self._source.location}: its {CARD} names {pattern}, where there is no file. "
            "Copy the dataset again, or list the subsets that are there in `subset`."
        )

    def _rows(self, names: list[str]) -> Iterator[Located]:
        for name in names:
            shown = str(Path(self._source.location, name))
            try:
                with (self._path / name).open("rb") as stream:
                    yield from read_file(stream, shown, self._file_options, self._findings)
            except OSError as error:
                raise InputError(f"{shown} can't be read ({short_reason(error)}). Copy it again.") from None

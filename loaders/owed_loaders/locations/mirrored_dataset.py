"""Reads a hub dataset from its copy in a mirror, giving exactly the rows that the hub would.

On the hub, `datasets` parses the files: it infers the types in CSV and JSON, and applies the card's options and
features. So it does here too, with a temporary cache, since its own could serve a file's earlier contents. That is
slow, so Parquet files that it would not change are read directly.
"""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from owed_loaders.errors import InputError, count, short_reason
from owed_loaders.formats import arrow
from owed_loaders.locations.dataset_card import CARD, check_inside, check_subset, default_subset, read_card
from owed_loaders.locations.saved_dataset import checked_split, quiet_datasets, rows_of
from owed_loaders.spec import OpenRows, Source

_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\b")
_OTHER_CARDS = ("dataset_infos.json", ".huggingface.yaml")


class MirroredDataset:
    """The subsets of one dataset in a mirror."""

    def __init__(self, folder: Path, source: Source) -> None:
        self._folder, self._source = folder, source
        self._card = read_card(folder / CARD, str(folder))
        self.subsets = list(self._card) or ["default"]
        for entry in self._card.values():  # The library would fetch a URL.
            for pattern in (entry.folder, *(each for own in (entry.patterns or {}).values() for each in own)):
                check_inside(str(folder), pattern)

    def open(self, subset: str | None) -> OpenRows:
        name = f"{self._source.location} ({'/'.join(filter(None, [subset, self._source.split]))})"
        subset = subset or (default_subset(self._card) if self._card else "default")
        check_subset(self._source.location, subset, self.subsets)
        assert subset
        try:
            if (files := self._listed_files(subset)) and (schema := self._unchanged_schema(subset, files)):
                return lambda: arrow.read_batches(schema, self._batches(files), name)
            dataset = self._prepare(subset)
        except InputError:
            raise
        except Exception as error:  # A damaged copy fails inside the libraries in many ways.
            raise self._faulty(f"can't be read ({short_reason(error.__cause__ or error)})") from None
        return lambda: rows_of(dataset, name)

    def _listed_files(self, subset: str) -> list[Path]:
        """The split's files, if the card lists them."""
        if not (entry := self._card.get(subset)) or not entry.patterns:
            return []
        base, files = self._folder / entry.folder, []
        for pattern in entry.patterns[checked_split(self._source, entry.patterns)]:
            names = sorted(glob.glob(pattern, root_dir=base, recursive=True))
            if not (found := [base / name for name in names if not (base / name).is_dir()]):
                raise self._faulty(f"has no file at {Path(entry.folder, pattern)}, which its {CARD} names")
            files += found if not glob.has_magic(pattern) else self._with_every_shard(found)
        return files

    def _with_every_shard(self, files: list[Path]) -> list[Path]:
        """Refuse what is left of an interrupted download, which would be scored as if it were the whole split."""
        shards = [match.groups() for file in files if (match := _SHARD.match(str(file.relative_to(self._folder))))]
        for stem, total in dict.fromkeys(shards):
            if (present := shards.count((stem, total))) < int(total):
                raise self._faulty(f"has only {present} of the {int(total)} files of {stem}")
        return files

    def _unchanged_schema(self, subset: str, files: list[Path]) -> pa.Schema | None:
        """The files' schema, if they are Parquet, and the library would neither cast nor select anything in them."""
        are_plain = all(file.suffix == ".parquet" and "/__" not in str(file) for file in files)
        if self._card[subset].has_options or not are_plain:
            return None
        info = self._infos.get(subset)
        if info is None and any((self._folder / name).exists() for name in _OTHER_CARDS):
            return None
        schema = info.features.arrow_schema if info and info.features else pq.read_schema(files[0])
        if not all(pq.read_schema(file).equals(schema) for file in files):
            return None
        if info and (split := (info.splits or {}).get(self._source.split)) and split.num_examples:
            rows = sum(pq.read_metadata(file).num_rows for file in files)
            if rows != split.num_examples:
                raise self._faulty(
                    f"has {count(rows, 'row')} in {subset}/{self._source.split}, "
                    f"where its {CARD} says {split.num_examples:,}"
                )
        return schema

    @cached_property
    def _infos(self) -> dict[str, Any]:
        """The features and sizes that the card declares, by subset."""
        if b"dataset_info" not in (self._folder / CARD).read_bytes():
            return {}
        with quiet_datasets() as datasets:
            from huggingface_hub import DatasetCard

            card = DatasetCard.load(self._folder / CARD)
            return dict(datasets.info.DatasetInfosDict.from_dataset_card_data(card.data))

    def _batches(self, files: list[Path]) -> Iterator[pa.RecordBatch]:
        for path in files:
            try:
                with arrow.open_parquet(path) as file:
                    yield from arrow.parquet_batches(file)
            except (pa.ArrowException, OSError, ValueError) as error:
                raise self._faulty(f"has a damaged {path.name} ({short_reason(error)})") from None

    def _prepare(self, subset: str) -> Any:
        """Have the library parse the subset. It takes every split, as the first one settles the types of the rest."""
        with quiet_datasets() as datasets, tempfile.TemporaryDirectory(prefix="owed-") as cache:
            folder = self._folder.resolve()
            if glob.has_magic(str(folder)):  # The library would read a name like "hub [old]" as a pattern.
                folder = shutil.copytree(folder, Path(cache, "links", folder.name), copy_function=os.symlink)
            builder = datasets.load_dataset_builder(str(folder), subset, cache_dir=cache)
            split = checked_split(self._source, builder.config.data_files)
            if subset not in self._card or not self._card[subset].patterns:
                names = builder.config.data_files[split]
                self._with_every_shard([self._folder / Path(name).name for name in names])
            builder.download_and_prepare()
            return builder.as_dataset(split=split, in_memory=True)

    def _faulty(self, fault: str) -> InputError:
        return InputError(
            f"{self._source.location}: its copy in the hub mirror, {self._folder}, {fault}. "
            "Download it again, or remove that folder to use the hub."
        )

"""Reads several subsets of a dataset as one source, with a column added to each row that names its subset."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from owed_loaders.errors import InputError, MissingSplitError, listing
from owed_loaders.locations.dataset_card import check_subset
from owed_loaders.overlap import Contents, redundant_subsets
from owed_loaders.rows import Located, Row
from owed_loaders.spec import Findings, OpenRows, Source

COLUMN = "subset"
_PREFIX = "source_"
"""Goes before the added column's name, as often as it takes to make it longer than any such name in the data."""


class Dataset(Protocol):
    """A source that has subsets, at one revision."""

    @property
    def subsets(self) -> Sequence[str]: ...

    def open(self, subset: str) -> OpenRows:
        """Find the source's split in one subset, or raise a `MissingSplitError`."""


@dataclass(frozen=True)
class Subsets:
    """The subsets that a source stands for, in order."""

    by_name: Mapping[str, OpenRows]
    column: str

    def rows(self) -> Iterator[Located]:
        for name, open_rows in self.by_name.items():
            for task in open_rows():
                task.row[self.column] = name
                yield task


def choose_subsets(dataset: Dataset, source: Source, findings: Findings, may_lack_split: bool) -> Subsets:
    """Take the listed subsets as they are. For "*", take all that have the split and don't repeat the others.

    With `may_lack_split`, a listed subset that has no rows in the split is passed over, unless all are.
    """
    listed = source.listed_subsets
    for name in listed or ():
        check_subset(source.location, name, dataset.subsets)
    opened: dict[str, OpenRows] = {}
    lacking: dict[str, MissingSplitError] = {}
    for name in listed or sorted(dataset.subsets):
        try:
            opened[name] = dataset.open(name)
        except MissingSplitError as error:
            lacking[name] = error
    if not opened:
        splits = dict.fromkeys(split for error in lacking.values() for split in error.splits)
        raise MissingSplitError(source.location, source.split, list(splits))
    contents = {name: own for name, open_rows in opened.items() if (own := Contents(open_rows())).size}
    without = [*lacking, *(name for name in opened if name not in contents)]
    lack = f'no rows in the split "{source.split}"'
    if not contents or (without and listed and not may_lack_split):
        raise InputError(f"{source.location} has {lack} of {listing(without)}. Change `subset` or `split`.")
    if not listed:
        if without:
            findings.note(f'subset "*" leaves out {listing(without)}, with {lack}.')
        for name, reason in redundant_subsets(contents).items():
            findings.note(f'subset "*" leaves out {name}, as {reason}. To choose otherwise, list the subsets.')
            del contents[name]
    column = _unused_column(name for own in contents.values() for name in own.columns)
    if column != COLUMN:
        findings.note(f'the data has its own column "{COLUMN}", so the subset of each row is in "{column}".')
    return Subsets({name: opened[name] for name in contents}, column)


def subset_column(row: Row) -> str:
    """The column that `Subsets` added to a row. It can be told from the row alone, as a stored copy needs."""
    return _longest_name(tuple(row))


@lru_cache(maxsize=1024)
def _longest_name(columns: tuple[str, ...]) -> str:
    return max(filter(_length, columns), key=_length, default=COLUMN)


def _unused_column(columns: Iterable[str]) -> str:
    return _PREFIX * max(map(_length, columns), default=0) + COLUMN


def _length(column: str) -> int:
    """1 for `subset`, 2 for `source_subset` and so on, in any spelling that a sweep could match. 0 for other names."""
    letters = re.sub(r"[\s_-]+", "", column).casefold()
    return letters.count("source") + 1 if re.fullmatch("(source)*subset", letters) else 0

"""Finds the subsets of a dataset that only repeat its other subsets, as `all` does in many datasets.

Rows are compared by a hash of each value. These hashes differ from one process to the next, and are never stored.
"""

from array import array
from collections.abc import Iterable, Mapping

import msgspec

from owed_loaders.errors import listing
from owed_loaders.rows import Located

_encode = msgspec.json.Encoder(order="sorted").encode


class Contents:
    """The hashes of one subset's values, by column. A null counts as no value, and has the hash 0."""

    def __init__(self, tasks: Iterable[Located]) -> None:
        self.size = 0
        self._values: dict[str, array[int]] = {}
        for task in tasks:
            for column in task.row.keys() - self._values.keys():
                self._values[column] = array("q", [0]) * self.size
            for column, hashes in self._values.items():
                hashes.append(0 if (value := task.row.get(column)) is None else hash(_encode(value)))
            self.size += 1
        self.columns = frozenset(self._values)
        self._distinct: dict[frozenset[str], set[int]] = {}

    def rows(self, columns: frozenset[str]) -> list[int]:
        """A hash of each row, over only these columns."""
        return list(map(hash, zip(*(self._values[name] for name in sorted(columns)), strict=True)))

    def distinct(self, columns: frozenset[str]) -> set[int]:
        if columns not in self._distinct:
            self._distinct[columns] = set(self.rows(columns))
        return self._distinct[columns]


def redundant_subsets(subsets: Mapping[str, Contents]) -> dict[str, str]:
    """The subsets that can be left out without losing a row, each with the reason.

    A union goes rather than its parts, so that the parts can be told apart. Of two equal subsets, the first stays.
    """
    kept, reasons = dict(subsets), {}
    for name in sorted(kept, key=lambda name: -subsets[name].size):
        if parts := _parts_of(subsets[name], kept):
            reasons[name] = f"its rows are those of {listing(parts, 3)}"
            del kept[name]
    for name, own in reversed(list(kept.items())):
        alike = (other for other in kept if other != name and kept[other].columns == own.columns)
        if whole := next((each for each in alike if own.distinct(own.columns) <= kept[each].distinct(own.columns)), ""):
            reasons[name] = f"its rows are all in {whole}"
            del kept[name]
    return reasons


def _parts_of(whole: Contents, subsets: Mapping[str, Contents]) -> list[str]:
    """The smaller subsets that together make up `whole`, or none if it has a row of its own.

    A union may have more columns than its parts, such as one that names the part, or fewer.
    """
    parts: list[str] = []
    found: dict[frozenset[str], set[int]] = {}
    for name, part in subsets.items():
        shared = whole.columns & part.columns
        if shared in (whole.columns, part.columns) and part.distinct(shared) < whole.distinct(shared):
            parts.append(name)
            found.setdefault(shared, set()).update(part.distinct(shared))
    covered = {at for shared, rows in found.items() for at, row in enumerate(whole.rows(shared)) if row in rows}
    return parts if len(covered) == whole.size else []

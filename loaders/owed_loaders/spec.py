"""The arguments that every reader takes: which source to read, and where to report what it notices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import TypeAlias

from owed_loaders.errors import InputError
from owed_loaders.rows import Located

ALL_SUBSETS = "*"
OpenRows: TypeAlias = Callable[[], Iterator[Located]]
"""Reads some rows from their start, each time that it is called."""


def names_several(subset: object) -> bool:
    """Whether a value of `subset` is a list or "*". Even a list of one gives rows that name their subset."""
    return subset == ALL_SUBSETS or isinstance(subset, list | tuple)


def subset_fault(subset: object) -> str | None:
    """What is wrong with a value of `subset`, as the rest of a sentence that starts with its name."""
    names = list(subset) if isinstance(subset, list | tuple) else [subset]
    if not names or "" in names:
        return f'{"has an empty name" if len(names) > 1 else "is empty"}. Name a subset, list several, or write "*"'
    if not all(isinstance(name, str) for name in names):
        return 'must be a name in quotes, a list like ["anatomy", "virology"], or "*"'
    if ALL_SUBSETS in names and len(names) > 1:
        return 'has "*" among other names. Write "*" alone, or list the subsets'
    if twice := [name for at, name in enumerate(names) if name in names[:at]]:
        return f'has "{twice[0]}" twice. Remove one'
    return None


@dataclass(frozen=True)
class Source:
    """A file, folder, glob, S3 URL or hub dataset, with the options for reading it (see docs/sources.md)."""

    location: str
    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    """The line that holds the header, counted from 1."""
    subset: str | Sequence[str] | None = None
    """One name, a list of them, or "*"."""
    split: str | None = None
    revision: str | None = None

    @property
    def is_on_hub(self) -> bool:
        return self.location.startswith("hf:")

    @property
    def one_subset(self) -> str | None:
        """The subset, if it is given as one name."""
        return self.subset if isinstance(self.subset, str) and self.subset not in ("", ALL_SUBSETS) else None

    @property
    def listed_subsets(self) -> list[str] | None:
        """The subsets, if they are given as a list of names."""
        return list(self.subset) if isinstance(self.subset, list | tuple) and ALL_SUBSETS not in self.subset else None

    def allow_only(self, *options: str, name: str, kind: str) -> None:
        """Refuse any option but `options`, since an ignored option hides a mistake.

        `name` and `kind` describe the source in the error message.
        """
        for option in fields(self):
            if option.name not in ("location", "format", *options) and getattr(self, option.name) is not None:
                raise InputError(f"{name} is {kind}, to which `{option.name}` doesn't apply. Remove `{option.name}`.")


@dataclass
class Findings:
    """What reading a source found besides its rows. It is complete once all the rows have been read."""

    notices: list[str] = field(default_factory=list)
    commit: str | None = None
    """The hub commit that the rows came from."""

    def note(self, notice: str) -> None:
        """Add a notice for the user, unless it is already there."""
        if notice not in self.notices:
            self.notices.append(notice)

"""The errors that reach a user as a message rather than a traceback, and helpers for wording them."""

import difflib
import tempfile
from collections.abc import Iterable


class OwedError(Exception):
    """A problem that the user can fix. The message says what is wrong, where, and what to do."""


class InputError(OwedError):
    """Bad usage or input. It is raised before any model call is paid for."""


class MissingSplitError(InputError):
    """A dataset has no such split, or none was named. `splits` are those that it has."""

    def __init__(self, location: str, split: str | None, splits: list[str]) -> None:
        fault = "needs a `split`. Choose from" if split is None else f'has no split "{split}". Set `split` to one of'
        super().__init__(f"{location} {fault}: {listing(splits)}.")
        self.splits, self._arguments = splits, (location, split, splits)

    def __reduce__(self) -> tuple[type["MissingSplitError"], tuple[object, ...]]:
        return MissingSplitError, self._arguments


class StoreError(OwedError):
    """The store could not be read or written."""


def no_temporary_space(what: str, error: OSError) -> InputError:
    """The error for data that could not be written to the folder for temporary files."""
    return InputError(
        f"{what} can't be written to {tempfile.tempdir or 'a temporary folder'} ({short_reason(error)}). "
        "Free some space there, or name another folder with TMPDIR."
    )


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to `word`, or lists them all if none is close."""
    words = list(known)
    if near := difflib.get_close_matches(word, words, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"Choose from: {listing(words)}." if words else "There are none."


def header_hint(file: str) -> str:
    """Advice to add to a missing-column error, since a title row may have been taken for a CSV's header."""
    is_delimited = not {"csv", "tsv", "tab", "txt"}.isdisjoint(file.lower().split(".")[1:])
    return " If the header is on another line, set `header_row`." if is_delimited else ""


def listing(words: Iterable[str], most: int = 30) -> str:
    """Join words with commas, and cut the list short if there are too many for a message."""
    every = list(words)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 task" or "1,200 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short_reason(error: BaseException) -> str:
    """The text of a library's exception, cut to fit inside a one-line message."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join("".join(each if each.isprintable() else " " for each in text[:300]).split()).rstrip(".")

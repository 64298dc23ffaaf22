"""The errors that reach a user as a message and not as a traceback."""

import difflib
from collections.abc import Iterable


class OwedError(Exception):
    """Something that the user can mend. The message says what is wrong, where, and what to do."""


class InputError(OwedError):
    """Bad usage or input. Nothing was bought."""


class StoreError(OwedError):
    """The store could not be read or written."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    words = list(known)
    if near := difflib.get_close_matches(word, words, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"Choose from: {listing(words)}." if words else "There are none."


def header_hint(file: str) -> str:
    """To follow a list of columns that lacks a wanted one, where a title may have been taken for the header."""
    is_delimited = not {"csv", "tsv", "tab", "txt"}.isdisjoint(file.lower().split(".")[1:])
    return " If the header is on another line, set `header_row`." if is_delimited else ""


def listing(words: Iterable[str], most: int = 30) -> str:
    """Words with commas between them, cut short where there are too many for a message."""
    every = list(words)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest

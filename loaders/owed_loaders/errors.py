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


def listing(words: Iterable[str], most: int = 30) -> str:
    """Words with commas between them, cut short where there are too many for a message."""
    every = list(words)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest

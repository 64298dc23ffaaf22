"""Expands `${NAME}` references to environment variables, and keeps their values out of what is stored."""

import os
import re
from collections.abc import Mapping

from owed_loaders.errors import InputError

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SHORTEST_SECRET = 6


def expand(text: str) -> str:
    """Replace each `${NAME}` with the variable's value. It is an error if one is unset or empty."""
    for name in referenced(text):
        if not os.environ.get(name):
            raise InputError(f"the environment variable {name} is not set. Set it, and run again.")
    return _REFERENCE.sub(lambda match: os.environ[match[1]], text)


def referenced(text: str) -> list[str]:
    """The names of the variables that the text refers to."""
    return _REFERENCE.findall(text)


def redact(text: str, secrets: Mapping[str, str]) -> str:
    """Replace each secret's value with `${NAME}`. `secrets` maps values to names.

    A very short value is left alone: it is only a placeholder, and replacing it would garble the text.
    """
    for value in sorted(secrets, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${{{secrets[value]}}}")
    return text

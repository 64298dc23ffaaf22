"""Values that come from the environment, and keeping them out of what is stored."""

import os
import re
from collections.abc import Mapping

from owed_loaders.errors import InputError

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SHORTEST_SECRET = 6


def expand(text: str) -> str:
    """Replace each `${NAME}`."""
    for name in referenced(text):
        if not os.environ.get(name):
            raise InputError(f"the environment variable {name} is not set. Set it, and run again.")
    return _REFERENCE.sub(lambda match: os.environ[match[1]], text)


def referenced(text: str) -> list[str]:
    return _REFERENCE.findall(text)


def redact(text: str, secrets: Mapping[str, str]) -> str:
    """Put each secret's name in place of its value. A very short value is a placeholder, and would garble text."""
    for value in sorted(secrets, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${{{secrets[value]}}}")
    return text

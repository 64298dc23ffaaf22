"""Expands `${NAME}` references to environment variables, and keeps their values out of what is stored."""

import itertools
import os
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from owed_loaders.errors import InputError
from owed_runner.sweep.secret_search import SecretSearch

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
SECRET_NAME = re.compile(r"(^|_)(SECRET|TOKEN|PASSWORD|PASSWD|(API|ACCESS|SECRET|PRIVATE)_?KEY)$", re.IGNORECASE)
_DOUBTFUL_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL)S?(_|\d|$)|(^|_)(PAT|PASS|AUTH)(_|$)", re.IGNORECASE
)
"""Names like OPENAI_KEY_2 and PGPASSWORD, but also SORT_KEY and HF_TOKEN_PATH, so the value must decide."""
_RANDOM_RUN = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z\d]{16}")
_URL_PASSWORD = re.compile(r"://[^/@:]*:([^/@]+)@")
_SHORTEST_SECRET = 6
_SHARE_THAT_SHOWS_A_KEY = 2 / 3
"""An answer may hold less of a key by chance, such as the header that all JSON web tokens start with."""
_SHORTEST_KEY, _SHORTEST_KEY_OF_WORDS = 10, 16
_FEWEST_JUMPS = 4
_ADDRESS = re.compile(
    r"(https?://[\w.-]+|localhost|\d+(\.\d+){3}|([a-z\d-]{1,24}\.)+[a-z]{2,8})(:\d+)?(/[a-z\d]{0,12})*", re.ASCII
)
_CREDENTIAL = re.compile(rf"{_URL_PASSWORD.pattern}|[?&][\w-]+=([^&#]+)|^[A-Za-z]+ (\S+)$")
"""The secret part of a longer value: a URL's password, a value in its query, or what follows a word like Bearer."""


def expand(text: str) -> str:
    """Replace each `${NAME}` with the variable's value. It is an error if one is unset or empty."""
    for name in referenced(text):
        if not os.environ.get(name):
            raise InputError(f"the environment variable {name} is not set. Set it, and run again.")
    return _REFERENCE.sub(lambda match: os.environ[match[1]], text)


def referenced(text: str) -> list[str]:
    """The names of the variables that the text refers to."""
    return _REFERENCE.findall(text)


def exported_secrets(names: Collection[str] = ()) -> dict[str, str]:
    """The keys in this process's environment, each mapped to its name: in `names`, or named like HF_TOKEN.

    The password in any URL counts too. Engines and plug-ins inherit them all. Each node looks up its own, so only
    names have to be sent to it.
    """
    found: dict[str, str] = {}
    for name, value in os.environ.items():
        if name in names or SECRET_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and _looks_random(value)):
            found[value.strip()] = name
        elif password := _URL_PASSWORD.search(value):
            found.setdefault(password[1], name)
    return {value: name for value, name in found.items() if _is_key(value)}


def _looks_random(value: str) -> bool:
    """Whether it is one word, and no path, with a long run of mixed letters and digits."""
    return bool(_RANDOM_RUN.search(value)) and len(value.split()) == 1 and not value.startswith(("/", "~", "."))


def redact(text: str, secrets: Mapping[str, str]) -> str:
    """Replace each secret in an error or a log with `${NAME}`, in any usual encoding. `secrets` maps values to names.

    A key is found even if the text was cut in the middle of it. A very short value is left alone: it is only a
    placeholder, and replacing it would garble the text.
    """
    return _search(tuple(secrets.items()), in_answers=False).in_text(text) if secrets else text


def redact_answer(text: str, secrets: Mapping[str, str]) -> str:
    """`redact` for text that is graded. It leaves a small part of a key, and what may be there by chance."""
    return _search(tuple(secrets.items()), in_answers=True).in_text(text) if secrets else text


def redact_file(data: bytes, secrets: Mapping[str, str]) -> bytes:
    """`redact_answer` for a file of any kind."""
    return _search(tuple(secrets.items()), in_answers=True).in_bytes(data) if secrets else data


def redact_value(value: Any, secrets: Mapping[str, str]) -> Any:
    """Redact every text and all bytes in a graded value, also those that are keys, as the names of files are."""
    if isinstance(value, str):
        return redact_answer(value, secrets)
    if isinstance(value, bytes):
        return redact_file(value, secrets)
    if isinstance(value, dict):
        return {redact_value(key, secrets): redact_value(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_value(item, secrets) for item in value]
    return value


@lru_cache(maxsize=64)
def _search(secrets: tuple[tuple[str, str], ...], in_answers: bool) -> SecretSearch:
    parts = {"".join(groups): name for value, name in secrets for groups in _CREDENTIAL.findall(value)}
    keys = {value: name for value, name in (*parts.items(), *secrets) if _is_key(value)}
    in_pieces = [value for value in keys if "://" not in value]
    if in_answers:
        long = [value for value in in_pieces if len(value) * _SHARE_THAT_SHOWS_A_KEY >= _SHORTEST_KEY_OF_WORDS]
        return SecretSearch(keys, {}, long, _SHARE_THAT_SHOWS_A_KEY)
    others = {value: name for value, name in secrets if len(value) >= _SHORTEST_SECRET and value not in keys}
    words = {value: name for value, name in others.items() if value.isalpha() or value.isdigit()}
    encodable = keys | {value: name for value, name in others.items() if value not in words}
    return SecretSearch(encodable, words, in_pieces, least_share=0)


def _is_key(value: str) -> bool:
    """Whether no text would hold this value by chance, as it might "EMPTY", "0123456789abcdef" or a server's URL."""
    is_mixed = any(map(str.isalpha, value)) and any(map(str.isdigit, value))
    jumps = sum(ord(after) - ord(before) not in (0, 1) for before, after in itertools.pairwise(value))
    return (
        len(value) >= (_SHORTEST_KEY if is_mixed else _SHORTEST_KEY_OF_WORDS)
        and (jumps >= _FEWEST_JUMPS or not value.isalnum())
        and not _ADDRESS.fullmatch(value)
    )

"""The letter of the option that a model finds likeliest. A tie goes to the first."""

from collections.abc import Callable

import msgspec

from owed_runner.models.likelihood import Option, read_options


def likeliest(text: str) -> str | None:
    return _best(text, lambda option: option.logprob)


def likeliest_per_character(text: str) -> str | None:
    return _best(text, lambda option: option.logprob / max(1, option.characters))


def _best(text: str, merit: Callable[[Option], float]) -> str | None:
    try:
        options = read_options(text)
    except msgspec.DecodeError:
        return None
    return max(options, key=merit).letter if options else None

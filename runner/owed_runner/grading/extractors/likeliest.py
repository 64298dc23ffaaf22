"""The letter of the option that a model finds likeliest. A tie goes to the first."""

from collections.abc import Callable

import msgspec

from owed_runner.models.likelihood import Option, read_options
from owed_runner.models.reply import Reply


def likeliest(reply: Reply) -> str | None:
    return _best(reply, lambda option: option.logprob)


def likeliest_per_character(reply: Reply) -> str | None:
    return _best(reply, lambda option: option.logprob / max(1, option.characters))


def _best(reply: Reply, merit: Callable[[Option], float]) -> str | None:
    try:
        options = read_options(reply.text)
    except msgspec.DecodeError:
        return None
    return max(options, key=merit).letter if options else None

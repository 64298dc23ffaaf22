"""The letter of the option that a model finds likeliest. A tie goes to the first."""

from collections.abc import Callable

from owed_runner.models.reply import Likelihood, Reply, likelihoods_of


def likeliest(reply: Reply) -> str | None:
    return _best(reply, lambda option: option.logprob)


def likeliest_per_character(reply: Reply) -> str | None:
    return _best(reply, lambda option: option.logprob / max(1, option.characters))


def _best(reply: Reply, merit: Callable[[Likelihood], float]) -> str | None:
    options = likelihoods_of(reply)
    return max(options, key=merit).letter if options else None

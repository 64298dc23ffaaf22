"""Results that depend on the context length, which is in no key.

A prompt that was too long, or a reply that the context cut short, is stored with the model's context length as its
record's `limit`. The planner compares that with the context length in the sweep. A likelihood that fitted would be cut
by a shorter context, so its `limit` is the length that it needs, negated.
"""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from owed_runner.models.request import token_limit

if TYPE_CHECKING:  # Every actor imports this file, and none of them needs NumPy.
    import numpy as np
    from numpy.typing import NDArray

UNSTATED = -1
"""The context length of a model whose section leaves it to the server."""
_FLAG = re.compile(r"--(?:max[-_]model[-_]len|context[-_]length)[= ](\d+(?:\.\d+)?)([kKmM]?)(?!\S)")
_UNITS = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}

Limits = TypeVar("Limits", float, "NDArray[np.float64]")


def stated_in(context_length: int | None, infra_args: Sequence[str]) -> int:
    """The context length that these two settings state. `engine_args` is not read, since it is already in the keys."""
    flags = _FLAG.findall(" ".join(infra_args))
    return context_length or (flags and int(float(flags[-1][0]) * _UNITS[flags[-1][1]])) or UNSTATED


def cut_short(completion_tokens: int, sampling: Mapping[str, Any]) -> bool:
    """Whether a truncated reply ended before its `max_tokens`, so that it must have filled the context."""
    limit = token_limit(sampling)
    return limit is None or 0 < completion_tokens < limit


def at_least(needed: int) -> int:
    """The `limit` of a result that holds for any context of this length or more."""
    return -needed if needed > 1 else 0


def has_changed(recorded: Limits, now: int) -> Any:
    """Whether a result is owed again. A `recorded` of 0 means that it holds for every context."""
    is_exact = (recorded > 0) | (recorded == UNSTATED)
    return (is_exact & (recorded != now)) | ((now > 0) & (now < -recorded))


def may_have_grown(recorded: Limits, now: int) -> Any:
    """Whether a prompt that was too long may fit now."""
    return has_changed(recorded, now) & ((recorded < now) | (now == UNSTATED))

"""How long to wait before trying again after an infra error."""

import math

_LONGEST = 60.0
_MOST_DOUBLINGS = 64
"""More would overflow."""


def backoff(first: float, retries: int) -> float:
    """The seconds to wait after so many retries. They double each time, up to a minute."""
    return min(math.ldexp(first, min(retries, _MOST_DOUBLINGS)), _LONGEST)

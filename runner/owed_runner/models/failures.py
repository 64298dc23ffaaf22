"""The ways in which a call or an engine can fail, and how long to wait before trying again."""

import math
from enum import Enum, auto

LONGEST_MESSAGE = 500
"""The most characters of a server's or a library's error that are kept."""
_LONGEST_BACKOFF = 60.0
_MOST_DOUBLINGS = 64
"""More would overflow."""


class Fault(Enum):
    """Whose fault a failed request is, which decides whether it is retried and whether it counts against the model."""

    TRANSIENT = auto()
    """The infrastructure failed, and another try may work."""
    THROTTLED = auto()
    """The same, and the endpoint wants fewer requests at once."""
    UNREACHABLE = auto()
    """No connection was made. It is retried, but once the tries are spent no other request would fare better."""
    PROMPT = auto()
    """This prompt can't be answered. That is final, and counts against the model."""
    REJECTED = auto()
    """The server won't take this request, and may take none. It is not retried, and stays owed."""
    MODEL = auto()
    """Every request would fail like this, so the model stops."""


class CallError(Exception):
    """One try at a call failed. `retry_after` is the seconds that the server asked us to wait."""

    def __init__(self, fault: Fault, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.fault, self.retry_after = fault, retry_after


class EngineFailed(Exception):
    """An engine did not come up, and starting it again would not help."""


def backoff(first: float, retries: int) -> float:
    """The seconds to wait after so many retries. They double each time, up to a minute."""
    return min(math.ldexp(first, min(retries, _MOST_DOUBLINGS)), _LONGEST_BACKOFF)

"""The ways in which a call or an engine can fail, and how long to wait before trying again."""

import math
from collections.abc import Sequence
from enum import Enum, auto

LONGEST_MESSAGE = 500
"""The most characters of a server's or a library's error that are kept."""
_FEWEST_WIDESPREAD = 5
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
    """No connection was made. It is retried. If the retries run out, the model stops, since no request would work."""
    UNKNOWN_ENDING = auto()
    """The reply ended for a reason that owed doesn't know. It is retried once, since each try is paid for in full."""
    PROMPT = auto()
    """This prompt was refused, or its reply was filtered or malformed. That is final, and counts against the model."""
    TOO_LONG = auto()
    """The prompt alone fills the context. That counts against the model until the context is raised."""
    OUT_OF_TOKENS = auto()
    """The model used up `max_tokens` before it wrote any text. That is an answer, which is empty and truncated."""
    REJECTED = auto()
    """The server rejects this request, and may reject all others. It is not retried, and stays owed."""
    SILENT = auto()
    """The server takes requests and answers none, so the model stops."""
    MODEL = auto()
    """Every request would fail like this, so the model stops."""

    @property
    def is_final(self) -> bool:
        return self in (Fault.PROMPT, Fault.TOO_LONG)


class CallError(Exception):
    """One try at a call failed."""

    def __init__(self, fault: Fault, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        """The seconds that the server asked us to wait."""
        self.tokens = (0, 0)
        """The prompt tokens and completion tokens that the try is known to have used."""


class ContextOverflow(CallError):
    """The prompt and `max_tokens` together exceed the context, though the prompt alone may fit.

    Its fault is TOO_LONG if the error only hints that `max_tokens` has a part in it, and otherwise REJECTED.
    """

    def __init__(self, fault: Fault, message: str, numbers: Sequence[int], prompt_tokens: int | None = None) -> None:
        """`numbers` holds the context length, or else all the numbers in the error, one of which may be that."""
        super().__init__(fault, message)
        self._numbers, self.prompt_tokens = numbers, prompt_tokens

    def room(self, prompt_tokens: int, asked: int | None) -> int:
        """The tokens that the context has left for a reply, which are fewer than were asked for. 0 if unknown."""
        rooms = [number - prompt_tokens for number in self._numbers if number != asked]
        if len(self._numbers) == 1 and asked:
            return min(self._numbers[0] - prompt_tokens, asked - 1)
        return min((room for room in rooms if 0 < room < (asked or math.inf)), default=0)


class CannotContinue(CallError):
    """This server can't continue a reply from its first tokens."""

    def __init__(self, why: str) -> None:
        super().__init__(
            Fault.REJECTED,
            f"a sampled reply that was cut off can't be continued, since {why}. Drawing only such replies again would "
            "favour short ones. Use a server like the one that began it, or buy every reply again in a new run",
        )


class EngineFailed(Exception):
    """An engine did not come up, and starting it again would not help."""


def backoff(first: float, retries: int) -> float:
    """The seconds to wait after so many retries. They double each time, up to a minute."""
    return min(math.ldexp(first, min(retries, _MOST_DOUBLINGS)), _LONGEST_BACKOFF)


def is_nearly_all(some: int, trials: int) -> bool:
    """Whether `some` is so large a share of `trials` that their prompts can't be the cause of their outcome."""
    return 10 * some >= 9 * trials


def is_many(failures: int, repeats: int) -> bool:
    """Whether these are too many failures to put down to a few bad prompts."""
    return failures >= max(_FEWEST_WIDESPREAD, repeats + 1)

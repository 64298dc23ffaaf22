"""Regular expressions that are compiled on first use, so that a plan, which uses none, doesn't wait for them."""

import re
from typing import cast


class _LazyPattern:
    """Stands in for a compiled pattern. Each attribute is fetched from the real one once, and then kept."""

    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> object:
        setattr(self, name, found := getattr(re.compile(self.pattern, self._flags), name))
        return found


def lazy_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`, but put off until the pattern is used."""
    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))

"""Telling the user of trouble without drowning them: one fault can hit a million trials."""

import logging
from collections import Counter
from collections.abc import Mapping

from owed_runner.sweep.environment import redact

_SHOWN, _LOGGED = 1, 20
log = logging.getLogger("owed")


class Problems:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._seen: Counter[str] = Counter()

    def redacted(self, text: str) -> str:
        return redact(text, self._secrets)

    def note(self, what: str, detail: str) -> None:
        """The first of a kind is shown, and the next few go to the log. `owed export` has them all."""
        self._seen[what] += 1
        if self._seen[what] <= _LOGGED:
            log.log(logging.WARNING if self._seen[what] <= _SHOWN else logging.DEBUG, "%s: %s", what, detail)

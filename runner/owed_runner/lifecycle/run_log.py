"""An attempt's logs in the store: run.log for the driver, and a file under logs/ for each engine."""

import contextlib
import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Self

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.sweep.environment import exported_secrets, redact

NAME = "run.log"
_MAX_ENGINE_LOG_CHARS = 1 << 20
"""Only this many characters at the end of an engine's log are stored."""
_logger = logging.getLogger("owed")


class RunLog(logging.Handler):
    """Collects owed's log messages inside a `with` block. Nothing reaches the store until `save`.

    It redacts `secrets` from every message, also for the other handlers, such as the terminal's.
    """

    def __init__(self) -> None:
        super().__init__()
        formatter = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        formatter.converter = time.gmtime
        self.setFormatter(formatter)
        self.secrets: Mapping[str, str] = exported_secrets()
        self._lines: list[str] = []
        self._saved = 0
        self._earlier: bytes | None = None
        self._engine_logs: dict[str, str] = {}
        self._unsaved: set[str] = set()
        self.has_new_engine = False
        self._launches: Counter[str] = Counter()

    def __enter__(self) -> Self:
        self._level_before = _logger.level
        _logger.setLevel(logging.DEBUG)
        _logger.addFilter(self._redact)
        _logger.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        _logger.removeHandler(self)
        _logger.removeFilter(self._redact)
        _logger.setLevel(self._level_before)

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(f"{self.format(record)}\n")
        # This handler's presence would otherwise silence Python's default of printing warnings.
        if record.levelno >= logging.WARNING and logging.lastResort and not self._has_other_handlers():
            logging.lastResort.handle(record)

    def open_engine_log(self, model: str) -> Callable[[str], None]:
        """Return a function that appends text to the log of one replica's engine."""
        stem = stem_of(model)
        name = ""

        def add(text: str) -> None:
            nonlocal name
            if text and not name:
                self._launches[stem] += 1
                name = f"{stem}-{self._launches[stem]}"
                self.has_new_engine = True
            if text:
                self._engine_logs[name] = (self._engine_logs.get(name, "") + text)[-_MAX_ENGINE_LOG_CHARS:]
                self._unsaved.add(name)

        return add

    def save(self, store: Store, attempt: int) -> None:
        """Store what is new. Store errors are ignored, since an unsaved log is no reason to stop a run."""
        self.has_new_engine = False
        for name in list(self._unsaved):
            self._unsaved.discard(name)
            try:  # The log is redacted whole, since a secret can be split between two of its chunks.
                store.put(f"logs/{attempt:06}-{name}.log", redact(self._engine_logs[name], self.secrets).encode())
            except StoreError:
                self._unsaved.add(name)
        with contextlib.suppress(StoreError):
            if (count := len(self._lines)) > self._saved:
                self._earlier = (store.get(NAME) or b"") if self._earlier is None else self._earlier
                store.put(NAME, self._earlier + "".join(self._lines[:count]).encode(errors="replace"))
                self._saved = count

    def _redact(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = redact(record.getMessage(), self.secrets), ()
        return True

    def _has_other_handlers(self) -> bool:
        return len(_logger.handlers) > 1 or bool(_logger.propagate and logging.getLogger().handlers)


def stem_of(model: str) -> str:
    """A model's name in the form that the file name of its engine's log uses."""
    return re.sub(r"[^\w.=,-]", "_", model)[:80]

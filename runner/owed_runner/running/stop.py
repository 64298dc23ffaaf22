"""Asking an attempt to save what it has and end."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

FAIL_FAST = "--fail-fast"
"""The prefix of the reason when this flag stops an attempt.

A restarted job reads the stored reason, and stays stopped.
"""


class Stop:
    """A request to end the attempt, which any thread may make."""

    def __init__(self) -> None:
        self.event = threading.Event()
        """Set when the attempt must end now."""
        self.why: str | None = None
        """The first reason given. While `event` is not set, calls in flight may still finish."""
        self.signal: int | None = None

    def now(self, why: str) -> None:
        """Save what has arrived, and end."""
        self.why = self.why or why
        self.event.set()

    def after_calls_in_flight(self, why: str) -> None:
        """Buy no more, but finish the calls in flight and grade what there is."""
        self.why = self.why or why

    @contextlib.contextmanager
    def on_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM ask for a stop.

        Only the main thread can handle signals, so elsewhere this does nothing.
        """
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        self.signal = self.signal or number
        # A handler runs between any two steps of the main thread, which may hold the event's lock.
        threading.Thread(target=self.now, args=[f"interrupted by {signal.Signals(number).name}"]).start()

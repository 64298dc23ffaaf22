"""Asking an attempt to save what it has and end."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Stop:
    def __init__(self) -> None:
        self.event = threading.Event()
        self.why: str | None = None
        self.signal: int | None = None

    def ask(self, why: str) -> None:
        self.why = self.why or why
        self.event.set()

    def ask_gently(self, why: str) -> None:
        """Buy no more, but finish the calls in flight and grade what there is."""
        self.why = self.why or why

    @contextlib.contextmanager
    def on_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM ask for a stop. Only the main thread can have them, so elsewhere this does nothing."""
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
        threading.Thread(target=self.ask, args=[f"interrupted by {signal.Signals(number).name}"]).start()

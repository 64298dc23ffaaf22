"""A time limit for built-in code, which runs in the CPU actor itself because a process for it would be far slower."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable
from typing import Self, TypeVar

from owed_runner.plugins.worker import PluginFailure

A = TypeVar("A")
R = TypeVar("R")


class _OutOfTime(BaseException):
    """Not an Exception, so that nothing on its way out mistakes it for a fault that it can handle."""


def map_within(function: Callable[[A], R], arguments: Iterable[A], timeout: float) -> list[R | PluginFailure]:
    """The result for each argument, or Broke. One that raises or hangs costs no other its result.

    The limit is an alarm, which also interrupts a regular expression or arithmetic on huge numbers. Only the main
    thread can take one, and that is where an actor works.
    """
    results: list[R | PluginFailure] = []
    with _Alarm(timeout) as alarm:
        for argument in arguments:
            try:
                try:
                    alarm.due = time.monotonic() + timeout
                    result: R | PluginFailure = function(argument)
                finally:
                    alarm.due = math.inf
            except _OutOfTime:
                result = PluginFailure(f"it gave no result in {timeout:g} s, and was stopped")
            except Exception as error:
                result = PluginFailure(f"{type(error).__name__}: {error}"[:2000])
            results.append(result)
    return results


class _Alarm:
    """It ticks and looks at `due`, since setting a timer for each argument would take longer than most grades."""

    def __init__(self, timeout: float) -> None:
        self.due = math.inf
        self._tick = min(max(timeout / 10, 0.01), 1)
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            handler = signal.signal(signal.SIGALRM, self._ring)
            self._undo.callback(signal.signal, signal.SIGALRM, handler or signal.SIG_DFL)
            earlier = signal.setitimer(signal.ITIMER_REAL, self._tick, self._tick)
            self._undo.callback(signal.setitimer, signal.ITIMER_REAL, *earlier)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _ring(self, *_: object) -> None:
        if time.monotonic() > self.due:
            self.due = math.inf
            raise _OutOfTime

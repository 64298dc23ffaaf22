"""A time limit for built-in extractors and graders.

They run in the grading worker itself, because a separate process that could be killed would be far slower.
"""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable
from typing import Self, TypeVar

from owed_runner.plugins.worker import TIMED_OUT, PluginFailure

A = TypeVar("A")
R = TypeVar("R")
_MOST_SLOWDOWN = 10
"""A call that gets no processor time is stopped after this many times its limit."""


class _OutOfTime(BaseException):
    """Raised inside a call that is overdue. It is not an Exception, so no `except Exception` can swallow it."""


def map_with_timeout(function: Callable[[A], R], arguments: Iterable[A], timeout: float) -> list[R | PluginFailure]:
    """Apply `function` to each argument. A call that raises or times out gives a PluginFailure, and the rest go on.

    The limit is enforced by SIGALRM, which also interrupts a regular expression or arithmetic on huge numbers. Only the
    main thread receives signals, so there is no limit on any other. A grading worker uses the main thread.
    """
    results: list[R | PluginFailure] = []
    with _Alarm(timeout) as alarm:
        for argument in arguments:
            try:
                try:
                    alarm.left = timeout
                    result: R | PluginFailure = function(argument)
                finally:
                    alarm.left = math.inf
            except _OutOfTime:
                result = PluginFailure(f"{TIMED_OUT} {timeout:g} s, and was stopped", timed_out=True)
            except Exception as error:
                result = PluginFailure(f"{type(error).__name__}: {error}"[:2000])
            results.append(result)
    return results


class _Alarm:
    """A repeating timer that raises `_OutOfTime` once the seconds that are `left` have been used.

    It repeats because setting a timer for each call would take longer than most grades do. It counts processor time,
    so that neither a busy machine nor a pause makes a reply fail. Each tick also costs a little, which ends a call
    that only waits.
    """

    def __init__(self, timeout: float) -> None:
        self.left, self._cpu_seconds = math.inf, time.thread_time()
        self._tick = min(max(timeout / 10, 0.01), 1)
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            handler = signal.signal(signal.SIGALRM, self._on_tick)
            self._undo.callback(signal.signal, signal.SIGALRM, handler or signal.SIG_DFL)
            earlier = signal.setitimer(signal.ITIMER_REAL, self._tick, self._tick)
            self._undo.callback(signal.setitimer, signal.ITIMER_REAL, *earlier)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _on_tick(self, *_: object) -> None:
        before, self._cpu_seconds = self._cpu_seconds, time.thread_time()
        self.left -= max(self._tick / _MOST_SLOWDOWN, self._cpu_seconds - before)
        if self.left <= -self._tick:  # The call may have begun just before its first tick.
            self.left = math.inf
            raise _OutOfTime

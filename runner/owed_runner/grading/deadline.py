"""A time limit for built-in code, which runs in the CPU actor itself because a process for it would be far slower."""

import signal
import threading
from collections.abc import Callable, Iterable
from typing import NoReturn, TypeVar

from owed_runner.plugins.worker import Broke

A = TypeVar("A")
R = TypeVar("R")
_LONGEST = 1e8


class _OutOfTime(BaseException):
    """Not an Exception, so that nothing on its way out mistakes it for a fault that it can handle."""


def map_within(function: Callable[[A], R], arguments: Iterable[A], timeout: float) -> list[R | Broke]:
    """The result for each argument, or Broke. One that raises or hangs costs no other its result.

    The limit is an alarm, which also interrupts a regular expression or arithmetic on huge numbers. Only the main
    thread can take one, and that is where an actor works.
    """
    if threading.current_thread() is not threading.main_thread():
        return [_contained(function, argument, None) for argument in arguments]
    handler = signal.signal(signal.SIGALRM, _ring)
    earlier = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        return [_contained(function, argument, min(timeout, _LONGEST)) for argument in arguments]
    finally:
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *earlier)


def _contained(function: Callable[[A], R], argument: A, timeout: float | None) -> R | Broke:
    try:
        if timeout is None:
            return function(argument)
        try:
            signal.setitimer(signal.ITIMER_REAL, timeout)
            return function(argument)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _OutOfTime:
        return Broke(f"it gave no result in {timeout:g} s, and was stopped")
    except Exception as error:
        return Broke(f"{type(error).__name__}: {error}"[:2000])


def _ring(*_: object) -> NoReturn:
    raise _OutOfTime

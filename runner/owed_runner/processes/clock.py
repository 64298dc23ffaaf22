"""A clock for timeouts, which stands still while this process is paused.

A run can be suspended by a scheduler, a laptop's lid or Ctrl-Z. That time must not count against a model or its code.
"""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")
_TICK, _LONGEST_GAP = 0.1, 1.0
"""A thread reads the clock at every tick, so a longer gap between two readings means that nothing here was running."""


class _Clock:
    def __init__(self) -> None:
        self._paused = 0.0
        self.forget_thread()

    def forget_thread(self) -> None:
        self._lock = threading.Lock()
        self._read_at: float | None = None

    def read(self) -> float:
        with self._lock:
            now = time.monotonic()
            if self._read_at is None:
                threading.Thread(target=self._tick, name="owed-clock", daemon=True).start()
            elif now - self._read_at > _LONGEST_GAP:
                self._paused += now - self._read_at - _TICK
            self._read_at = now
            return now - self._paused

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self.read()


_clock = _Clock()
os.register_at_fork(after_in_child=_clock.forget_thread)


def running_time() -> float:
    """Seconds, like `time.monotonic`, but without those in which this process was paused."""
    return _clock.read()


async def wait_for(awaitable: Awaitable[T], seconds: float | None) -> T:
    """Like `asyncio.wait_for`, with the seconds counted by `running_time`."""
    if seconds is None:
        return await awaitable
    task, due = asyncio.ensure_future(awaitable), running_time() + seconds
    try:
        while not (await asyncio.wait([task], timeout=max(0, due - running_time())))[0]:
            if running_time() >= due:
                raise TimeoutError
        return task.result()
    finally:
        task.cancel()

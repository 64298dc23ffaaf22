"""Keeps a replica from buying on its own while its driver is silent, and may have been replaced."""

import asyncio
import time

_SECONDS = 3.0


class SendPermit:
    """Permission to send requests, which lapses a few seconds after the driver last renewed it.

    A driver renews it only while its lease on the run is confirmed. The wall clock is used, since the monotonic clock
    stands still while a machine sleeps.
    """

    def __init__(self) -> None:
        self._until: float | None = None
        self._was_refused = False
        self._renewed = asyncio.Event()

    @property
    def has_lapsed(self) -> bool:
        return self._until is not None and time.time() > self._until

    def renew(self) -> None:
        """The first renewal after a lapse is ignored, since the driver may have sent it before a pause."""
        self._was_refused = self.has_lapsed and not self._was_refused
        if not self._was_refused:
            self._until = time.time() + _SECONDS
            self._renewed.set()

    async def wait(self) -> None:
        while self.has_lapsed:
            self._renewed.clear()
            await self._renewed.wait()

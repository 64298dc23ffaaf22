"""Rate limits for an endpoint: fewer requests at once after a 429, and so many requests or tokens a minute."""

import asyncio
import time

_BURST_SECONDS = 0.05
_LEAST_RECOVERY = 0.1


class AdaptiveLimit:
    """A limit on the requests in flight. It halves at a 429, and grows back a little with each reply."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.limit = float(most)
        self.in_flight = 0
        self._round = 0
        self._freed = asyncio.Event()

    async def enter(self) -> int:
        """Wait for room, and give the ticket that `leave` takes."""
        while self.in_flight + 1 > self.limit:
            self._freed.clear()
            await self._freed.wait()
        self.in_flight += 1
        return self._round

    def leave(self, ticket: int, replied: bool, throttled: bool) -> None:
        if throttled and ticket == self._round:  # The 429s of requests that were sent together count once.
            self._halve()
        elif replied and self.limit < self._most:
            self.limit = min(self._most, self.limit + max(1 / self.limit, _LEAST_RECOVERY))
        self.in_flight -= 1
        self._freed.set()

    def shorten_queue(self) -> None:
        """Send fewer requests, since some wait in the server. It does nothing until the last cut has taken effect."""
        if self.in_flight <= self.limit:
            self._halve()

    def _halve(self) -> None:
        self.limit, self._round = max(1.0, self.limit / 2), self._round + 1


class TokenBucket:
    """Lets through so many requests or tokens a minute, spread evenly."""

    def __init__(self, per_minute: float) -> None:
        self._rate = per_minute / 60
        self._credit, self._as_of = 0.0, time.monotonic()
        self._turn = asyncio.Lock()

    async def take(self, amount: float) -> None:
        """Wait until the credit is no longer negative, and then subtract this amount from it."""
        async with self._turn:
            while (credit := self._credit_now()) < 0:
                await asyncio.sleep(min(0.1, -credit / self._rate))
            self._credit -= amount

    def correct(self, taken: float, used: float) -> None:
        """Correct the credit, once the real usage is known of a request for which an estimate was `taken`."""
        self._credit += taken - used

    def _credit_now(self) -> float:
        now = time.monotonic()
        self._credit = min(self._credit + (now - self._as_of) * self._rate, _BURST_SECONDS * self._rate)
        self._as_of = now
        return self._credit

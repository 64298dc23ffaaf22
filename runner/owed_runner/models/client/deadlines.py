"""Deciding when a request has timed out. Only the time in which the server worked on it counts.

A server doesn't say when it takes a request from its queue, so that is inferred:

- A waiting request can only begin when another ends. Until it is known to have begun, its clock restarts at each end.
- It is known to have begun once it streams a token, or once a request that was sent later is served. The second
  assumes a queue in order, so it isn't used where every reply is known to stream from its start.
- At the deadline, a request whose tokens still arrive has timed out. For any other, a trivial request is sent. If that
  is answered promptly, the server is alive and has no queue, so the request has timed out.
- If it isn't, and other replies arrive, there is a queue. Fewer requests are then sent, and this one gets more time.
- If nothing arrives at all, the request may be what blocks the server, or the server may have stalled. It is cancelled
  with `Stalled`, and the client tries it once more when the server responds again.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply import Reply
from owed_runner.processes.clock import running_time

_PROMPTLY, _PROMPTLY_SHARE = 1.0, 0.1
"""A trivial request is answered promptly within this many seconds, or within this share of the timeout."""
_LEAST_PATIENCE = 10.0
_POLL = 0.05


class Stalled(Exception):
    """A request was cancelled at its deadline, while the server was unresponsive."""

    def __init__(self, was_first: bool) -> None:
        self.was_first = was_first
        """Whether it is the first to be cancelled in this stall. Later requests may only have waited behind it."""


@dataclass(slots=True, eq=False)
class InFlightRequest:
    """One request that has been sent. Times are those of `running_time`."""

    sent_at: float
    ends_before: int
    """How many requests had ended when it was sent."""
    begun_by: float | None = None
    last_token_at: float | None = None


class Deadlines:
    """Watches the requests to one server, and ends those that have timed out."""

    def __init__(self, probe: Callable[[], Awaitable[bool]], on_queue: Callable[[], None], patience: float) -> None:
        """`probe` sends a trivial request. `patience` is how long a server that has worked before may be silent."""
        self._probe, self._on_queue, self._patience = probe, on_queue, patience
        self._waiting: dict[InFlightRequest, None] = {}
        """The requests whose start must be inferred from later ones, oldest first."""
        self._ends = 0
        self._last_end = self.last_output = self._resumed_at = -float("inf")
        self._has_worked = False
        self._fastest_reply: float | None = None
        self._stalled_since: float | None = None
        self._has_queued = False
        self._probing: asyncio.Task[float] | None = None
        self._probed_at = 0.0

    def start(self, streams_from_start: bool = False) -> InFlightRequest:
        """Track a request that is being sent. With `streams_from_start`, only its own first token shows it began."""
        request = InFlightRequest(running_time(), self._ends)
        if not streams_from_start:
            self._waiting[request] = None
        return request

    def on_token(self, request: InFlightRequest) -> None:
        now = running_time()
        if request.last_token_at is None:
            request.begun_by = max(request.sent_at, self._last_end)
            self._waiting.pop(request, None)
            self._mark_earlier_begun(request.ends_before)
        request.last_token_at = self.last_output = now
        self._on_activity(now)

    def end(self, request: InFlightRequest, replied: bool) -> float:
        """Note that a request has ended, and give the seconds that the model is taken to have spent on it."""
        now = running_time()
        took = now - request.sent_at
        has_waited = self._has_queued or request.last_token_at is not None or took > 2 * (self._fastest_reply or took)
        seconds = now - (self._start_of(request) if has_waited else max(request.sent_at, self._resumed_at))
        self._waiting.pop(request, None)
        if replied:
            self._mark_earlier_begun(request.ends_before)
            self._on_activity(now)
            self.last_output, self._fastest_reply = now, min(took, self._fastest_reply or took)
        self._ends, self._last_end = self._ends + 1, now
        return seconds

    async def within(self, seconds: float, request: InFlightRequest, send: Coroutine[Any, Any, Reply]) -> Reply:
        """The request's reply. Raises TimeoutError, Stalled, or CallError if the server stays silent."""
        sending = asyncio.create_task(send)
        try:
            due = request.sent_at + seconds
            while not sending.done():
                if (left := due - running_time()) > 0:
                    await asyncio.wait([sending], timeout=left)
                else:
                    due = await self._at_deadline(seconds, request, sending)
            return sending.result()
        finally:
            if sending.cancel():
                await asyncio.wait([sending])

    async def wait_until_responsive(self, seconds: float) -> None:
        """Returns once a stalled server responds again. Raises CallError if it stays silent for too long."""
        while self._stalled_since is not None:
            self._check_patience(seconds)
            self._start_probe(seconds)
            await asyncio.sleep(_POLL)

    def close(self) -> None:
        if self._probing:
            self._probing.cancel()

    async def _at_deadline(self, seconds: float, request: InFlightRequest, sending: asyncio.Task[Reply]) -> float:
        """Raises if the request must end, or else gives the time at which to look again."""
        deadline, promptly = running_time(), _promptly(seconds)
        if request.last_token_at is not None:
            if (due := self._start_of(request) + seconds) > deadline:
                return due
            if deadline - request.last_token_at < promptly:
                raise TimeoutError
        # Some servers take long over any request, however trivial.
        probe, promptly = self._start_probe(seconds), max(promptly, 1.5 * (self._fastest_reply or 0))
        while not (probe.done() or sending.done()) and (left := self._probed_at + promptly - running_time()) > 0:
            await asyncio.wait([probe, sending], timeout=left, return_when=asyncio.FIRST_COMPLETED)
        if sending.done():
            return deadline
        now, is_free = running_time(), probe.done() and not probe.cancelled() and probe.result() <= promptly
        has_recent_output = now - self.last_output < max(seconds, promptly)
        self._has_queued |= has_recent_output and not is_free
        if (due := self._start_of(request) + seconds) > now:
            self._check_patience(seconds)
            return due
        if is_free:
            raise TimeoutError
        if has_recent_output:
            self._on_queue()
            request.begun_by = now
            return now + seconds
        self._check_patience(seconds)
        if self._stalled_since is not None and now - self._last_end < seconds:  # Cancelling one may be enough.
            return now + promptly
        was_first = self._stalled_since is None
        self._stalled_since = self._stalled_since or now
        raise Stalled(was_first)

    def _start_of(self, request: InFlightRequest) -> float:
        """The latest time at which the server can have begun this request, or resumed it after a stall."""
        begun = max(request.sent_at, self._last_end) if request.begun_by is None else request.begun_by
        return max(begun, self._resumed_at)

    def _mark_earlier_begun(self, ends_before: float) -> None:
        """A request was served, so those sent before it have begun. Requests sent together may arrive in any order."""
        while self._waiting and (oldest := next(iter(self._waiting))).ends_before < ends_before:
            oldest.begun_by = max(oldest.sent_at, self._last_end)
            del self._waiting[oldest]

    def _on_activity(self, now: float) -> None:
        if self._stalled_since is not None:
            self._stalled_since, self._resumed_at = None, now
        self._has_worked = True

    def _check_patience(self, seconds: float) -> None:
        patience = max(self._patience if self._has_worked else min(self._patience, _LEAST_PATIENCE), seconds)
        if self._stalled_since is not None and (silent := running_time() - self._stalled_since) > patience:
            raise CallError(
                Fault.SILENT,
                f"the server has answered nothing for {seconds + silent:.0f} s, not even a trivial request. "
                "Check it, or raise stall_timeout",
            )

    def _start_probe(self, seconds: float) -> asyncio.Task[float]:
        """The probe that is running or has just ended, or else a new one. All requests at their deadline share it."""
        if self._probing is None or (self._probing.done() and running_time() - self._probed_at > _promptly(seconds)):
            self._probed_at = running_time()
            self._probing = asyncio.create_task(self._time_probe(max(seconds, _LEAST_PATIENCE)))
        return self._probing

    async def _time_probe(self, longest: float) -> float:
        """The seconds that a trivial request takes, which are infinite if it fails."""
        sent_at = running_time()
        with contextlib.suppress(TimeoutError):
            if await asyncio.wait_for(self._probe(), longest):
                for request in [each for each in self._waiting if each.sent_at <= sent_at]:
                    request.begun_by = max(request.sent_at, self._last_end)
                    del self._waiting[request]
                self._on_activity(now := running_time())
                return now - sent_at
        return float("inf")


def _promptly(seconds: float) -> float:
    return max(_PROMPTLY, seconds * _PROMPTLY_SHARE)

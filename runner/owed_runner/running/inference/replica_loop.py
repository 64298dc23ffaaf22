"""The life of one replica: wait for GPUs, start, be kept full, and end."""

import asyncio
import logging
import time
from typing import Protocol

from owed_runner.models.model import Model
from owed_runner.models.serving import Serving
from owed_runner.running.budget import ReplicaClock
from owed_runner.running.context import AttemptContext
from owed_runner.running.executor import ReplicaUpdate
from owed_runner.running.inference.call_queue import CallQueue, Sent

_BACKLOG_SECONDS, _BACKLOG_BYTES = 0.2, 1 << 20
_LAST_SECONDS = 1.0
_GPU_TIMEOUT = 1800.0
_MENTION_WAIT_AFTER = 5.0
log = logging.getLogger("owed")


class Owner(Protocol):
    """What a feeder needs of its pool."""

    model: Model
    orders: CallQueue
    halted: bool

    def advanced(self, feeder: "ReplicaLoop") -> None: ...
    def settle(self, news: ReplicaUpdate, sent: Sent) -> None: ...
    def can_spare(self, feeder: "ReplicaLoop", idle_seconds: float) -> bool: ...


class ReplicaLoop:
    def __init__(self, pool: Owner, serving: Serving, fleet: AttemptContext) -> None:
        self._pool, self._serving, self._fleet = pool, serving, fleet
        self._name = pool.model.server
        self._log = fleet.open_log(self._name)
        self.sent: Sent = {}
        self.placed = False
        self.ready = False

    async def run(self) -> ReplicaUpdate:
        """Gives the news that ended it. What it still had is left in `sent`."""
        self._replica = self._fleet.executor.replica(self._serving)
        clock = None
        try:
            if (news := self._heard(await self._place())).is_bad:
                return news
            clock = ReplicaClock(self._pool.model, self._fleet.meter.used[self._name])
            self._fleet.holding += self._serving.reserves
            self.placed = True
            self._pool.advanced(self)
            if (news := await self._start(clock)).is_bad:
                return news
            self.ready = True
            self._pool.advanced(self)
            news = await self._feed(clock)
            return news if news.is_bad else await self._drain(clock)
        finally:
            self._log((await self._replica.close()).printed)
            if clock:
                clock.spent_on("idle" if self.ready else "loading")
                self._fleet.holding -= self._serving.reserves

    async def _place(self) -> ReplicaUpdate:
        """Waiting behind this run's own engines has no limit, since they will finish."""
        if not self._serving.reserves:
            return await self._replica.place()
        limit, waited = self._pool.model.section.gpu_timeout or _GPU_TIMEOUT, 0.0
        placing = asyncio.ensure_future(self._replica.place())
        self._fleet.queued[self._name] += 1
        try:
            while not (await asyncio.wait([placing], timeout=0.25))[0]:
                waited = 0 if self._fleet.holding else waited + 0.25
                if waited == _MENTION_WAIT_AFTER:
                    log.info("%s is waiting for GPUs, for up to %g s (gpu_timeout).", self._name, limit)
                if waited >= limit:
                    return ReplicaUpdate(stopped=f"the cluster gave it no GPUs in {limit:g} s (gpu_timeout).")
            return placing.result()
        finally:
            placing.cancel()
            self._fleet.queued[self._name] -= 1

    async def _start(self, clock: ReplicaClock) -> ReplicaUpdate:
        while True:
            news = self._heard(await self._replica.start())
            clock.spent_on("loading")
            if not news.pending:
                return news

    async def _feed(self, clock: ReplicaClock) -> ReplicaUpdate:
        """Keep its slots full, with a backlog just long enough to last until the next exchange."""
        pool, fleet, slots = self._pool, self._fleet, self._serving.concurrency
        rate, idle, size = 0.0, 0.0, 1
        while not pool.halted:
            room = slots + max(1, slots // 4, int(min(rate * _BACKLOG_SECONDS, _BACKLOG_BYTES / size))) - len(self.sent)
            calls = pool.orders.take(
                0 if fleet.writer.is_lagging else fleet.meter.affordable(pool.model, room), self.sent
            )
            fleet.meter.in_flight[self._name] += len(calls)
            if not self.sent:
                if pool.can_spare(self, idle):
                    break
                await asyncio.sleep(0.02)
                idle += clock.spent_on("idle")
                continue
            # An engine that can't take even a trivial request must not get a prompt blamed.
            if (
                calls
                and pool.orders.is_on_trial(calls[0])
                and (news := self._heard(await self._replica.probe())).is_bad
            ):
                return ReplicaUpdate(lost=news.lost, unstarted=list(self.sent))
            news = self._heard(await self._replica.exchange(calls))
            seconds, idle = clock.spent_on("serving"), 0.0
            if news.is_bad:
                return news
            if news.outcomes and (reply := news.outcomes[-1].payload.reply):
                size = max(size * 7 // 8, len(reply.text) + len(reply.reasoning or ""), 1)
            rate += (len(news.outcomes) - rate * seconds) / max(0.5, seconds)
        return ReplicaUpdate()

    async def _drain(self, clock: ReplicaClock) -> ReplicaUpdate:
        """Calls in flight are paid for, so they are awaited: briefly if the attempt must end now, and else in full."""
        deadline = float("inf")
        while self.sent and time.monotonic() < deadline:
            if self._fleet.stop.event.is_set():
                deadline = min(deadline, time.monotonic() + _LAST_SECONDS)
            news = self._heard(await self._replica.drain())
            clock.spent_on("serving")
            if not news.pending:
                break
        return ReplicaUpdate()

    def _heard(self, news: ReplicaUpdate) -> ReplicaUpdate:
        self._log(news.printed)
        self._pool.settle(news, self.sent)
        return news

"""The life of one replica, as the driver runs it: download, wait for GPUs, start, keep it full, and close it."""

import asyncio
import dataclasses
import logging
import time
from typing import Protocol

from owed_runner.checkpoint.attempt_entry import EngineStart
from owed_runner.models.model import Model
from owed_runner.models.serving import Serving
from owed_runner.records.record import Status
from owed_runner.running.budget import ReplicaClock
from owed_runner.running.context import AttemptContext
from owed_runner.running.executor import LossCause, ModelUnusable, ReplicaLost, ReplicaUpdate
from owed_runner.running.inference.call_queue import CallQueue, SentCalls, prompt_bytes
from owed_runner.running.inference.early_failures import HeldErrors
from owed_runner.running.inference.replies_in_flight import RepliesInFlight

_BACKLOG_SECONDS, _BACKLOG_BYTES = 0.2, 1 << 20
"""A replica's backlog is the calls that it gets beyond its slots.

It gets as many as it finishes in this time, or as give this many bytes of replies if that is fewer. The backlog is
still at least a quarter of its slots, unless the prompts would exceed `_BACKLOG_PROMPT_BYTES`.
"""
_BACKLOG_PROMPT_BYTES = 16 << 20
_DRAIN_SECONDS_WHEN_STOPPING, _DRAIN_SECONDS_WITHOUT_LEASE = 1.0, 30.0
_GPU_TIMEOUT = 1800.0
_MENTION_WAIT_AFTER = 5.0
log = logging.getLogger("owed")


class Pool(Protocol):
    """What a replica's loop needs of its `ReplicaPool`, which describes the methods."""

    model: Model
    queue: CallQueue
    replies: RepliesInFlight
    halted: bool

    @property
    def any_under_way(self) -> bool: ...

    @property
    def why_give_up(self) -> str | None: ...

    @property
    def slots(self) -> int: ...

    def on_downloaded(self) -> None: ...

    def on_placed(self) -> None: ...

    def show_state(self) -> None: ...

    def on_update(self, update: ReplicaUpdate, sent: SentCalls) -> None: ...

    def can_spare(self, idle_seconds: float) -> bool: ...


class ReplicaLoop:
    """Drives one replica. It pulls calls from the pool's queue, so a slow replica takes few and strands few."""

    def __init__(self, pool: Pool, serving: Serving, context: AttemptContext) -> None:
        self._pool, self._serving, self._context = pool, serving, context
        self._name = pool.model.server
        self._log = context.open_log(self._name)
        self.sent: SentCalls = {}
        self.downloading = False
        self.placed = False
        self.ready = False
        self.start: EngineStart | None = None
        """Set once the replica has been told to start its engine."""
        self.has_answered = False
        self.gave_up_waiting = False
        self.held_errors = HeldErrors()
        self._holds_errors = bool(serving.launch and pool.model.section.replicas > 1 and not serving.fail_fast)
        self._ended = False

    @property
    def is_under_way(self) -> bool:
        return (self.downloading or self.placed) and not self._ended

    async def run(self) -> ReplicaLost | ModelUnusable | None:
        """Gives the failure that ended the replica, if one did. The calls that it still had are left in `sent`."""
        context, clock = self._context, None
        self._replica = context.executor.replica(self._serving)
        try:
            if failure := await self._download_and_place():
                return failure
            clock = ReplicaClock(self._pool.model, context.budget.used[self._name])
            context.holding_gpus += self._serving.reserves
            self.placed = True
            self._pool.on_placed()
            if failure := await self._start(clock):
                return failure
            self.ready = True
            self._pool.show_state()
            if failure := await self._serve(clock):
                return failure
            await self._drain(clock)
            return None
        finally:
            self._log((await self._replica.close()).printed)
            self._ended = True
            if clock:
                clock.spent_on("idle" if self.ready else "loading")
                context.holding_gpus -= self._serving.reserves

    async def _download_and_place(self) -> ReplicaLost | ModelUnusable | None:
        while True:
            if failure := await self._download():
                return failure
            update = self._handle(await self._place())
            if update.failure or not update.pending:
                return update.failure

    async def _download(self) -> ReplicaLost | ModelUnusable | None:
        update = await self._replica.download()
        if update.pending:
            if not self._pool.any_under_way:
                log.info("Downloading the weights of %s, before it takes GPUs.", self._name)
            self.downloading = True
            self._pool.show_state()
            update = await self._replica.download()
            self.downloading = False
            self._pool.show_state()
            if not update.failure:
                self._pool.on_downloaded()
        return update.failure

    async def _place(self) -> ReplicaUpdate:
        """Wait for its GPUs. Time behind this attempt's own engines doesn't count, since those will finish."""
        if not self._serving.reserves:
            return await self._replica.place()
        limit, waited = self._pool.model.section.gpu_timeout or _GPU_TIMEOUT, 0.0
        placing = asyncio.ensure_future(self._replica.place())
        self._context.waiting_for_gpus[self._name] += 1
        try:
            while not (await asyncio.wait([placing], timeout=0.25))[0]:
                waited = 0 if self._context.holding_gpus or self._pool.any_under_way else waited + 0.25
                if waited == _MENTION_WAIT_AFTER:
                    log.info("%s is waiting for GPUs, for up to %g s (gpu_timeout).", self._name, limit)
                if waited >= limit or self._pool.why_give_up:
                    self.gave_up_waiting = True
                    why = self._pool.why_give_up or f"the cluster gave it no GPUs in {limit:g} s (gpu_timeout)."
                    return ReplicaUpdate(failure=ModelUnusable(why))
            return placing.result()
        finally:
            placing.cancel()
            self._context.waiting_for_gpus[self._name] -= 1

    async def _start(self, clock: ReplicaClock) -> ReplicaLost | ModelUnusable | None:
        self.start = EngineStart(time.time())
        while True:
            self._pool.show_state()
            update = self._handle(await self._replica.start())
            self.start = self.start.after(update.printed)
            clock.spent_on("loading")
            if not update.pending:
                return update.failure

    async def _serve(self, clock: ReplicaClock) -> ReplicaLost | ModelUnusable | None:
        """Keep its slots full, with a backlog just long enough to last until the next exchange."""
        pool, context = self._pool, self._context
        calls_a_second, idle_seconds, reply_size, prompt_size = 0.0, 0.0, 1, 1
        while not pool.halted:
            if self.sent and not context.lease.is_confirmed:  # An exchange would let it send its backlog.
                await asyncio.sleep(0.02)
                continue
            slots = pool.slots
            backlog = max(1, slots // 4, int(min(calls_a_second * _BACKLOG_SECONDS, _BACKLOG_BYTES / reply_size)))
            backlog = min(backlog, 1 + _BACKLOG_PROMPT_BYTES // prompt_size)
            room = (
                0 if context.should_pause else context.budget.affordable(pool.model, slots + backlog - len(self.sent))
            )
            calls = pool.queue.take(room, self.sent)
            context.budget.in_flight[self._name] += len(calls)
            if calls:
                prompt_size = max(prompt_size * 7 // 8, prompt_bytes(calls[-1]), 1)
            if not self.sent:
                self._release_errors()
                if pool.can_spare(idle_seconds):
                    break
                await asyncio.sleep(0.02)
                idle_seconds += clock.spent_on("idle")
                continue
            if calls and pool.queue.is_last_try(calls[0]) and (lost := await self._probe()):
                return lost
            update = self._handle(await self._replica.exchange(list(map(pool.replies.continued, calls))))
            seconds, idle_seconds = clock.spent_on("serving"), 0.0
            if update.failure:
                return update.failure
            if update.outcomes and (reply := update.outcomes[-1].payload.reply):
                reply_size = max(reply_size * 7 // 8, len(reply.text) + len(reply.reasoning or ""), 1)
            calls_a_second += (len(update.outcomes) - calls_a_second * seconds) / max(0.5, seconds)
        return None

    async def _probe(self) -> ReplicaLost | None:
        """If the engine can't take even a trivial request, the call that it was about to get is not to blame."""
        failure = self._handle(await self._replica.probe()).failure
        if not isinstance(failure, ReplicaLost):
            return None
        return dataclasses.replace(failure, cause=LossCause.ENGINE_UNRESPONSIVE, unstarted=list(self.sent))

    async def _drain(self, clock: ReplicaClock) -> None:
        """Calls in flight are paid for, so they are awaited: briefly if the attempt must end now, and else in full."""
        stop, deadline = self._context.stop, float("inf")
        while self.sent and time.monotonic() < deadline:
            if stop.event.is_set():
                is_urgent = stop.signal or self._context.lease.held
                seconds = _DRAIN_SECONDS_WHEN_STOPPING if is_urgent else _DRAIN_SECONDS_WITHOUT_LEASE
                deadline = min(deadline, time.monotonic() + seconds)
            update = self._handle(await self._replica.drain())
            clock.spent_on("serving")
            if not update.pending:
                break

    def _handle(self, update: ReplicaUpdate) -> ReplicaUpdate:
        self._log(update.printed)
        self.has_answered = self.has_answered or any(each.status is Status.OK for each in update.outcomes)
        if self.has_answered:
            self._release_errors()
        elif self._holds_errors:
            update = dataclasses.replace(update, outcomes=self.held_errors.hold(update.outcomes, self.sent))
        self._pool.on_update(update, self.sent)
        return update

    def _release_errors(self) -> None:
        if self.held_errors.outcomes:
            self._pool.on_update(ReplicaUpdate(self.held_errors.release(self.sent)), self.sent)

"""One model's replicas. They start at the first call that must be bought, and stop with the last hold."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.checkpoint.writer import Writer
from owed_runner.models.model import Model
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call
from owed_runner.records.status import Status
from owed_runner.running.executor import Executor, News, Replica
from owed_runner.running.orders import Order, Orders, Sent
from owed_runner.running.progress import Progress

_BACKLOG_SECONDS = 0.2
_IDLE_BEFORE_YIELDING = 2.0
_LOSSES_IN_A_ROW = 3
log = logging.getLogger("owed")


@dataclass
class Fleet:
    """What the pools of one attempt share."""

    executor: Executor
    writer: Writer
    progress: Progress
    tasks: asyncio.TaskGroup
    keep_log: Callable[[str, str], None]
    """Takes a model's name and what one of its engines printed."""
    queued_for_gpus: list["Pool"] = field(default_factory=list)


class Pool:
    def __init__(self, model: Model, fleet: Fleet) -> None:
        self.model = model
        self._fleet = fleet
        self._serving = model.serving()
        self._orders = Orders()
        self._holds = 0
        self._replicas: set[asyncio.Task[None]] = set()
        self._starting: set[asyncio.Task[None]] = set()
        self._placed = 0
        self._losses = 0
        self._halted = False

    @property
    def owed(self) -> int:
        return 0 if self._halted else self._orders.owed

    def hold(self) -> None:
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self._cancel_starting()

    async def buy(self, calls: Iterator[Call], count: int, deliver: Callable[[list[Outcome]], None]) -> None:
        """Returns when every call has ended, or when the model has stopped and no more will."""
        if count and not self._halted:
            order = Order(calls, count, deliver)
            self._orders.add(order)
            self._adjust()
            await order.ended.wait()

    def halt(self) -> None:
        """Buy no more. What is in flight gets a moment to arrive."""
        self._halted = True
        self._cancel_starting()
        self._adjust()

    def _cancel_starting(self) -> None:
        while self._starting:
            self._starting.pop().cancel()

    def _adjust(self) -> None:
        if self._halted and not self._replicas:
            self._orders.abandon()
        while self._holds and len(self._replicas) < self.model.replicas_for(self.owed):
            task = self._fleet.tasks.create_task(self._serve())
            self._replicas.add(task)
            self._starting.add(task)
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._replicas.discard(task)
        self._halted |= not task.cancelled() and task.exception() is not None
        if not task.cancelled() or self._halted:
            self._adjust()

    async def _serve(self) -> None:
        """The life of one replica."""
        replica, sent, placed = self._fleet.executor.replica(self._serving), Sent(), False
        try:
            news = await self._place(replica)
            if placed := not news.lost:
                self._note_launch()
                news = await replica.start()
            self._starting.discard(asyncio.current_task())
            if not (news.lost or news.stopped):
                self._fleet.progress.states.pop(self.model.name, None)
                news = await self._feed(replica, sent)
            self._orders.give_back(sent.values())
            self._heed(news)
        finally:
            self._starting.discard(asyncio.current_task())
            self._placed -= placed
            if printed := await replica.close():
                self._fleet.keep_log(self.model.name, printed)

    async def _place(self, replica: Replica) -> News:
        if not self.model.gpus:
            return await replica.place()
        self._show("waiting for GPUs")
        self._fleet.queued_for_gpus.append(self)
        try:
            return await replica.place()
        finally:
            self._fleet.queued_for_gpus.remove(self)

    def _show(self, state: str) -> None:
        if self._starting == self._replicas:
            self._fleet.progress.states[self.model.name] = state

    def _note_launch(self) -> None:
        self._placed += 1
        if launch := self._serving.launch:
            launched, name = self._fleet.progress.launched, self.model.name
            most = max(self._placed, launched[name].replicas if name in launched else 0)
            launched[name] = EngineLaunch(name, launch.engine, most, launch.gpus)
            self._show(f"starting {launch.engine}")
            log.debug("Starting %s for %s.", launch.engine, name)

    async def _feed(self, replica: Replica, sent: Sent) -> News:
        """Keep its slots full, with a backlog just long enough to last until the next exchange."""
        slots, rate = self.model.concurrency, 0.0
        last_news = last_work = time.monotonic()
        while not self._halted:
            room = slots + max(1, slots // 4, int(rate * _BACKLOG_SECONDS)) - len(sent)
            calls = [] if self._fleet.writer.behind else self._orders.take(max(0, room), sent)
            if not sent:
                if not self._holds or self._should_yield(last_work):
                    return News()
                await asyncio.sleep(0.02)
                continue
            news = await replica.exchange(calls)
            self._settle(news, sent)
            if news.lost or news.stopped:
                return news
            last_work = time.monotonic()
            rate += (len(news.outcomes) - rate * (last_work - last_news)) / max(0.5, last_work - last_news)
            last_news = last_work
        if sent:
            self._settle(await replica.drain(), sent)
        return News()

    def _settle(self, news: News, sent: Sent) -> None:
        self._orders.settle(news.outcomes, sent)
        if self._losses and any(outcome.status is Status.OK for outcome in news.outcomes):
            self._losses = 0

    def _should_yield(self, last_work: float) -> bool:
        """An idle judge must not keep the GPUs of a model whose answers it is waiting for."""
        if not self.model.gpus or self._orders.owed or time.monotonic() - last_work < _IDLE_BEFORE_YIELDING:
            return False
        return any(pool is not self and pool.owed for pool in self._fleet.queued_for_gpus)

    def _heed(self, news: News) -> None:
        self._losses += bool(news.lost)
        why = news.stopped or (news.lost if self._losses >= _LOSSES_IN_A_ROW else None)
        if self._halted:
            return
        if why:
            log.error("%s stopped: %s", self.model.name, why)
            self._fleet.progress.stopped[self.model.name] = why
            self._fleet.progress.states[self.model.name] = "stopped"
            self.halt()
        elif news.lost:
            log.warning("A replica of %s is being replaced: %s", self.model.name, news.lost)

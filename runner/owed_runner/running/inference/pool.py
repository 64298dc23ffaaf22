"""One model's replicas. They start at the first call that must be bought, and stop with the last hold."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Iterator

from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.models.model import Model
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call
from owed_runner.records.record import Status
from owed_runner.running.context import AttemptContext
from owed_runner.running.executor import ReplicaUpdate
from owed_runner.running.inference.call_queue import CallBatch, CallQueue, Sent
from owed_runner.running.inference.replica_loop import ReplicaLoop

_IDLE_BEFORE_YIELDING = 2.0
_LOSSES_IN_A_ROW = 4
log = logging.getLogger("owed")


class ReplicaPool:
    def __init__(self, model: Model, fleet: AttemptContext, has_answered: bool, is_judge: bool) -> None:
        """`has_answered` says that the model is known to work, so that a crash can be held against a prompt."""
        self.model, self.orders, self.halted = model, CallQueue(), False
        self._fleet, self._has_answered, self._is_judge = fleet, has_answered, is_judge
        self._more_may_come = is_judge or model.agent is not None
        self._fails_fast = fleet.fail_fast and model.agent is None  # An agent may get over a call that failed.
        self._serving = dataclasses.replace(model.serving(), fail_fast=self._fails_fast)
        self._feeders: dict[ReplicaLoop, asyncio.Task[None]] = {}
        self._dismissed: set[ReplicaLoop] = set()
        self._most = model.section.replicas
        self._holds = 0
        self._losses = 0

    @property
    def owed(self) -> int:
        return 0 if self.halted else self.orders.owed

    def hold(self) -> None:
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        self._adjust()

    async def buy(self, calls: Iterator[list[Call]], count: int, deliver: Callable[[list[Outcome]], None]) -> None:
        """Returns when every call has ended, or when the model has stopped and no more will."""
        if count and self._holds and not self.halted:
            order = CallBatch(calls, count, deliver)
            self.orders.add(order)
            self._adjust()
            await order.ended.wait()

    def halt(self) -> None:
        """Buy no more. What is in flight may still arrive."""
        self.halted = True
        self._adjust()

    def advanced(self, feeder: ReplicaLoop) -> None:
        if not feeder.ready and (launch := self._serving.launch):
            name, launched = self.model.server, self._fleet.progress.launched
            most = max(sum(each.placed for each in self._working), launched[name].replicas if name in launched else 0)
            launched[name] = EngineLaunch(name, launch.engine, most, launch.gpus)
            self._fleet.meter.used[name].launches += 1
            log.debug("Starting %s for %s.", launch.engine, name)
        self._show()

    def settle(self, news: ReplicaUpdate, sent: Sent) -> None:
        meter = self._fleet.meter
        for name, value in news.observed.items():
            seen = self._fleet.progress.observed.setdefault(self.model.server, {})
            seen[name] = ", ".join(sorted({value, *seen.get(name, value).split(", ")}))
        for outcome in news.outcomes:
            meter.count(self.model, sent[outcome.key][0], outcome)
            if outcome.status is Status.OK:
                self._losses, self._has_answered = 0, True
            elif self._fails_fast:
                self._fleet.stop.ask_gently(
                    f"--fail-fast, at a call to {self.model.server} that ended in {outcome.status}"
                )
        meter.in_flight[self.model.server] -= len(news.outcomes)
        self.orders.settle(news.outcomes, sent)
        if not self.orders.unsent:
            self._adjust()

    def can_spare(self, feeder: ReplicaLoop, idle_seconds: float) -> bool:
        """Whether a replica with nothing to do should go."""
        if not self._holds or not (self._more_may_come or self.orders.unsent):
            return True
        # An idle judge must not keep the GPUs of a model whose answers it is waiting for.
        others_wait = any(count for name, count in self._fleet.queued.items() if name != self.model.server)
        may_yield = self._is_judge and self._serving.reserves and others_wait
        return bool(may_yield and idle_seconds > _IDLE_BEFORE_YIELDING and not self.orders.unsent)

    @property
    def _working(self) -> list[ReplicaLoop]:
        return [feeder for feeder in self._feeders if feeder not in self._dismissed]

    def _adjust(self) -> None:
        """Have as many replicas as the calls that are owed can use."""
        if self.halted or not self._holds or not (self.orders.unsent or self._more_may_come):
            for feeder in self._working:
                if not feeder.ready:
                    self._dismissed.add(feeder)
                    self._feeders[feeder].cancel()
        elif self.orders.unsent:
            for _ in range(min(self._most, self.model.replicas_for(self.owed)) - len(self._working)):
                self._add_replica()
        if (self.halted or not self._holds) and not self._feeders:
            self.orders.abandon()
        self._show()

    def _add_replica(self) -> None:
        feeder = ReplicaLoop(self, self._serving, self._fleet)

        def ended(task: asyncio.Task[None]) -> None:
            # Unless the pool asked for it, a cancellation or an exception means that the attempt is failing.
            self.halted |= feeder not in self._dismissed if task.cancelled() else task.exception() is not None
            del self._feeders[feeder]
            self._dismissed.discard(feeder)
            self._adjust()

        self._feeders[feeder] = self._fleet.tasks.create_task(self._serve(feeder))
        self._feeders[feeder].add_done_callback(ended)

    async def _serve(self, feeder: ReplicaLoop) -> None:
        news = await feeder.run()
        if news.lost:
            self._account_for_loss(news, feeder.sent)
        self._fleet.meter.in_flight[self.model.server] -= len(feeder.sent)
        self.orders.give_back(feeder.sent)
        if self.halted or not news.is_bad:
            return
        if news.stopped and not feeder.ready and any(other.ready for other in self._working):
            self._most = max(1, self._most - 1)
            log.warning("%s goes on with one replica fewer: %s", self.model.server, news.stopped)
        elif news.stopped or self._losses >= _LOSSES_IN_A_ROW * self._most:
            self._stop(news.stopped or f"its replicas keep being lost. The last time, {news.lost}")
        else:
            log.warning("A replica of %s is being replaced: %s", self.model.server, news.lost)

    def _account_for_loss(self, news: ReplicaUpdate, sent: Sent) -> None:
        begun = list(sent.keys() - set(news.unstarted))
        self.orders.note_loss(begun, (news.lost or "").splitlines()[0].removesuffix(" The end of its log:"))
        if news.hung:  # If it was only slow, it will in the end be given long enough.
            self._serving = dataclasses.replace(self._serving, stall_timeout=2 * self._serving.stall_timeout)
        failures = self.orders.suspect(begun) if news.crashed else []
        if news.crashed and begun and self._has_answered:
            self.settle(ReplicaUpdate(failures), sent)
        else:
            self._losses += 1

    def _stop(self, why: str) -> None:
        log.error("%s stopped: %s", self.model.server, why)
        self._fleet.progress.stopped[self.model.server] = why
        if self._fleet.fail_fast:
            self._fleet.stop.ask_gently(f"--fail-fast, as {self.model.server} stopped")
        self.halt()

    def _show(self) -> None:
        name, progress, working = self.model.server, self._fleet.progress, self._working
        launch = self._serving.launch
        if name in progress.stopped:
            progress.states[name] = "stopped"
        elif launch and working and not any(feeder.ready for feeder in working):
            waiting = self._serving.reserves and not any(feeder.placed for feeder in working)
            progress.states[name] = (
                f"waiting for {'GPUs' if launch.gpus else 'a core'}" if waiting else f"starting {launch.engine}"
            )
        else:
            progress.states.pop(name, None)

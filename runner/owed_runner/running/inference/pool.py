"""One model's replicas. They start at the first call that must be bought, and stop when no more can come."""

import asyncio
import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Iterator

from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.models.model import Model
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call
from owed_runner.records.record import Status
from owed_runner.running.context import AttemptContext
from owed_runner.running.executor import LossCause, ModelUnusable, ReplicaLost, ReplicaUpdate
from owed_runner.running.inference.call_queue import CallBatch, CallQueue, SentCalls
from owed_runner.running.inference.early_failures import EarlyFailures
from owed_runner.running.inference.replica_loop import ReplicaLoop
from owed_runner.running.inference.replies_in_flight import RepliesInFlight
from owed_runner.running.inference.served_name import ServedName
from owed_runner.solvers.base import CallPattern

_IDLE_SECONDS_BEFORE_YIELDING = 2.0
_LOSSES_IN_A_ROW = 4
"""For each replica, with no reply in between, before the model stops."""
log = logging.getLogger("owed")


class ReplicaPool:
    """Starts, replaces and stops the replicas of one engine or endpoint.

    Whoever may call the model first takes a hold on the pool, and says with a `CallPattern` how its calls will come.
    Once the last hold is released, the replicas stop.
    """

    def __init__(self, model: Model, context: AttemptContext, has_answered: bool) -> None:
        """`has_answered` says that the model is known to work, so that a crash can be blamed on a prompt."""
        self.model, self.queue, self.halted = model, CallQueue(), False
        self._context, self._name, self._has_answered = context, model.server, has_answered
        self._serving = dataclasses.replace(
            model.serving(), fail_fast=context.problems.fails_fast, secret_names=context.secret_names
        )
        self._loops: dict[ReplicaLoop, asyncio.Task[None]] = {}
        self._cancelled: set[ReplicaLoop] = set()
        self._early_failures = EarlyFailures(model.section.replicas)
        self._holds: Counter[CallPattern] = Counter()
        self.served_name = ServedName(model)
        self.replies = RepliesInFlight(model, context.writer.partial, context.budget, self.served_name)
        self._losses_in_a_row = 0
        self._active_at_first_loss: list[ReplicaLoop] = []

    @property
    def owed(self) -> int:
        """The queued calls that may still be bought."""
        return 0 if self.halted else self.queue.owed

    @property
    def any_under_way(self) -> bool:
        """Whether a replica is downloading, starting or serving, and so may yet answer."""
        return any(each.is_under_way for each in self._active)

    @property
    def why_give_up(self) -> str | None:
        """Why a replica that waits for GPUs should stop waiting: every replica that was started has failed."""
        return None if self.any_under_way else self._early_failures.why_give_up

    @property
    def slots(self) -> int:
        """The calls that each replica should have in flight now."""
        return self.model.slots_for(self.owed, max(1, sum(each.placed for each in self._active)))

    def hold(self, pattern: CallPattern) -> None:
        self._holds[pattern] += 1

    def release(self, pattern: CallPattern) -> None:
        self._holds -= Counter([pattern])
        self._scale()

    def is_held_for(self, pattern: CallPattern) -> bool:
        return pattern in self._holds

    async def buy(self, calls: Iterator[list[Call]], count: int, deliver: Callable[[list[Outcome]], None]) -> None:
        """Returns when every call has ended, or when the model has stopped and no more will."""
        if count and self._holds and not self.halted:
            batch = CallBatch(calls, count, deliver)
            self.queue.add(batch)
            self._scale()
            await batch.ended.wait()

    def halt(self) -> None:
        """Buy no more. What is in flight may still arrive."""
        self.halted = True
        self._scale()

    def on_downloaded(self) -> None:
        self._early_failures.allow_time()

    def on_placed(self) -> None:
        """A replica has its GPUs, and is about to start."""
        if launch := self._serving.launch:
            name, launched = self._name, self._context.totals.launched
            most = max(sum(each.placed for each in self._active), launched[name].replicas if name in launched else 0)
            launched[name] = EngineLaunch(name, launch.engine, most, launch.gpus)
            self._context.budget.used[name].launches += 1
            log.debug("Starting %s for %s.", launch.engine, name)
        self.show_state()

    def on_update(self, update: ReplicaUpdate, sent: SentCalls) -> None:
        """Count and deliver the outcomes of one replica, and note what it has observed."""
        budget, early = self._context.budget, self._early_failures
        worked = early.model_works
        for name, value in update.observed.items():
            seen = self._context.totals.observed.setdefault(self._name, {})
            seen[name] = ", ".join(sorted({value, *seen.get(name, value).split(", ")}))
        budget.count_waste(self.model, update.waste)
        self.replies.add(update.new_tokens)
        for outcome in update.outcomes:
            call = sent[outcome.key][0]
            self.replies.end(call, outcome)
            if outcome.status is Status.OK:
                self._losses_in_a_row, self._has_answered, early.model_works = 0, True, True
            elif not call.recoverable:
                self._context.problems.fail_fast(f"at a call to {self._name} that ended in {outcome.status}")
        budget.in_flight[self._name] -= len(update.outcomes)
        self.queue.settle(self.served_name.screen(update.outcomes), sent)
        if self.served_name.why_changed and not self.halted:
            self._stop(self.served_name.why_changed)
        if not self.queue.unsent or early.model_works != worked:
            self._scale()

    def can_spare(self, idle_seconds: float) -> bool:
        """Whether a replica that has had nothing to do for this long should stop."""
        if not self._has_work_ahead:
            return True
        # An idle judge must not keep the GPUs of a model whose answers it is waiting for.
        others_wait = any(count for name, count in self._context.waiting_for_gpus.items() if name != self._name)
        may_yield = self.is_held_for(CallPattern.STANDBY) and self._serving.reserves and others_wait
        return bool(may_yield and idle_seconds > _IDLE_SECONDS_BEFORE_YIELDING and not self.queue.unsent)

    def show_state(self) -> None:
        """Say in the progress what the model is waiting for, if anything."""
        states, active, launch = self._context.progress.states, self._active, self._serving.launch
        start = None
        if self._context.problems.has_stopped(self._name):
            states[self._name] = "stopped"
        elif any(each.downloading for each in active) and not any(each.placed for each in active):
            states[self._name] = "downloading weights"
        elif launch and active and not any(each.ready for each in active):
            waiting = self._serving.reserves and not any(each.placed for each in active)
            needed = "GPUs" if launch.gpus else "a core"
            states[self._name] = f"waiting for {needed}" if waiting else f"starting {launch.engine}"
            start = next((each.start for each in active if each.start), None)
        else:
            states.pop(self._name, None)
        if start:
            self._context.progress.starting[self._name] = start
        else:
            self._context.progress.starting.pop(self._name, None)

    @property
    def _active(self) -> list[ReplicaLoop]:
        return [loop for loop in self._loops if loop not in self._cancelled]

    @property
    def _most_replicas(self) -> int:
        return max(1, self._early_failures.replicas_left)

    @property
    def _has_work_ahead(self) -> bool:
        """Whether a call waits for a replica, or one may yet be queued."""
        return bool(self._holds) and (self.queue.unsent > 0 or self._holds.keys() != {CallPattern.UP_FRONT})

    def _scale(self) -> None:
        """Have as many replicas as the calls that are owed can use. One that is ready stops by itself."""
        if self.halted or not self._has_work_ahead:
            for loop in self._active:
                if not loop.ready:
                    self._cancelled.add(loop)
                    self._loops[loop].cancel()
        elif self.queue.unsent:
            for _ in range(min(self._most_replicas, self.model.replicas_for(self.owed)) - len(self._active)):
                self._add_replica()
        if (self.halted or not self._holds) and not self._loops:
            self.queue.abandon()
        self.show_state()

    def _add_replica(self) -> None:
        loop = ReplicaLoop(self, self._serving, self._context)

        def ended(task: asyncio.Task[None]) -> None:
            # Unless the pool asked for it, a cancellation or an exception means that the attempt is failing.
            self.halted |= loop not in self._cancelled if task.cancelled() else task.exception() is not None
            del self._loops[loop]
            self._cancelled.discard(loop)
            self._scale()

        self._loops[loop] = self._context.tasks.create_task(self._run(loop))
        self._loops[loop].add_done_callback(ended)

    async def _run(self, loop: ReplicaLoop) -> None:
        """Run one replica to its end, and decide what its failure means for the model."""
        failure = await loop.run()
        if isinstance(failure, ReplicaLost):
            self._on_loss(failure, loop.sent)
        if failure and not self.halted:
            self._on_failure(loop, failure)
        errors = loop.held_errors.release(loop.sent)
        if errors and (self.halted or failure is None):
            self.on_update(ReplicaUpdate(errors), loop.sent)
        self._context.budget.in_flight[self._name] -= len(loop.sent)
        self.replies.interrupt(loop.sent)
        self.queue.give_back(loop.sent)

    def _on_failure(self, loop: ReplicaLoop, failure: ReplicaLost | ModelUnusable) -> None:
        if isinstance(failure, ModelUnusable):
            # The replicas of an endpoint all call the same server, and a model with one engine has no other to try.
            has_others = self._serving.launch and self.model.section.replicas > 1
            if has_others and not loop.has_answered and (self.any_under_way or not loop.gave_up_waiting):
                self._on_early_failure(failure.reason)
            else:
                self._stop(failure.reason)
        elif self._losses_in_a_row < _LOSSES_IN_A_ROW * self._most_replicas:
            self._early_failures.allow_time()
            log.warning("A replica of %s is being replaced: %s", self._name, failure)
        elif any(each.is_under_way for each in self._active_at_first_loss):
            self._losses_in_a_row = 0
            self._on_early_failure(f"it keeps being lost. The last time, {failure}")
        else:
            self._stop(f"its replicas keep being lost. The last time, {failure}")

    def _on_early_failure(self, reason: str) -> None:
        self._early_failures.add(reason)
        if self.why_give_up:
            self._stop(reason)
        else:
            log.warning("A replica of %s failed before its first answer, and the others go on: %s", self._name, reason)

    def _on_loss(self, lost: ReplicaLost, sent: SentCalls) -> None:
        begun, crashed = list(sent.keys() - set(lost.unstarted)), lost.cause is LossCause.ENGINE_EXITED
        self.queue.note_loss(begun, lost.summary)
        if lost.cause is LossCause.ENGINE_HUNG:  # Doubling the timeout lets an engine that is only slow finish.
            self._serving = dataclasses.replace(self._serving, stall_timeout=2 * self._serving.stall_timeout)
        if crashed and len(begun) == 1:
            call = sent[begun[0]][0]
            # The stored tokens that the call continues may be to blame, so it gets one more try without them.
            if self.queue.is_last_try(call) and self.replies.was_continued(call):
                self.replies.begin_afresh(call.key)
                self.queue.allow_one_more_crash(call)
        failed = self.queue.note_crash(begun) if crashed else []
        if crashed and begun and self._has_answered:
            self.on_update(ReplicaUpdate(failed), sent)
        else:
            if not self._losses_in_a_row:
                self._active_at_first_loss = self._active
            self._losses_in_a_row += 1

    def _stop(self, why: str) -> None:
        self._context.problems.stop_model(self._name, why)
        self.halt()

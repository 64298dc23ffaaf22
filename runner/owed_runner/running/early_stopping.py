"""Lets the cells of a benchmark with `stop_when` buy their tasks in order, a little ahead of its decisions.

The decisions here are made on grades as they arrive, and only steer what is bought. The decisions that count are the
planner's, which it makes again from the checkpoint.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

import numpy as np

from owed_runner.grading.verdict import Verdict
from owed_runner.planning.cells import Cell
from owed_runner.planning.plan import CellWork, Work
from owed_runner.planning.stopping.samples import Decisions, Sample, task_values
from owed_runner.records.keys import Positions
from owed_runner.running.context import AttemptContext
from owed_runner.running.grading import GradeQueue

_TASKS_AHEAD = 150
"""A cell may buy this many tasks past where it could stop, or twice its requests in flight if that is more."""
_ROUND = 25
"""Those tasks are queued this many at a time, so that the ones not yet sent can be dropped."""
_LONGEST_WAIT = 1.0

Buy: TypeAlias = Callable[[Positions, Callable[[], bool]], Awaitable[None]]
"""Buys the answers of these trials, for as long as its second argument says that they are still wanted."""


def early_stop_schedulers(work: Work, context: AttemptContext) -> dict[Cell, "EarlyStopScheduler"]:
    """A scheduler for each cell of the plan that has work under a `stop_when`."""
    shared: dict[Decisions, list[tuple[CellWork, Sample]]] = {}
    for each in work.cells:
        if each.state.sample and each.to_grade:
            shared.setdefault(each.state.sample.decisions, []).append((each, each.state.sample))
    schedulers: dict[Cell, EarlyStopScheduler] = {}
    for planned, cells in shared.items():
        values = {model: own.copy() for model, own in planned.values.items()}
        for each, sample in cells:  # A failure that is to be tried again has a score, which must not count meanwhile.
            values[sample.model][sample.rule.by_task(each.unanswered).any(axis=1)] = np.nan
        group = _Group(Decisions(planned.rule, values, planned.reach))
        for each, sample in cells:
            schedulers[each.cell] = group.schedulers[sample.model] = EarlyStopScheduler(each, sample, group, context)
    return schedulers


class _Group:
    """The schedulers of one benchmark, which share its decisions."""

    def __init__(self, decisions: Decisions) -> None:
        self.decisions = decisions
        self.schedulers: dict[str, EarlyStopScheduler] = {}
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), _LONGEST_WAIT)


class EarlyStopScheduler:
    """Releases one cell's trials for grading and for buying, and follows their scores."""

    def __init__(self, work: CellWork, sample: Sample, group: _Group, context: AttemptContext) -> None:
        self._work, self._sample, self._group, self._context = work, sample, group, context
        self.queues: Sequence[GradeQueue] = ()
        self.release_model: Callable[[], None] = lambda: None
        """It is called as soon as the cell needs no more calls."""
        state, rule, model = work.state, sample.rule, work.cell.solver.model
        in_flight = model.concurrency * model.section.replicas if model else 0
        self._ahead = max(_TASKS_AHEAD, 2 * in_flight // sample.repeats)
        self._places = np.argsort(rule.order)
        self._to_buy = np.flatnonzero(rule.by_task(work.buy).any(axis=1))
        """The tasks that have a trial to buy, as positions in the rule's order."""
        self._graded_to = self._bought_to = self._rounds = 0
        self._is_buying = self._has_ended = False
        has_grade = state.has_grade & ~work.ungraded
        stored = state.index.passed if rule.check is None else state.index.score
        self._grades = np.where(has_grade, stored[state.grades], np.nan)
        """With a row for each check: whether each trial passed, or its score, as the benchmark's score needs."""
        self._has_failed = state.failed_for_good & ~work.unanswered

    async def run(self, grade_stored: Callable[[Positions], None], buy: Buy) -> None:
        """Release trials until the cell needs no more, or until no work in progress could bring a decision."""
        async with asyncio.TaskGroup() as rounds:
            while not self._context.stop.why:
                least, most, horizon = self._bounds()
                if self._graded_to < horizon:
                    grade_stored(self._sample.trials(self._graded_to, horizon))
                    self._graded_to = horizon
                if self._can_buy():
                    self._is_buying = True
                    while (start := self._bought_to) < horizon:
                        self._bought_to = min(horizon, max(least, start + _ROUND))
                        self._rounds += 1
                        rounds.create_task(self._round(start, self._bought_to, buy))
                if least == most and not np.isnan(self._group.decisions.values[self._sample.model][:most]).any():
                    self.release_model()  # A replica that still waits for GPUs would start for calls that are dropped.
                    break
                if (not self._rounds and self._graded_to >= most and self._next_to_buy() >= most) or self._is_stuck():
                    break
                await self._group.wait()
            self._has_ended = True
            self._group.notify()

    def on_verdicts(self, row: int, trials: Sequence[int], verdicts: Sequence[Verdict]) -> None:
        by_pass = self._sample.rule.check is None
        self._grades[row, trials] = [
            math.nan if each.payload.error is not None else each.passed if by_pass else each.score for each in verdicts
        ]
        self._note_scores(trials)

    def on_failed(self, trials: Sequence[int]) -> None:
        """These trials have failed for good."""
        self._has_failed[list(trials)] = True
        self._note_scores(trials)

    def _note_scores(self, trials: Sequence[int]) -> None:
        rule, repeats = self._sample.rule, self._sample.repeats
        tasks = np.unique(np.array(trials, np.int64) // repeats)
        own = tasks[:, None] * repeats + np.arange(repeats)
        grades = self._grades[:, own]
        scores = grades[self._work.cell.benchmark.required].min(axis=0) if rule.check is None else grades[rule.check]
        scores = np.where(
            self._has_failed[own], rule.scale.worst, np.where(np.isnan(grades).any(axis=0), np.nan, scores)
        )
        self._group.decisions.values[self._sample.model][self._places[tasks]] = task_values(rule, scores)
        self._group.decisions.update()
        self._group.notify()

    async def _round(self, start: int, end: int, buy: Buy) -> None:
        """Buy one round of tasks, and commit at once: the next decision needs their grades, which need the commit."""
        try:
            await buy(self._sample.trials(start, end), lambda: start < self._bounds()[1])
            self._context.writer.commit_now()
            await self._context.writer.flush()
        finally:
            self._rounds -= 1
            self._group.notify()

    def _bounds(self) -> tuple[int, int, int]:
        """The least and the most tasks that the cell will use, and how many may be released now."""
        least, most = self._group.decisions.bounds(self._sample.model)
        return least, most, min(most, least + self._ahead)

    def _next_to_buy(self) -> float:
        """The place of the first task that has a trial to buy, and has not been released."""
        at = np.searchsorted(self._to_buy, self._bought_to)
        return float(self._to_buy[at]) if at < len(self._to_buy) else math.inf

    def _can_buy(self) -> bool:
        """Whether to buy more answers now.

        Buying ahead starts only after an answer was certainly needed, so no engine starts if regrading alone decides
        the question.
        """
        least, _, horizon = self._bounds()
        return self._next_to_buy() < (horizon if self._is_buying else least)

    def _is_active(self) -> bool:
        if self._rounds or any(queue.is_busy for queue in self.queues):
            return True
        return not self._has_ended and (self._graded_to < self._bounds()[2] or self._can_buy())

    def _is_stuck(self) -> bool:
        """Whether the next decision needs a grade that will not come, as after an error."""
        decisions = self._group.decisions
        needed = {
            name for each in decisions.questions_needing(self._sample.model) for name in decisions.rule.needed_by(each)
        }
        partners = (self._group.schedulers[name] for name in needed & self._group.schedulers.keys())
        return not self._is_active() and not any(each._is_active() for each in partners)

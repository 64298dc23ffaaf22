"""Telling a cell's failures that are about its prompts from those that hit nearly every trial.

A timeout, a prompt that is too long and a refusal each count against the model. When nearly every trial ends that way,
the cause is far more likely a wrong setting or a broken server, so those trials must stay owed. A record can't be taken
back, so failures are held here until enough replies have shown what the cause is. An endpoint can also begin to refuse
everything halfway, so its latest refusals are held until later replies, or the cell's end, show that it still works.
"""

from collections import deque

from owed_loaders.errors import count
from owed_runner.models.failures import is_many, is_nearly_all
from owed_runner.models.outcome import Outcome
from owed_runner.planning.plan import CellWork
from owed_runner.records.record import Status

_HORIZON = 1000
"""Failures are held until there are too many replies for nearly all of this many trials to fail."""
_MOST_HELD = 500
_MANY_NEW_FAILURES = 20
"""This many failures, with hardly any replies, mean that something broke after the stored replies were bought."""


class FailureScreen:
    """Passes on a cell's outcomes, and holds back its failures for as long as they may be the infrastructure's."""

    def __init__(self, work: CellWork) -> None:
        self._work, self._model = work, work.cell.solver.model
        self._held: list[Outcome] = []
        self._recent: deque[tuple[int, Outcome]] = deque()
        """An endpoint's refusals, each with the count of replies at which it is passed on as the model's."""
        self._last_error = ""
        self._replies = self._ended = 0
        self.why_widespread: str | None = None
        """Set by `finish` if the failures stay owed."""

    @property
    def has_seen_enough(self) -> bool:
        """Whether so many trials have failed that no more should be started."""
        return len(self._held) >= _MOST_HELD and self._is_widespread()

    def take(self, outcomes: list[Outcome]) -> list[Outcome]:
        """The outcomes that can be committed now, which may include some that were held."""
        if self._model is None:
            return outcomes
        passed, failed_call, settled = [], self._work.cell.solver.failed_call, self._model.section.final_errors
        for outcome in outcomes:
            if (error := failed_call(outcome)) is None or any(text in error for text in settled):
                self._replies += outcome.status is not Status.INFRA_ERROR
                passed.append(outcome)
            else:
                self._held.append(outcome)
                self._last_error = error
        self._ended += len(outcomes)
        trials = max(self._ended, min(self._work.to_infer, _HORIZON))
        if self._held and not is_nearly_all(trials - self._replies, trials):
            # Replies that were already in flight don't show that the endpoint still works.
            wait = self._model.concurrency * self._model.section.replicas if self._model.section.base_url else 0
            for outcome in self._held:
                if wait and outcome.status is Status.FAILED:
                    self._recent.append((self._replies + wait, outcome))
                else:
                    passed.append(outcome)
            self._held = []
        while self._recent and self._recent[0][0] <= self._replies:
            passed.append(self._recent.popleft()[1])
        return passed

    def finish(self, has_stopped: bool) -> list[Outcome]:
        """The outcomes that are still held, as they must be committed now that no more will come.

        `has_stopped` says whether the cell's model has stopped on an error.
        """
        why = "its model stopped soon after this, so it stays owed"
        recent = [each.as_infra_error(why) if has_stopped else each for _, each in self._recent]
        return recent + self._settle_held()

    def _settle_held(self) -> list[Outcome]:
        if not self._held or not self._is_widespread():
            return self._held
        failed, cell = len(self._held), self._work.cell
        self.why_widespread = (
            f"{failed:,} of {count(failed + self._replies, 'trial')} of {cell.benchmark.name} failed, which points to "
            f"the server or its settings, so they stay owed. The last: {self._last_error.rstrip('.')}. If such "
            "failures really are the model's, put words of their error in its final_errors."
        )
        owed = "nearly every trial failed, so this one stays owed"
        return [
            each.as_infra_error(f"{owed}: {each.payload.errors[-1]}" if each.payload.errors else owed)
            for each in self._held
        ]

    def _is_widespread(self) -> bool:
        state, failed = self._work.state, len(self._held)
        is_cut_short = self._ended < self._work.to_infer  # Then a few failures may be the first of many.
        if is_nearly_all(failed, failed + self._replies + int(state.replied.sum())):
            is_limited = len(state) < len(state.cell.benchmark.tasks) * state.cell.repeats
            return is_cut_short or (is_limited and failed > state.cell.repeats) or is_many(failed, state.cell.repeats)
        # Slow trials are the ones that a preemption leaves owed, so many timeouts after one are no sign of a fault.
        new = sum(each.status is not Status.TIMEOUT for each in self._held) - self._failed_before
        return new >= max(_MANY_NEW_FAILURES, state.cell.repeats + 1) and is_nearly_all(new, new + self._replies)

    @property
    def _failed_before(self) -> int:
        """How many of the trials to buy had already failed for good, and are only being tried again."""
        state = self._work.state
        return int((self._work.buy & (state.failed_for_good | state.index.has(Status.FAILED, state.set_aside))).sum())

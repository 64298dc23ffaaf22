"""What is kept about replicas that fail before their first answer.

The fault may be the replica's own, such as a bad GPU, or the model's, such as a flag that its engine rejects. Only the
other replicas can show which, so they carry on, and the model stops once they have failed too.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from owed_runner.models.outcome import Outcome
from owed_runner.records.record import Status
from owed_runner.running.inference.call_queue import SentCalls

_REPLACEMENTS = 2
"""How many such replicas are replaced once the model has answered. Each may land on the same bad GPU."""
_PATIENCE_SECONDS = 30.0
"""For how long after the first failure more replicas may start, while the model has not answered."""


@dataclass
class EarlyFailures:
    """One model's early failures in this attempt."""

    replicas: int
    model_works: bool = False
    """Whether one of its replicas has answered in this attempt."""
    count: int = 0
    _last_reason: str = ""
    _deadline: float = float("inf")

    def add(self, reason: str) -> None:
        self.count += 1
        self._last_reason = reason
        self._deadline = min(self._deadline, time.monotonic() + _PATIENCE_SECONDS)

    def allow_time(self) -> None:
        """Restart the deadline, since a replica that has not failed is about to ask for GPUs."""
        if self.count:
            self._deadline = time.monotonic() + _PATIENCE_SECONDS

    @property
    def replicas_left(self) -> int:
        """How many replicas the model may still have at once."""
        return min(self.replicas, self.replicas - self.count + (_REPLACEMENTS if self.model_works else 0))

    @property
    def why_give_up(self) -> str | None:
        """The last failure, if no further replica is worth starting or waiting for."""
        is_late = not self.model_works and time.monotonic() > self._deadline
        return self._last_reason if is_late or self.replicas_left <= 0 else None


@dataclass
class HeldErrors:
    """The infra errors of a replica that has not answered yet. If it fails, its calls can still go to the others."""

    outcomes: list[Outcome] = field(default_factory=list)
    _calls: SentCalls = field(default_factory=dict)

    def hold(self, outcomes: Sequence[Outcome], sent: SentCalls) -> list[Outcome]:
        """Take the calls that ended in an infra error out of `sent`, and give the other outcomes."""
        errors = [each for each in outcomes if each.status is Status.INFRA_ERROR]
        self.outcomes += errors
        self._calls |= {each.key: sent.pop(each.key) for each in errors}
        return [each for each in outcomes if each.status is not Status.INFRA_ERROR]

    def release(self, sent: SentCalls) -> list[Outcome]:
        """Put the calls back in `sent`, and give their outcomes."""
        sent.update(self._calls)
        outcomes, self.outcomes, self._calls = self.outcomes, [], {}
        return outcomes

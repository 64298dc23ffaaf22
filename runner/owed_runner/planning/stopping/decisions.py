"""Decides one question from the values of the first tasks in the order. It looks only at fixed sample sizes.

Values go from 0 to 1, and higher is better. A comparison's are (1 + difference) / 2, so that equal models give 0.5.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from owed_runner.planning.stopping import sequential
from owed_runner.planning.stopping.sequential import LOG_ENOUGH, Sizes, Values
from owed_runner.records.keys import Mask

Outcome: TypeAlias = Literal["within_margin", "better", "worse", "equal"]
FIRST_LOOK = 50
_STEP, _GROWTH = 25, 100
"""Looks are 25 tasks apart, or a hundredth of the sample once that is more."""
_MOST_PROJECTED = 200_000
"""An estimate looks this far ahead, and takes all the tasks if the question is still open there."""


@dataclass(frozen=True)
class Decision:
    """Where a question stops, as far as that is known. Each number counts the first tasks in the order."""

    least: int
    most: int
    outcome: Outcome | None = None
    """None if the question is still open, or takes every task."""


@lru_cache(maxsize=256)
def looks(tasks: int) -> Sizes:
    """The sample sizes at which a benchmark of this many tasks can stop early."""
    sizes, size = [], FIRST_LOOK
    while size < tasks:
        sizes.append(size)
        size += max(_STEP, size // _GROWTH)
    return np.array(sizes, np.int64)


class Test(ABC):
    """A way to decide a question about a benchmark of this many tasks."""

    typical: Values
    """The values that an estimate assumes before there are any."""

    def __init__(self, tasks: int) -> None:
        self.tasks = tasks

    def decide(self, values: Values) -> Decision:
        """`values` are those of the first tasks, up to the first that has none."""
        every = looks(self.tasks)
        past, ahead = every[every <= len(values)], every[every > len(values)]
        outcomes = self._outcomes(values, past)
        if len(decided := np.flatnonzero(np.logical_or.reduce(list(outcomes.values())))):
            size = int(past[decided[0]])
            return Decision(size, size, next(name for name, holds in outcomes.items() if holds[decided[0]]))
        least, most = (int(np.append(ahead[can], self.tasks)[0]) for can in self._may_and_must_stop(values, ahead))
        return Decision(least, most)

    def estimate(self, values: Values) -> int:
        """The sample size at which the question would stop, if the remaining tasks scored like these."""
        pattern = values if len(values) >= FIRST_LOOK else self.typical
        rest = np.resize(pattern, max(0, min(self.tasks, _MOST_PROJECTED) - len(values)))
        return self.decide(np.append(values, rest)).most

    @abstractmethod
    def _outcomes(self, values: Values, sizes: Sizes) -> dict[Outcome, Mask]:
        """At which of these sizes each outcome holds. Where two do, the first counts."""

    @abstractmethod
    def _may_and_must_stop(self, values: Values, sizes: Sizes) -> tuple[Mask, Mask]:
        """Two masks of these larger sizes: where further values could decide the question, and where they must."""


class WithinMargin(Test):
    """Stops once the 95% interval reaches no further than the margin from the score."""

    typical = np.array([0.0, 1.0])

    def __init__(self, tasks: int, margin: float) -> None:
        super().__init__(tasks)
        self._margin = margin

    def _outcomes(self, values: Values, sizes: Sizes) -> dict[Outcome, Mask]:
        (low, high), means = sequential.fixed_width_intervals(values, sizes), np.cumsum(values)[sizes - 1] / sizes
        return {"within_margin": np.maximum(means - low, high - means) <= self._margin}

    def _may_and_must_stop(self, values: Values, sizes: Sizes) -> tuple[Mask, Mask]:
        margins = sequential.narrowest_margins(values, sizes), sequential.widest_margins(sizes)
        return margins[0] <= self._margin, margins[1] <= self._margin


class DiffersFrom(Test):
    """Stops once the confidence sequence of the difference leaves out 0, or lies within the margin if there is one."""

    typical = np.array([0.0, 1.0, *[0.5] * 8])
    """Two equal models that disagree on one task in five."""

    def __init__(self, tasks: int, margin: float | None) -> None:
        super().__init__(tasks)
        self._margin = margin

    def _outcomes(self, values: Values, sizes: Sizes) -> dict[Outcome, Mask]:
        def is_above(own: Values, difference: float) -> Mask:
            return sequential.log_evidence_above(own, (1 + difference) / 2, sizes) >= LOG_ENOUGH

        outcomes: dict[Outcome, Mask] = {"better": is_above(values, 0), "worse": is_above(1 - values, 0)}
        if self._margin:
            outcomes["equal"] = is_above(values, -self._margin) & is_above(1 - values, -self._margin)
        return outcomes

    def _may_and_must_stop(self, values: Values, sizes: Sizes) -> tuple[Mask, Mask]:
        return np.ones(len(sizes), np.bool_), np.zeros(len(sizes), np.bool_)

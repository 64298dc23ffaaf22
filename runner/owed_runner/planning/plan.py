"""The planner: keys wanted, minus keys with a final record. It is pure, and the only one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from owed_runner.planning.cells import Cell
from owed_runner.planning.standing import Standing
from owed_runner.records import keys
from owed_runner.records.keys import Mask
from owed_runner.records.status import Status


@dataclass(frozen=True, eq=False)
class CellWork:
    """What one cell is owed. Each mask has an entry for each trial."""

    standing: Standing
    unanswered: Mask
    buy: Mask
    """The unanswered trials that no earlier cell buys the answer of."""
    ungraded: Mask
    """With a row for each check. It includes the trials that are still to be answered."""

    @property
    def cell(self) -> Cell:
        return self.standing.cell

    @cached_property
    def to_infer(self) -> int:
        return int(self.buy.sum())

    @cached_property
    def to_grade(self) -> int:
        return int(self.ungraded.any(axis=0).sum())

    @cached_property
    def to_judge(self) -> Counter[str]:
        """The most calls that its graders can make, by model."""
        calls: Counter[str] = Counter()
        for check, ungraded in zip(self.cell.benchmark.checks, self.ungraded, strict=True):
            calls += {model: most * int(ungraded.sum()) for model, most in check.grader.asks.items()}
        return calls


@dataclass(frozen=True)
class Work:
    cells: list[CellWork]

    @property
    def any(self) -> bool:
        return any(cell.to_grade for cell in self.cells)

    @cached_property
    def calls(self) -> Counter[str]:
        """The most calls that each engine or endpoint can be owed, or an agent's trials. No other is started."""
        calls: Counter[str] = Counter()
        for work in self.cells:
            calls += work.to_judge + Counter({work.cell.model.server: work.to_infer * work.cell.model.is_served})
        return calls


def plan(standings: Sequence[Standing], retry_failed: bool = False, job_after: int | None = None) -> Work:
    """With `job_after`, a trial that failed in a later attempt than that has had its retry."""
    cells: list[CellWork] = []
    claimed: dict[bytes, list[keys.Keys]] = {}
    for standing in standings:
        unanswered = ~(standing.replied | (_lost_after(standing, job_after) if retry_failed else standing.lost))
        ungraded = unanswered | (standing.replied & ~standing.has_grade)

        # Two cells that need the same answer buy it once.
        buy, earlier = unanswered.copy(), claimed.setdefault(standing.cell.key, [])
        if earlier and buy.any():
            buy[unanswered] = keys.find(standing.answer_keys[unanswered], np.concatenate(earlier)) < 0
        earlier.append(standing.answer_keys[buy])

        cells.append(CellWork(standing, unanswered, buy, ungraded))
    return Work(cells)


def _lost_after(standing: Standing, attempt: int | None) -> Mask:
    """Of two failures the earlier is the one that counts, so all of a key's records are looked at."""
    if attempt is None:
        return np.zeros_like(standing.lost)
    index = standing.index
    again = (index.attempt > attempt) & np.isin(index.status, [Status.FAILED.code, Status.TIMEOUT.code])
    return standing.lost & (keys.find(standing.answer_keys, index.key[again[:-1]]) >= 0)

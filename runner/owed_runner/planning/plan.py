"""The planner: keys wanted, minus keys with a final record. It is pure, and the only one."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from owed_runner.checkpoint.checkpoint import Index
from owed_runner.grading.checks import Check
from owed_runner.models import context_length
from owed_runner.planning.cells import Cell
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.record import Status


@dataclass(frozen=True, eq=False)
class CellState:
    """The keys that a cell wants, and the records that the checkpoint has for them.

    Each column has one entry a trial. Trial `t` is task `t // repeats`, repeat `t % repeats`.
    """

    cell: Cell
    index: Index
    answer_keys: Keys
    answers: Positions
    """The position in the index of each answer's record, or -1."""
    grades: Positions
    """The same for the grades, with a row for each check."""
    set_aside: Positions
    """The position of a record that would be the answer, but is flawed or holds for another context length, or -1."""

    def __len__(self) -> int:
        return len(self.answers)

    def limited(self, limit: int | None) -> "CellState":
        """The state of only the tasks that `--limit` selects."""
        return self if limit is None else self.first(self.cell.benchmark.tasks.count_within(limit))

    def first(self, tasks: int) -> "CellState":
        """The state of only its first tasks."""
        if (end := tasks * self.cell.repeats) >= len(self):
            return self
        columns = self.answer_keys[:end], self.answers[:end], self.grades[:, :end], self.set_aside[:end]
        return CellState(self.cell, self.index, *columns)

    @cached_property
    def was_tried(self) -> Mask:
        return (self.answers >= 0) | (self.set_aside >= 0)

    @cached_property
    def replied(self) -> Mask:
        return self.index.has(Status.OK, self.answers)

    @cached_property
    def timed_out(self) -> Mask:
        """A timeout counts only until the benchmark's limit is raised above the one that it had."""
        limit = self.cell.benchmark.section.timeout or np.inf
        return self.index.has(Status.TIMEOUT, self.answers) & (self.index.limit[self.answers] >= limit)

    @cached_property
    def failed_for_good(self) -> Mask:
        """The trials that ended with no reply and are not owed again. They count against the model, with no grade."""
        return self.index.has(Status.FAILED, self.answers) | self.timed_out

    @cached_property
    def has_grade(self) -> Mask:
        """With a row for each check."""
        return self.index.has(Status.OK, self.grades)

    @cached_property
    def graded(self) -> Mask:
        """The trials that have a grade from every check."""
        every: Mask = np.logical_and.reduce(self.has_grade)
        return every

    @cached_property
    def scored(self) -> Mask:
        return self.graded | self.failed_for_good

    @cached_property
    def passed(self) -> Mask:
        """The graded trials that pass every required check."""
        every: Mask = np.logical_and.reduce(self.index.passed[self.grades[self.cell.benchmark.required]])
        return self.graded & every


def look_up(cells: Sequence[Cell], index: Index) -> list[CellState]:
    """Compute the keys of these cells' answers and grades, and find them all in the index at once."""
    wanted = [cell.answer_keys() for cell in cells]
    firsts = index.find(wanted)
    answers = [_valid_records(cell, index, own, first) for cell, own, first in zip(cells, wanted, firsts, strict=True)]
    replied = [np.flatnonzero(index.has(Status.OK, found)) for found in answers]
    # A grade's key holds its answer's digest, so only an answer that is stored can have one.
    grade_keys = [
        keys.grade_keys(
            check.digest,
            own[trials],
            index.digest[found[trials]],
            cell.benchmark.tasks.grading_digests[trials // cell.repeats],
        )
        for cell, own, found, trials in zip(cells, wanted, answers, replied, strict=True)
        for check in cell.benchmark.checks
    ]
    found_grades = zip(grade_keys, index.find(grade_keys), strict=True)
    states = []
    for cell, own, first, found, trials in zip(cells, wanted, firsts, answers, replied, strict=True):
        grades = np.full((len(cell.benchmark.checks), len(own)), -1)
        for row, (of_check, records) in enumerate(itertools.islice(found_grades, len(grades))):
            grades[row, trials] = _valid_records(cell, index, of_check, records)
        # Most cells set nothing aside, and then the column takes no memory.
        set_aside = np.broadcast_to(np.int64(-1), len(own)) if found is first else np.where(found == first, -1, first)
        states.append(CellState(cell, index, own, found, grades, set_aside))
    return states


def _valid_records(cell: Cell, index: Index, wanted: Keys, first: Positions) -> Positions:
    """Each key's first record that is valid for this cell, or -1. That is `first` itself if all of those are."""
    trials = np.flatnonzero(index.is_conditional[first])
    if not len(trials := trials[~_are_valid(cell, index, first[trials])]):
        return first
    rivals = index.rivals[keys.find(index.key[index.rivals], wanted[trials]) >= 0]
    rivals = rivals[_are_valid(cell, index, rivals)]
    found = first.copy()
    found[trials] = np.append(rivals, -1)[keys.find(wanted[trials], index.key[rivals])]
    return found


def _are_valid(cell: Cell, index: Index, records: Positions) -> Mask:
    """Which of these records hold for the cell's model as the sweep has it now."""
    if (model := cell.solver.model) is None or not len(records):
        return np.ones(len(records), np.bool_)
    limits, now = index.limit[records], model.context_length
    outdated = index.has(Status.OK, records) & context_length.has_changed(limits, now)
    outdated |= index.has(Status.FAILED, records) & context_length.may_have_grown(limits, now)
    for at in np.flatnonzero(index.is_flawed[records]):
        outdated[at] |= index.amendments[int(records[at])].unknown_ending not in model.section.accept_finish_reasons
    valid: Mask = ~outdated
    return valid


@dataclass(frozen=True, eq=False)
class CellWork:
    """What one cell is owed. Each mask has an entry for each trial."""

    state: CellState
    unanswered: Mask
    buy: Mask
    """The unanswered trials whose answers no earlier trial, of this cell or another, buys."""
    ungraded: Mask
    """With a row for each check. It includes the trials that are still to be answered."""

    @property
    def cell(self) -> Cell:
        return self.state.cell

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
    """All that one plan owes."""

    cells: list[CellWork]

    @property
    def any(self) -> bool:
        return any(cell.to_grade for cell in self.cells)

    @property
    def checks(self) -> list[Check]:
        """The checks that are owed a grade."""
        pairs = (pair for each in self.cells for pair in zip(each.cell.benchmark.checks, each.ungraded, strict=True))
        return list(dict.fromkeys(check for check, ungraded in pairs if ungraded.any()))

    @cached_property
    def calls(self) -> Counter[str]:
        """The most calls that each engine or endpoint can be owed. No other is started.

        A trial that makes its calls turn by turn counts as one, since their number is unknown.
        """
        calls: Counter[str] = Counter()
        for work in self.cells:
            calls += work.to_judge + Counter(dict.fromkeys(work.cell.solver.calls, work.to_infer))
        return calls


def plan(states: Sequence[CellState], retry_failed: bool = False, job_after: int | None = None) -> Work:
    """The work that these cells are owed.

    With `retry_failed`, trials that failed for good are owed too. A job may be started many times, so `job_after`
    exempts those that failed in an attempt with a higher number, which have had their retry.
    """
    cells: list[CellWork] = []
    claimed: dict[bytes, list[keys.Keys]] = {}
    for state in states:
        unanswered = ~(state.replied | (_failed_after(state, job_after) if retry_failed else state.failed_for_good))
        ungraded = unanswered | (state.replied & ~state.has_grade)

        # Two trials that need the same answer buy it once.
        buy, earlier = unanswered.copy(), [each for key in state.cell.identity_keys for each in claimed.get(key, ())]
        if earlier and buy.any():
            buy[unanswered] = keys.find(state.answer_keys[unanswered], np.concatenate(earlier)) < 0
        if state.cell.benchmark.tasks.may_share_answers:
            buy[np.flatnonzero(buy)] = keys.occurrences(state.answer_keys[buy]) == 0
        for key in state.cell.identity_keys:
            claimed.setdefault(key, []).append(state.answer_keys[buy])

        cells.append(CellWork(state, unanswered, buy, ungraded))
    return Work(cells)


def _failed_after(state: CellState, attempt: int | None) -> Mask:
    """The trials that failed after this attempt. A key's earliest failure hides the others, so all are searched."""
    if attempt is None:
        return np.zeros_like(state.failed_for_good)
    index = state.index
    again = (index.attempt > attempt) & np.isin(index.status, [Status.FAILED.code, Status.TIMEOUT.code])
    return state.failed_for_good & (keys.find(state.answer_keys, index.key[again[:-1]]) >= 0)

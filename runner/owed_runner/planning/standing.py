"""Where each cell stands: the keys that it wants, and the records that they find."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from owed_runner.checkpoint.index import Index
from owed_runner.planning.cells import Cell
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.status import Status


@dataclass(frozen=True, eq=False)
class Standing:
    """Columns with one entry a trial. Trial `t` is task `t // repeats`, repeat `t % repeats`."""

    cell: Cell
    index: Index
    answer_keys: Keys
    answers: Positions
    """In the index, or -1."""
    grades: Positions
    """The same, with a row for each check."""

    def __len__(self) -> int:
        return len(self.answers)

    def first(self, tasks: int | None) -> "Standing":
        if tasks is None or (end := tasks * self.cell.repeats) >= len(self):
            return self
        return dataclasses.replace(
            self, answer_keys=self.answer_keys[:end], answers=self.answers[:end], grades=self.grades[:, :end]
        )

    @cached_property
    def replied(self) -> Mask:
        return self.index.has(Status.OK, self.answers)

    @cached_property
    def timed_out(self) -> Mask:
        """A timeout stands only until the limit is raised."""
        limit = self.cell.benchmark.section.timeout or np.inf
        return self.index.has(Status.TIMEOUT, self.answers) & (self.index.limit[self.answers] >= limit)

    @cached_property
    def lost(self) -> Mask:
        """Ended for good with no reply, which counts against the model and needs no grade."""
        return self.index.has(Status.FAILED, self.answers) | self.timed_out

    @cached_property
    def has_grade(self) -> Mask:
        return self.index.has(Status.OK, self.grades)

    @cached_property
    def graded(self) -> Mask:
        every: Mask = np.logical_and.reduce(self.has_grade)
        return every

    @cached_property
    def scored(self) -> Mask:
        return self.graded | self.lost

    @cached_property
    def passed(self) -> Mask:
        every: Mask = np.logical_and.reduce(self.index.passed[self.grades[self.cell.benchmark.required]])
        return self.graded & every


def stand(cells: Sequence[Cell], index: Index) -> list[Standing]:
    wanted = [keys.answer_keys(cell.key, cell.benchmark.tasks.digests.key, cell.repeats) for cell in cells]
    answers = index.find(wanted)
    replied = [np.flatnonzero(index.has(Status.OK, found)) for found in answers]
    # A grade's key holds its answer's digest, so only an answer that is stored can have one.
    grade_keys = [
        keys.grade_keys(
            check.digest,
            own[trials],
            index.digest[found[trials]],
            cell.benchmark.tasks.graded_against[trials // cell.repeats],
        )
        for cell, own, found, trials in zip(cells, wanted, answers, replied, strict=True)
        for check in cell.benchmark.checks
    ]
    found_grades = iter(index.find(grade_keys))
    standings = []
    for cell, own, found, trials in zip(cells, wanted, answers, replied, strict=True):
        grades = np.full((len(cell.benchmark.checks), len(own)), -1)
        grades[:, trials] = list(itertools.islice(found_grades, len(grades)))
        standings.append(Standing(cell, index, own, found, grades))
    return standings

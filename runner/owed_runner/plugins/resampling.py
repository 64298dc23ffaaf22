"""Calls a user's metric on bootstrap samples of a cell's tasks.

This runs in the plug-in's process, so that the trials are sent to it only once.
"""

import dataclasses
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from owed_runner.plugins.api import Trial

R = TypeVar("R")


class Resampling(msgspec.Struct, frozen=True):
    """A request for a metric's result on all these tasks, and then on each of `count` samples of them.

    The draws depend only on the number of tasks, so two requests whose tasks are in the same order are paired.
    """

    tasks: list[list[Trial]]
    """Each task's trials, which are drawn together."""
    count: int


def resampled(request: Resampling, call: Callable[[list[Trial]], R], failed: Callable[[R], bool]) -> Iterator[R]:
    """Yield the `1 + count` results.

    A task that is drawn again gets another id, or a metric that groups trials by id would count it once and so
    understate the spread. A metric that fails on such ids is given the tasks' own from then on.
    """
    tasks, draw = request.tasks, random.Random(0).random  # Python keeps this method's sequence from release to release.
    yield call([trial for task in tasks for trial in task])
    copies: _Copies | None = _Copies(tasks)
    for _ in range(request.count):
        times = sorted(Counter(int(draw() * len(tasks)) for _ in tasks).items())
        if copies:
            result = call([trial for at, drawn in times for copy in range(drawn) for trial in copies.of(at, copy)])
        if not copies or failed(result):
            result = call([trial for at, drawn in times for trial in tasks[at] * drawn])
            copies = copies if failed(result) else None
        yield result


class _Copies:
    """The trials of each task's first, second and later copies, each with its own id, of the same type."""

    def __init__(self, tasks: list[list[Trial]]) -> None:
        self._made = {(at, 0): task for at, task in enumerate(tasks)}
        self._stride = 2 * max((abs(task[0].id) for task in tasks if isinstance(task[0].id, int)), default=0) + 1

    def of(self, task: int, copy: int) -> list[Trial]:
        if (task, copy) not in self._made:
            own = self._made[task, 0][0].id
            name = own + copy * self._stride if isinstance(own, int) else f"{own}#{copy + 1}"
            self._made[task, copy] = [dataclasses.replace(trial, id=name) for trial in self._made[task, 0]]
        return self._made[task, copy]

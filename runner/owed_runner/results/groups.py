"""Scores by the values of a benchmark's `group_by` column."""

from dataclasses import dataclass

import numpy as np

from owed_runner.results import statistics
from owed_runner.results.statistics import Counts
from owed_runner.tasks.table import Groups


@dataclass(frozen=True)
class GroupSummary:
    tasks: int
    scored: int
    passed: int
    score: float | None
    ci95: tuple[float, float] | None


def by_group(groups: Groups | None, scored: Counts, passed: Counts) -> dict[str, GroupSummary]:
    """`scored` and `passed` have an entry for each of the first tasks."""
    if groups is None:
        return {}
    numbers = groups.of_task[: len(scored)]
    order = np.argsort(numbers, kind="stable")
    summaries = {}
    for tasks in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        total, good = int(scored[tasks].sum()), int(passed[tasks].sum())
        interval = statistics.interval(scored[tasks], passed[tasks])
        summary = GroupSummary(len(tasks), total, good, good / total if total else None, interval)
        summaries[groups.names[numbers[tasks[0]]]] = summary
    return dict(sorted(summaries.items()))


def macro_average(groups: dict[str, GroupSummary]) -> float | None:
    """Each group counts the same, whatever its size. One with nothing scored is left out."""
    scores = [group.score for group in groups.values() if group.score is not None]
    return sum(scores) / len(scores) if scores else None

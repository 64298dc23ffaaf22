"""Choosing trials: by narrow columns first, so that only the payloads of those are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from owed_loaders.errors import InputError, suggest
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.planning.plan import CellState
from owed_runner.records.keys import Mask
from owed_runner.records.record import Status
from owed_runner.results.trials import OWED, TrialRow, trial_rows

STATUSES = [*(status.value for status in Status), OWED]


@dataclass(frozen=True)
class Filter:
    """A trial must meet all that is set, and any one value of a list."""

    ids: Sequence[str] = ()
    groups: Sequence[str] = ()
    statuses: Sequence[str] = ()
    passed: bool = False
    wrong: bool = False
    truncated: bool = False
    unparsed: bool = False
    disagree: bool = False
    search: str | None = None

    def __post_init__(self) -> None:
        for status in self.statuses:
            if status not in STATUSES:
                raise InputError(f"--status {status}: no trial ends so. {suggest(status, STATUSES)}")
        if self.passed and self.wrong:
            raise InputError("--passed and --wrong leave no trial between them. Drop one.")


def chosen_rows(states: Sequence[CellState], checkpoint: Checkpoint, wanted: Filter) -> Iterator[TrialRow]:
    """Cell by cell. Bad input is raised here, and not at the first row."""
    masks = zip(states, chosen(states, wanted), strict=True)
    rows = (row for each, mask in masks for row in trial_rows(each, checkpoint, mask))
    return (row for row in rows if holds(row, wanted.search)) if wanted.search else rows


def chosen(states: Sequence[CellState], wanted: Filter) -> list[Mask]:
    """For each cell, the trials that meet all but `search`."""
    _check_names(states, wanted)
    tasks: dict[str, Mask] = {}
    for name, group in by_benchmark(states).items():
        tasks[name] = _tasks(group[0], wanted) & (disagreement(group) if wanted.disagree else True)
    return [np.repeat(tasks[each.cell.benchmark.name], each.cell.repeats) & _trials(each, wanted) for each in states]


def holds(row: TrialRow, search: str) -> bool:
    return any(search.casefold() in text.casefold() for text in _texts(row))


def by_benchmark(states: Sequence[CellState]) -> dict[str, list[CellState]]:
    groups: dict[str, list[CellState]] = {}
    for each in states:
        groups.setdefault(each.cell.benchmark.name, []).append(each)
    return groups


def disagreement(cells: Sequence[CellState]) -> Mask:
    """For each task of one benchmark, whether two models that have scored it pass it at different rates."""
    scored = np.array([each.scored.reshape(-1, each.cell.repeats).sum(axis=1) for each in cells])
    passed = np.array([each.passed.reshape(-1, each.cell.repeats).sum(axis=1) for each in cells])
    rates = passed / np.maximum(scored, 1)
    differ: Mask = np.where(scored, rates, -1).max(axis=0) > np.where(scored, rates, 2).min(axis=0)
    return differ


def _unparsed(state: CellState) -> Mask:
    some: Mask = np.logical_or.reduce(state.index.unparsed[state.grades])
    return some


def _check_names(states: Sequence[CellState], wanted: Filter) -> None:
    benchmarks = by_benchmark(states)
    groups = [
        name for (first, *_) in benchmarks.values() if (g := first.cell.benchmark.tasks.groups) for name in g.names
    ]
    for group in wanted.groups:
        if group not in groups:
            hint = suggest(group, groups) if groups else "Give the benchmark a group_by column."
            raise InputError(f"--group {group}: no task is in such a group. {hint}")
    if wanted.disagree and all(len(cells) < 2 for cells in benchmarks.values()):
        raise InputError("--disagree needs two models on one benchmark. For two runs, use `owed compare`.")


def _tasks(state: CellState, wanted: Filter) -> Mask:
    tasks, total = state.cell.benchmark.tasks, len(state) // state.cell.repeats
    mask = np.ones(total, bool)
    if ids := set(wanted.ids):
        mask &= [str(tasks.id_of(task, tasks.row(task))) in ids for task in range(total)]
    if wanted.groups:
        named = [name in wanted.groups for name in tasks.groups.names] if tasks.groups else []
        mask &= np.array(named)[tasks.groups.of_task[:total]] if tasks.groups else False
    return mask


def _trials(state: CellState, wanted: Filter) -> Mask:
    mask = np.ones(len(state), bool)
    for asked, meets in (
        (wanted.passed, state.passed),
        (wanted.wrong, state.scored & ~state.passed),
        (wanted.truncated, state.index.truncated[state.answers]),
        (wanted.unparsed, _unparsed(state)),
    ):
        mask &= meets if asked else True
    if wanted.statuses:
        endings = _endings(state)
        mask &= np.logical_or.reduce([endings[status] for status in wanted.statuses])
    return mask


def _endings(state: CellState) -> dict[str, Mask]:
    """`owed` is every trial with no score, so it takes in both kinds of error."""
    index = state.index
    return {
        Status.OK: state.graded,
        Status.FAILED: index.has(Status.FAILED, state.answers),
        Status.TIMEOUT: state.timed_out,
        Status.INFRA_ERROR: index.has(Status.INFRA_ERROR, state.answers),
        Status.GRADER_ERROR: np.logical_or.reduce(index.has(Status.GRADER_ERROR, state.grades)),
        OWED: ~state.scored,
    }


def _texts(row: TrialRow) -> Iterator[str]:
    yield from filter(None, (str(row.id), row.prompt, row.output, *row.targets, row.reasoning, *row.errors))
    yield from (str(value) for message in row.transcript for key, value in message.items() if value and key != "role")
    yield from filter(None, (grade.reason or grade.error for grade in row.grades.values()))

"""Packs trials into the JSON that the page's trial browser reads, within a size that a web browser opens at once."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import msgspec
import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.planning.plan import CellState
from owed_runner.records.keys import Mask
from owed_runner.results.show import (
    call_text,
    clipped,
    context_of,
    message_text,
    outcome_text,
    task_by_task,
    verdict_text,
)
from owed_runner.results.suites import suites_of
from owed_runner.results.trials import OWED, TrialRow, by_benchmark, disagreement

BUDGET = 30_000_000
"""The size of the JSON to aim for, in bytes."""
LONGEST_TEXT = 12_000
_MOST_PARTS = 200
_SHARE_FOR_PROBLEMS = 0.85
Part: TypeAlias = tuple[str, int]
"""A label, and the position of its text in the page's list of texts."""


class _Trial(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A trial, encoded as an array that `scripts/trials.js` unpacks by position.

    Each text is given as its position in the page's list of texts, so a text that recurs is stored once. -1 means that
    there is none.
    """

    model: int
    repeat: int
    outcome: int
    truncated: int
    unparsed: int
    output: int
    extracted: int
    grades: list[tuple[int, int]]
    """Each grader's verdict in words, and 1, 0 or -1 for passed, not passed or owed."""
    notes: list[Part] = []
    transcript: list[Part] = []


class _Task(msgspec.Struct, array_like=True, gc=False):
    """A task with all its trials, encoded like `_Trial`."""

    benchmark: int
    position: int
    id: str
    group: int
    disagree: int
    prompt: int
    targets: list[int]
    context: list[Part]
    trials: list[_Trial]


@dataclass
class Browser:
    """The data of the trial browser, and counts of what did not fit.

    A task is included with all its trials, or not at all.
    """

    models: list[str]
    benchmarks: dict[str, tuple[int, list[str]]]
    """Each benchmark's repeats and graders, in the order of the sweep."""
    suites: dict[str, list[str]]
    """Each suite's members."""
    retired: set[str]
    """The models for which no answer is owed any more."""
    incomplete: list[str] = field(default_factory=list)
    """The benchmarks of which some tasks did not fit."""
    tasks: list[bytes] = field(default_factory=list)
    texts: dict[str, int] = field(default_factory=dict)
    size: int = 0
    trials: int = 0
    left_out: int = 0
    wrong_left_out: int = 0
    shortened: int = 0

    def json(self) -> str:
        """The data as JSON. `<` is escaped, so that no text can close the script element that holds it."""
        document = {
            "models": self.models,
            "benchmarks": [(name, *rest) for name, rest in self.benchmarks.items()],
            "suites": list(self.suites.items()),
            "incomplete": self.incomplete,
            "texts": list(self.texts),
            "tasks": [msgspec.Raw(task) for task in self.tasks],
        }
        return _encode(document).decode()

    def add_benchmark(self, cells: Sequence[CellState], checkpoint: Checkpoint, size_limit: float) -> None:
        """Add a benchmark's tasks until the data reaches `size_limit`.

        Tasks with a wrong or truncated trial go first, but some room is kept for the others. What those don't use goes
        back to the first kind.
        """
        benchmark, repeats = cells[0].cell.benchmark, cells[0].cell.repeats
        position = list(self.benchmarks).index(benchmark.name)
        wrong = sum((each.scored & ~each.passed).reshape(-1, repeats).sum(axis=1) for each in cells)
        problems = [(each.answers >= 0) & (~each.passed | each.index.truncated[each.answers]) for each in cells]
        has_problem = np.logical_or.reduce(problems).reshape(-1, repeats).any(axis=1)
        with_problems, others = (_tasks(cells, mask, checkpoint) for mask in (has_problem, ~has_problem))
        used = sum(each.used.reshape(-1, repeats).sum(axis=1) for each in cells)
        missing, disagree = np.greater(used, 0), disagreement(cells)
        for tasks, limit in (
            (with_problems, self.size + (size_limit - self.size) * _SHARE_FOR_PROBLEMS),
            (others, size_limit),
            (with_problems, size_limit),
        ):
            while self.size < limit and (found := next(tasks, None)):
                missing[found[0]] = False
                self._add_task(position, cells[0], *found, bool(disagree[found[0]]))
        if missing.any():
            self.incomplete.append(benchmark.name)
        self.left_out += int(np.sum(used * missing))
        self.wrong_left_out += int(np.sum(wrong * missing))

    def _add_task(self, benchmark: int, state: CellState, task: int, rows: Sequence[TrialRow], disagree: bool) -> None:
        groups, row = state.cell.benchmark.tasks.groups, rows[0]
        group = self._intern(groups.names[groups.of_task[task]] if groups else None)
        asked = self._intern(row.prompt), [self._intern(target) for target in row.targets]
        context, trials = self._parts(context_of(state, task)), [self._trial(each) for each in rows]
        entry = _Task(benchmark, task, str(row.id), group, int(disagree), *asked, context, trials)
        self.tasks.append(_encode(entry))
        self.size, self.trials = self.size + len(self.tasks[-1]), self.trials + len(rows)

    def _trial(self, row: TrialRow) -> _Trial:
        grades = row.grades.values()
        unparsed = any(grade.status == "ok" and grade.extracted is None for grade in grades)
        notes: list[tuple[str, str | None]] = [("Tool call", call_text(call)) for call in row.tool_calls]
        notes += [("Reasoning", row.reasoning), *(("Error", error) for error in row.errors)]
        notes += [("Teardown", row.teardown_error), *((f"File: {name}", text) for name, text in row.files.items())]
        outcome = outcome_text(row)
        is_never_run = row.model in self.retired and row.output is None and outcome == OWED
        return _Trial(
            self.models.index(row.model),
            row.repeat,
            self._intern("not run" if is_never_run else outcome),
            int(row.truncated),
            int(unparsed),
            self._intern(row.output),
            self._intern(row.extracted),
            [
                (self._intern(verdict_text(grade)), -1 if grade.passed is None else int(grade.passed))
                for grade in grades
            ],
            self._parts([(label, text) for label, text in notes if text is not None]),
            self._parts([(str(message.get("role")), message_text(message)) for message in row.transcript]),
        )

    def _parts(self, parts: list[tuple[str, str]]) -> list[Part]:
        if (extra := len(parts) - _MOST_PARTS) > 0:
            self.shortened += 1
            parts = [*parts[: _MOST_PARTS // 2], ("…", f"[{extra:,} more left out]"), *parts[-_MOST_PARTS // 2 :]]
        return [(label, self._intern(text)) for label, text in parts]

    def _intern(self, text: str | None) -> int:
        """The position of a text in the page's list, to which it is added, shortened, if it is new."""
        if text is None:
            return -1
        if (kept := clipped(text, LONGEST_TEXT)) not in self.texts:
            self.texts[kept] = len(self.texts)
            self.size, self.shortened = self.size + len(_encode(kept)) + 1, self.shortened + (kept is not text)
        return self.texts[kept]


def browser_of(states: Sequence[CellState], checkpoint: Checkpoint) -> Browser:
    """Pack the cells' trials.

    Each benchmark has an equal share of the budget, and what a small one leaves goes to the larger.
    """
    in_order = list(dict.fromkeys(each.cell.benchmark for each in states))
    browser = Browser(
        models=list(dict.fromkeys(each.cell.model_name for each in states)),
        benchmarks={each.name: (each.section.repeats, [check.name for check in each.checks]) for each in in_order},
        suites={suite.name: list(suite.terms) for suite in suites_of(in_order)},
        retired={each.cell.model_name for each in states if each.cell.is_retired},
    )
    benchmarks = sorted(by_benchmark(states).values(), key=lambda cells: sum(map(len, cells)))
    for done, cells in enumerate(benchmarks):
        browser.add_benchmark(cells, checkpoint, browser.size + (BUDGET - browser.size) / (len(benchmarks) - done))
    return browser


def _tasks(cells: Sequence[CellState], tasks: Mask, checkpoint: Checkpoint) -> Iterator[tuple[int, list[TrialRow]]]:
    rows = task_by_task(cells, [np.repeat(tasks, each.cell.repeats) & each.used for each in cells], checkpoint)
    for task, own in itertools.groupby(rows, key=lambda pair: pair[0]):
        yield task, [row for _, row in own]


def _encode(value: object) -> bytes:
    return msgspec.json.encode(value).replace(b"<", b"\\u003c")

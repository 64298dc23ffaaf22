"""The trials that the page carries, within a size that a browser opens at once."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import msgspec
import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.planning.plan import CellState
from owed_runner.records.keys import Mask
from owed_runner.results.show import clipped, context_of, message_text, outcome, task_by_task, verdict
from owed_runner.results.trials import TrialRow, by_benchmark, disagreement

BUDGET = 30_000_000
"""Bytes of JSON."""
LONGEST_TEXT = 12_000
_MOST_PARTS = 200
_FOR_TROUBLE = 0.85
Part: TypeAlias = tuple[str, int]
"""A label, and a text."""


class _Trial(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Each text is a position in the page's list of texts, so that one which recurs is there once. -1 is none."""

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
    """All the trials of a task are in, or none."""

    models: list[str]
    benchmarks: list[tuple[str, int, list[str]]] = field(default_factory=list)
    """The name, repeats and graders of each."""
    tasks: list[bytes] = field(default_factory=list)
    texts: dict[str, int] = field(default_factory=dict)
    size: int = 0
    trials: int = 0
    left_out: int = 0
    wrong_left_out: int = 0
    shortened: int = 0

    def json(self) -> str:
        """With no `<`, so that nothing in it can end the element that holds it."""
        document = {"models": self.models, "benchmarks": self.benchmarks, "texts": list(self.texts)}
        return _encode(document | {"tasks": [msgspec.Raw(task) for task in self.tasks]}).decode()

    def add_benchmark(self, cells: Sequence[CellState], checkpoint: Checkpoint, until: float) -> None:
        """Tasks with a wrong or truncated trial go first. Some room is kept for the rest."""
        benchmark, repeats = cells[0].cell.benchmark, cells[0].cell.repeats
        self.benchmarks.append((benchmark.name, repeats, [check.name for check in benchmark.checks]))
        wrong = sum((each.scored & ~each.passed).reshape(-1, repeats).sum(axis=1) for each in cells)
        marked = [(each.answers >= 0) & (~each.passed | each.index.truncated[each.answers]) for each in cells]
        trouble = np.logical_or.reduce(marked).reshape(-1, repeats).any(axis=1)
        first, second = (_tasks(cells, mask, checkpoint) for mask in (trouble, ~trouble))
        missing, disagree = np.ones(len(trouble), bool), disagreement(cells)
        for tasks, limit in ((first, self.size + (until - self.size) * _FOR_TROUBLE), (second, until), (first, until)):
            while self.size < limit and (found := next(tasks, None)):
                missing[found[0]] = False
                self._add_task(cells[0], *found, bool(disagree[found[0]]))
        self.left_out += int(missing.sum()) * repeats * len(cells)
        self.wrong_left_out += int(np.sum(wrong * missing))

    def _add_task(self, state: CellState, task: int, rows: Sequence[TrialRow], disagree: bool) -> None:
        groups, row = state.cell.benchmark.tasks.groups, rows[0]
        group = self._text(groups.names[groups.of_task[task]] if groups else None)
        asked = self._text(row.prompt), [self._text(target) for target in row.targets]
        context, trials = self._parts(context_of(state, task)), [self._trial(each) for each in rows]
        entry = _Task(len(self.benchmarks) - 1, task, str(row.id), group, int(disagree), *asked, context, trials)
        self.tasks.append(_encode(entry))
        self.size, self.trials = self.size + len(self.tasks[-1]), self.trials + len(rows)

    def _trial(self, row: TrialRow) -> _Trial:
        grades = row.grades.values()
        unparsed = any(grade.status == "ok" and grade.extracted is None for grade in grades)
        notes = [("Reasoning", row.reasoning), *(("Error", error) for error in row.errors)]
        notes += [("Teardown", row.teardown_error), *((f"File: {name}", text) for name, text in row.files.items())]
        return _Trial(
            self.models.index(row.model),
            row.repeat,
            self._text(outcome(row)),
            int(row.truncated),
            int(unparsed),
            self._text(row.output),
            self._text(row.extracted),
            [(self._text(verdict(grade)), -1 if grade.passed is None else int(grade.passed)) for grade in grades],
            self._parts([(label, text) for label, text in notes if text is not None]),
            self._parts([(str(message.get("role")), message_text(message)) for message in row.transcript]),
        )

    def _parts(self, parts: list[tuple[str, str]]) -> list[Part]:
        if (extra := len(parts) - _MOST_PARTS) > 0:
            self.shortened += 1
            parts = [*parts[: _MOST_PARTS // 2], ("…", f"[{extra:,} more left out]"), *parts[-_MOST_PARTS // 2 :]]
        return [(label, self._text(text)) for label, text in parts]

    def _text(self, text: str | None) -> int:
        if text is None:
            return -1
        if (kept := clipped(text, LONGEST_TEXT)) not in self.texts:
            self.texts[kept] = len(self.texts)
            self.size, self.shortened = self.size + len(_encode(kept)) + 1, self.shortened + (kept is not text)
        return self.texts[kept]


def browser_of(states: Sequence[CellState], checkpoint: Checkpoint) -> Browser:
    """Each benchmark has an equal share, and what a small one doesn't use goes to the larger."""
    browser = Browser(list(dict.fromkeys(each.cell.model_name for each in states)))
    benchmarks = sorted(by_benchmark(states).values(), key=lambda cells: sum(map(len, cells)))
    for done, cells in enumerate(benchmarks):
        browser.add_benchmark(cells, checkpoint, browser.size + (BUDGET - browser.size) / (len(benchmarks) - done))
    return browser


def _tasks(cells: Sequence[CellState], tasks: Mask, checkpoint: Checkpoint) -> Iterator[tuple[int, list[TrialRow]]]:
    rows = task_by_task(cells, [np.repeat(tasks, each.cell.repeats) for each in cells], checkpoint)
    for task, own in itertools.groupby(rows, key=lambda pair: pair[0]):
        yield task, [row for _, row in own]


def _encode(value: object) -> bytes:
    return msgspec.json.encode(value).replace(b"<", b"\\u003c")

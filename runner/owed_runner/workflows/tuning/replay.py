"""The loop, run over the checkpoint from its start until it ends or comes to work that is owed."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.planning.cells import Cell
from owed_runner.planning.plan import Work, plan
from owed_runner.planning.standing import stand
from owed_runner.records.status import Status
from owed_runner.results.trials import TrialRow, trial_rows
from owed_runner.tuning.budget import ending_calls
from owed_runner.tuning.examples import DevExample, TestExample, ValidationExample
from owed_runner.tuning.history import Calls, History
from owed_runner.tuning.lab import Artifact, DevTrial, Mark, Prompt, Said
from owed_runner.tuning.loop import Loop
from owed_runner.tuning.prompts import Brief
from owed_runner.tuning.scores import Score, score_of
from owed_runner.workflows.tuning.cells import Cells
from owed_runner.workflows.tuning.script_agent import own_words
from owed_runner.workflows.tuning.study import Study

_KEPT_OF_OUTPUT = 16_000


@dataclass(eq=False)
class Owed(Exception):
    question: Hashable
    work: Work
    doing: str
    trouble: str | None
    """What went wrong when it was last tried."""


@dataclass(frozen=True)
class _Result:
    mark: Mark
    output: str
    remarks: str
    truncated: bool


class Replay:
    """The loop's Lab. It remembers what it has read, so that going through the loop again costs next to nothing."""

    def __init__(self, study: Study, cells: Cells, checkpoint: Checkpoint, chosen: History | None) -> None:
        """`chosen` is the history of a loop that has its winner, which is then never run again."""
        self._study, self._cells, self._checkpoint = study, cells, checkpoint
        self._known: dict[Hashable, list[list[_Result]]] = {}
        self.history = chosen or History()
        self.test: Score | None = None
        self.exchanges: dict[Prompt, Said] = {}

    def advance(self) -> Owed | None:
        study, splits = self._study, self._study.splits
        try:
            if self.history.stopped_by is None:
                self.history = History()
                brief, kept = Brief(study.description, study.tune.kind), ending_calls(splits, study.costs)
                parts = (study.tune, brief, splits.dev, splits.validation, study.costs, kept)
                Loop(*parts, self, self.history, takes_prose=study.format == 1).run()
            if winner := self.history.champion:
                self.test = score_of(self.mark([Artifact(winner.name, winner.text)], splits.test)[0])
        except Owed as owed:
            return owed
        return None

    @property
    def calls(self) -> Calls:
        index, calls = self._checkpoint.index, self.history.calls
        judged = index.key[(index.is_call & (index.status != Status.INFRA_ERROR.code))[:-1]]
        tested = self.test.examples * self._study.costs.model if self.test else 0
        return dataclasses.replace(calls, model=calls.model + tested, judge=len(np.unique(judged)))

    def ask(self, prompts: Sequence[Prompt]) -> list[Said]:
        doing = f"asking for {', '.join(each.label for each in prompts)}"
        (results,) = self._results(tuple(prompts), doing, lambda: [self._cells.proposing(prompts)], None)
        replies = [Said(each.output, each.truncated, None if each.mark.ran else each.remarks) for each in results]
        self.exchanges.update(zip(prompts, replies, strict=True))
        return replies

    def try_out(self, artifacts: Sequence[Artifact], examples: Sequence[DevExample]) -> list[list[DevTrial]]:
        return [
            [DevTrial(example, r.mark, r.output, r.remarks) for example, r in zip(examples, results, strict=True)]
            for results in self._tried(artifacts, [each.task for each in examples], "dev", _KEPT_OF_OUTPUT)
        ]

    def mark(
        self, artifacts: Sequence[Artifact], examples: Sequence[ValidationExample] | Sequence[TestExample]
    ) -> list[list[Mark]]:
        split = "test" if isinstance(examples[0], TestExample) else "validation"
        tried = self._tried(artifacts, [each.task for each in examples], split, 0)
        return [[each.mark for each in results] for results in tried]

    def _tried(self, artifacts: Sequence[Artifact], tasks: list[int], split: str, kept: int) -> list[list[_Result]]:
        doing = f"scoring {', '.join(each.name for each in artifacts)} on {len(tasks):,} of {split}"
        question = (tuple(artifacts), tuple(tasks))
        return self._results(question, doing, lambda: [self._cells.trying(each, tasks) for each in artifacts], kept)

    def _results(
        self, question: Hashable, doing: str, make: Callable[[], list[Cell]], kept: int | None
    ) -> list[list[_Result]]:
        """Raises Owed unless every trial is final: an infra error or a grader's error is never a score."""
        if question not in self._known:
            cells = make()
            rows = [list(trial_rows(each, self._checkpoint)) for each in stand(cells, self._checkpoint.index)]
            if unscored := [row for own in rows for row in own if row.passed is None]:
                self._checkpoint.refresh()  # Reading may have found a segment damaged.
                raise Owed(question, plan(stand(cells, self._checkpoint.index)), doing, _trouble(unscored))
            names = [check.name for check in cells[0].benchmark.checks]
            self._known[question] = [[_result(row, names, kept) for row in own] for own in rows]
        return self._known[question]


def _result(row: TrialRow, graders: Iterable[str], kept: int | None) -> _Result:
    ran, output = row.output is not None, row.output or ""
    mark = Mark(bool(row.passed), ran, {name: ran and bool(row.grades[name].passed) for name in graders})
    failed = [
        f"{name}: {grade.reason or ('no answer was found in it' if grade.extracted is None else 'it does not pass')}"
        for name, grade in row.grades.items()
        if not grade.passed
    ]
    if kept is not None and len(output) > kept:
        output = f"{output[: kept // 2]}…{output[len(output) - kept // 2 :]}"
    return _Result(mark, output, "\n".join(failed) if ran else own_words(row.errors[-1]), row.truncated)


def _trouble(rows: Sequence[TrialRow]) -> str | None:
    for row in rows:
        if row.output is None and row.errors:
            return f"{row.model}: {row.errors[-1]}"
        for name, grade in row.grades.items():
            if grade.error:
                return f"grader {name} broke: {grade.error}"
    return None

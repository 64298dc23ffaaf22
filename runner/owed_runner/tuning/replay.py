"""Replays the loop from its start over the checkpoint, until it ends or reaches a step whose work is owed."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.planning.cells import Cell
from owed_runner.planning.plan import CellState, Work, look_up, plan
from owed_runner.results.trials import TrialRow, trial_rows
from owed_runner.tuning.cells import Cells
from owed_runner.tuning.core.evaluator import Artifact, DevTrial, ExampleResult, OverBudget, Prompt, ProposerReply
from owed_runner.tuning.core.examples import DevExample, TestExample, ValidationExample
from owed_runner.tuning.core.history import Calls, History, Score, score_of
from owed_runner.tuning.core.loop import Loop, ending_calls
from owed_runner.tuning.core.prompts import Brief
from owed_runner.tuning.ledger import Ledger, calls_paid, most_to_pay
from owed_runner.tuning.script_agent import script_error
from owed_runner.tuning.study import Study

_KEPT_OF_OUTPUT = 16_000


@dataclass(eq=False)
class WorkOwed(Exception):
    """Stops the loop at a step whose answers or grades are not all in the checkpoint."""

    step: Hashable
    """Identifies the step, so that it can be recognised in another replay."""
    work: Work
    doing: str
    """The step in words."""
    last_error: str | None
    """What went wrong when it was last tried."""


@dataclass(frozen=True)
class _Step:
    identity: Hashable
    doing: str
    reserved: int
    split: str | None = None
    """The split that is scored, or None for a step that asks the proposer."""


@dataclass(frozen=True)
class _Result:
    result: ExampleResult
    output: str
    feedback: str
    truncated: bool


class Replay:
    """The loop's Evaluator. It remembers what it has read, so that another pass of the loop costs next to nothing."""

    def __init__(
        self, study: Study, cells: Cells, checkpoint: Checkpoint, chosen: History | None, ledger: Ledger
    ) -> None:
        """`chosen` is the stored history, if the loop already has its winner. The loop is then never run again."""
        self._study, self._cells, self._checkpoint, self.ledger = study, cells, checkpoint, ledger
        self._aliases = ledger.aliases(study.benchmark.checks)
        self._known: dict[Hashable, list[list[_Result]]] = {}
        self.history = chosen or History()
        self.test: Score | None = None
        self.exchanges: dict[Prompt, ProposerReply] = {}
        self.over_budget: str | None = None
        """Why the budget keeps the loop from a winner, or the winner from its test."""

    def advance(self) -> WorkOwed | None:
        """Run the loop and then the winner's test as far as the checkpoint goes, and give the step that is owed."""
        study, splits = self._study, self._study.splits
        try:
            if self.history.stopped_by is None:
                self.history, self.exchanges, self.over_budget = History(), {}, None
                brief, kept = Brief(study.description, study.tune.kind), ending_calls(splits, study.costs)
                parts = (study.tune, brief, splits.dev, splits.validation, study.costs, kept)
                Loop(*parts, self, self.history, takes_prose=study.format == 1).run()
            if winner := self.history.champion:
                self.over_budget = None
                with contextlib.suppress(OverBudget):
                    self.test = score_of(self.score_held_out([Artifact(winner.name, winner.text)], splits.test, 0)[0])
        except WorkOwed as owed:
            self.over_budget = None
            return owed
        return None

    @property
    def calls(self) -> Calls:
        """All that the tuning has paid for, also on paths that the loop no longer takes."""
        index, calls = self._checkpoint.index, self.history.calls
        model = calls.model + (self.test.examples * self._study.costs.model if self.test else 0)
        unused = self.ledger.answers_paid(self._study, index) - calls.strategy - calls.executor - calls.reformat - model
        return dataclasses.replace(calls, model=model, judge=calls_paid(index), unused=max(0, unused))

    def propose(self, prompts: Sequence[Prompt], reserved: int) -> list[ProposerReply]:
        doing = f"asking for {', '.join(each.label for each in prompts)}"
        (results,) = self._results(_Step(tuple(prompts), doing, reserved), lambda: [self._cells.proposing(prompts)])
        replies = [
            ProposerReply(each.output, each.truncated, None if each.result.ran else each.feedback) for each in results
        ]
        self.exchanges.update(zip(prompts, replies, strict=True))
        return replies

    def score_dev(
        self, artifacts: Sequence[Artifact], examples: Sequence[DevExample], reserved: int
    ) -> list[list[DevTrial]]:
        return [
            [DevTrial(example, r.result, r.output, r.feedback) for example, r in zip(examples, results, strict=True)]
            for results in self._scored(artifacts, [each.task for each in examples], "dev", reserved)
        ]

    def score_held_out(
        self,
        artifacts: Sequence[Artifact],
        examples: Sequence[ValidationExample] | Sequence[TestExample],
        reserved: int,
    ) -> list[list[ExampleResult]]:
        split = "test" if isinstance(examples[0], TestExample) else "validation"
        tried = self._scored(artifacts, [each.task for each in examples], split, reserved)
        return [[each.result for each in results] for results in tried]

    def _scored(
        self, artifacts: Sequence[Artifact], tasks: list[int], split: str, reserved: int
    ) -> list[list[_Result]]:
        doing = f"scoring {', '.join(each.name for each in artifacts)} on {len(tasks):,} of {split}"
        step = _Step((tuple(artifacts), tuple(tasks)), doing, reserved, split)
        return self._results(step, lambda: [self._cells.trying(each, tasks) for each in artifacts])

    def _results(self, step: _Step, make: Callable[[], list[Cell]]) -> list[list[_Result]]:
        """Raises WorkOwed unless every trial is final: an infra error or a grader's error is never a score."""
        if step.identity not in self._known:
            cells = make()
            states = look_up(cells, self._checkpoint.index)
            rows = [list(trial_rows(each, self._checkpoint)) for each in states]
            if unscored := [row for own in rows for row in own if row.passed is None]:
                self._checkpoint.refresh()  # Reading may have found a segment damaged.
                states = look_up(cells, self._checkpoint.index)
                self._check_budget(step, states)
            if step.split is None:
                self.ledger.note(states[0].answer_keys)
            if unscored:
                raise WorkOwed(step.identity, plan(states), step.doing, _last_error(unscored))
            names = [check.name for check in cells[0].benchmark.checks]
            told = self._aliases if step.split == "dev" else {}
            kept = _KEPT_OF_OUTPUT * (step.split == "dev") if step.split else None
            self._known[step.identity] = [[_result(row, names, told, kept) for row in own] for own in rows]
        return self._known[step.identity]

    def _check_budget(self, step: _Step, states: Sequence[CellState]) -> None:
        study, most = self._study, self._study.tune.max_calls
        cost = sum(most_to_pay(each, study.costs.model if step.split else 1) for each in states)
        if most and cost and (paid := self.ledger.paid(study, self._checkpoint.index)) + cost + step.reserved > most:
            self.over_budget = (
                f"tune.max_calls is {most:,} and {paid:,} calls are paid for, which leaves no room for {step.doing}. "
                f"Raise it to {paid + cost + step.reserved:,} or more."
            )
            raise OverBudget


def _result(row: TrialRow, graders: Iterable[str], aliases: Mapping[str, str], kept: int | None) -> _Result:
    ran, output = row.output is not None, row.output or ""
    result = ExampleResult(bool(row.passed), ran, {name: ran and bool(row.grades[name].passed) for name in graders})
    failed = [
        f"{alias}: {grade.reason or ('no answer was found in it' if grade.extracted is None else 'it does not pass')}"
        for name, alias in aliases.items()
        if ran and not (grade := row.grades[name]).passed
    ]
    if kept is not None and len(output) > kept:
        output = f"{output[: kept // 2]}…{output[len(output) - kept // 2 :]}"
    return _Result(result, output, "\n".join(failed) if ran else script_error(row.errors[-1]), row.truncated)


def _last_error(rows: Sequence[TrialRow]) -> str | None:
    for row in rows:
        if row.output is None and row.errors:
            return f"{row.model}: {row.errors[-1]}"
        for name, grade in row.grades.items():
            if grade.error:
                return f"grader {name} broke: {grade.error}"
    return None

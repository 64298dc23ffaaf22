"""A plan as its user reads it: what `owed plan --json` prints and `owed.plan()` returns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.display.notebook import Tabular
from owed_runner.planning.cost import Cost

if TYPE_CHECKING:
    from owed_runner.display.document import Block

Change: TypeAlias = Literal["new", "same", "changed"]
Stage: TypeAlias = Literal["infer", "extract", "grade", "report"]
Start: TypeAlias = Literal["fresh", "resume", "reuse"]


@dataclass(frozen=True)
class Stages:
    """For each stage of a cell, whether its settings have changed since the last attempt."""

    data: Change
    infer: Change
    extract: Change
    grade: Change
    report: Change


@dataclass(frozen=True)
class Outcomes:
    """How many of a cell's trials have each outcome. Without `dropped`, they add up to the trials that it may use."""

    kept: int
    new: int
    restarted: int
    retried: int
    reextracted: int
    regraded: int
    rereported: int
    dropped: int
    continued: int = 0
    """The trials whose replies are continued from stored tokens, after being cut off or interrupted in flight."""


@dataclass(frozen=True)
class CellPlan:
    """What one cell is owed, and why."""

    model: str
    benchmark: str
    trials: int
    start: Start
    rerun_from: Stage | None
    stages: Stages
    outcomes: Outcomes
    to_infer: int
    to_grade: int
    to_judge: int
    needs_inference: bool
    reasons: list[str]
    refused: str | None = None
    kept_tokens: int = 0
    """The number of stored tokens from which the replies to infer are continued."""
    least_to_infer: int = 0
    """Under `stop_when`, the fewest answers that the cell buys, and `to_infer` the most. Otherwise they are equal."""
    estimated_to_infer: int = 0

    def __str__(self) -> str:
        counts = ", ".join(f"{number:,} {outcome}" for outcome, number in vars(self.outcomes).items() if number)
        parts = [f"{self.start} ({counts})", *([f"from {self.rerun_from}"] if self.rerun_from else [])]
        if self.least_to_infer < self.to_infer:
            likely = f"at least {self.least_to_infer:,}, likely about {self.estimated_to_infer:,}"
            parts += [f"at most {self.to_infer:,} to infer ({likely})", f"at most {self.to_grade:,} to grade"]
        else:
            parts += [f"{self.to_infer:,} to infer", f"{self.to_grade:,} to grade"]
        parts += [f"{count(self.kept_tokens, 'token')} kept"] if self.kept_tokens else []
        return ", ".join([*parts, *([f"up to {self.to_judge:,} to judge"] if self.to_judge else [])])


@dataclass(frozen=True)
class Plan(Tabular):
    """What a run would do."""

    run: str
    needs_inference: bool
    to_infer: int
    to_grade: int
    to_judge: int
    launch: list[EngineLaunch]
    cost: Cost
    cells: list[CellPlan]
    refused: str | None
    """The first cell's refusal, if any is refused."""
    warnings: list[str]
    kept_tokens: int = 0
    least_to_infer: int = 0
    estimated_to_infer: int = 0

    def __str__(self) -> str:
        names = [f"{cell.model} × {cell.benchmark}" for cell in self.cells]
        width = max(map(len, names), default=0) + 3
        lines = []
        for name, cell in zip(names, self.cells, strict=True):
            lines.append(f"{name:<{width}}{cell}")
            notes = [*cell.reasons, *([f"refused: {cell.refused}"] if cell.refused else [])]
            lines += [f"{'':<{width}}- {note}" for note in notes]
        return "\n".join([*lines, *self._closing_lines()])

    def _closing_lines(self) -> list[str]:
        lines = []
        if self.kept_tokens:
            lines.append(f"Kept: {count(self.kept_tokens, 'token')} of unfinished replies, to be continued.")
        if self.cost.models:
            lines.append(f"{'Cost at most' if self.least_to_infer < self.to_infer else 'Cost'}: {self.cost}.")
        for each in self.launch:
            replicas = f"{each.replicas} replica{'s' * (each.replicas != 1)}"
            gpus = f"{each.gpus} GPU{'s' * (each.gpus != 1)} a replica" if each.gpus else "no GPU"
            lines.append(f"Engine for {each.model}: {each.engine}, {replicas}, {gpus}.")
        return lines if self.launch else [*lines, "No engine is needed."]

    def _rows(self) -> Iterable[object]:
        return self.cells

    def _blocks(self) -> Iterator["Block"]:
        from owed_runner.display.document import Table

        rows = [["model", "benchmark", "plan", "why", "refused"]]
        rows += [
            [each.model, each.benchmark, str(each), "; ".join(each.reasons), each.refused or ""] for each in self.cells
        ]
        yield Table(rows)
        yield "\n".join([*self._closing_lines(), *(f"warning: {each}" for each in self.warnings)])

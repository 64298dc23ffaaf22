"""What `owed gate --json` prints."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from owed_runner.gate.baselines import Kind
from owed_runner.gate.rules import Rules, Severity
from owed_runner.results.compare.difference import Test
from owed_runner.results.summary import Summary

CellStatus: TypeAlias = Literal["passed", "blocked", "skipped", "incomplete"]


@dataclass(frozen=True)
class GateCheck:
    """A cell's score, or one grader's, over the paired tasks."""

    grader: str | None
    """None for the cell's score."""
    baseline: float
    score: float
    difference: float
    ci95: tuple[float, float] | None
    test: Test | None
    p_value: float | None
    """One-sided, for a drop."""
    log10_p_value: float | None
    p_adjusted: float | None
    log10_p_adjusted: float | None
    insufficient_data: bool
    significant: bool
    severity: Severity
    """Of the drop's size alone."""
    within_noise_band: bool
    underpowered: bool
    detectable: float | None
    blocking: bool
    regressed: list[str]
    """The ids of the tasks that do worse."""
    improved: int


@dataclass(frozen=True)
class GateCell:
    model: str
    benchmark: str
    status: CellStatus
    kind: Kind | None
    """None where there is no baseline."""
    severity: Severity
    """Of what blocks. A drop that doesn't is at most minor, and one within the noise band is none."""
    score: float | None
    """Over all its scored trials. Its checks use the paired tasks."""
    min_score: float | None
    trials: int
    owed: int
    infra_error_rate: float
    grader_error_rate: float
    tasks: int
    left_out: int
    p_value: float | None
    """This and the next are those of its score."""
    insufficient_data: bool
    underpowered: bool
    checks: list[GateCheck]
    regressed: list[str]
    reasons: list[str]
    """Why it is blocked or incomplete."""
    notes: list[str]
    recipe_differences: list[str]
    infrastructure_differences: list[str]

    @property
    def name(self) -> str:
        return f"{self.model} × {self.benchmark}"


@dataclass(frozen=True)
class Gate:
    run: str
    baselines: str
    passed: bool
    exit_code: int
    severity: Severity
    checked: int
    """This and the next three count cells."""
    skipped: int
    blocking: int
    incomplete: int
    cells: list[GateCell]
    warnings: list[str]
    rules: Rules

    @property
    def tally(self) -> str:
        return f"{self.checked} checked, {self.skipped} skipped (no baseline), {self.blocking} blocking regression(s)"


@dataclass(frozen=True)
class GatedSummary(Summary):
    """What `owed run --baselines FILE --json` prints."""

    gate: Gate

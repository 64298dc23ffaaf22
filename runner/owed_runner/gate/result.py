"""The thresholds that a gate is given, and the result that it returns, which `owed gate --json` prints."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from owed_loaders.errors import InputError
from owed_runner.gate.baselines import Kind
from owed_runner.results.compare.difference import Test
from owed_runner.results.summary import Summary
from owed_runner.sweep.scale import ROUNDING, SHARE, Scale

Severity: TypeAlias = Literal["none", "minor", "moderate", "severe"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
MAX_OWED = 0.1


@dataclass(frozen=True)
class Rules:
    """The gate's thresholds, which its flags set."""

    moderate: float = 0.05
    """The smallest drop that is moderate, as a share of the baseline's score. `severe` is measured in the same way."""
    severe: float = 0.15
    noise_band: float = 0.03
    """The largest drop that a change of infrastructure excuses. It is a share of the score's range.

    Where the range is infinite, it is a share of the baseline's score.
    """
    alpha: float = 0.05
    """The chance of blocking an unchanged model, over all the cells and graders together."""
    max_owed: float = MAX_OWED
    require_baselines: bool = False
    against: str | None = None
    """The model whose baselines every model is compared with, in place of its own."""

    def __post_init__(self) -> None:
        for name in ("moderate", "severe", "noise_band", "alpha", "max_owed"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise InputError(f"--{name.replace('_', '-')} is {value:g}, and must be from 0 to 1. 5% is 0.05.")
        if not 1e-12 <= self.alpha < 0.5:
            raise InputError(f"--alpha is {self.alpha:g}, and must be above 0 and below 0.5.")
        if self.severe < self.moderate:
            raise InputError(f"--severe ({self.severe:g}) is below --moderate ({self.moderate:g}). Raise it.")

    def severity(self, before: float, after: float, scale: Scale = SHARE) -> Severity:
        """Classify a change for the worse by its size."""
        if not scale.is_worse(after, before):
            return "none"
        drop, size = abs(before - after) + ROUNDING * scale.unit(before), abs(before)
        return "severe" if drop >= self.severe * size else "moderate" if drop >= self.moderate * size else "minor"


CellStatus: TypeAlias = Literal["passed", "blocked", "skipped", "incomplete"]


@dataclass(frozen=True)
class GateCheck:
    """The comparison of a cell's score, or of one grader's, with the baseline's, over the paired tasks."""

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
    """This depends only on the size of the drop."""
    within_noise_band: bool
    underpowered: bool
    detectable: float | None
    blocking: bool
    regressed: list[str]
    """The ids of the tasks that do worse."""
    improved: int
    scale: Scale = SHARE


@dataclass(frozen=True)
class GateCell:
    """The gate's decision on one cell."""

    model: str
    benchmark: str
    status: CellStatus
    kind: Kind | None
    """None where there is no baseline."""
    severity: Severity
    """The severity of what blocks. A drop that doesn't block is at most minor, and one within the noise band is none.
    """
    score: float | None
    """The score over all the cell's scored trials. The checks use only the paired tasks."""
    min_score: float | None
    trials: int
    owed: int
    infra_error_rate: float
    grader_error_rate: float
    tasks: int
    left_out: int
    p_value: float | None
    """This and `insufficient_data` are copied from the check of the cell's score."""
    insufficient_data: bool
    underpowered: bool
    checks: list[GateCheck]
    regressed: list[str]
    reasons: list[str]
    """Why it is blocked or incomplete."""
    notes: list[str]
    recipe_differences: list[str]
    infrastructure_differences: list[str]
    score_name: str | None = None
    """The grader or metric that `score` is of. None for the pass rate."""
    scale: Scale = SHARE

    @property
    def name(self) -> str:
        return f"{self.model} × {self.benchmark}"


@dataclass(frozen=True)
class GateSuite:
    """The gate's decision on one model's suite. The fields that a `GateCell` has too mean the same."""

    model: str
    suite: str
    status: CellStatus
    severity: Severity
    score: float | None
    min_score: float | None
    scale: Scale
    complete: bool
    tasks: int
    p_value: float | None
    checks: list[GateCheck]
    """The check of the suite's score, if every member could be compared with a baseline."""
    reasons: list[str]
    notes: list[str]

    @property
    def name(self) -> str:
        return f"{self.model} × {self.suite}"


@dataclass(frozen=True)
class Gate:
    """The gate's decision on a run."""

    run: str
    baselines: str
    passed: bool
    exit_code: int
    severity: Severity
    checked: int
    """This and `blocking` count cells and suites. `skipped` and `incomplete` count cells."""
    skipped: int
    blocking: int
    incomplete: int
    cells: list[GateCell]
    warnings: list[str]
    rules: Rules
    suites: list[GateSuite] = field(default_factory=list)

    @property
    def tally(self) -> str:
        return f"{self.checked} checked, {self.skipped} skipped (no baseline), {self.blocking} blocking regression(s)"


@dataclass(frozen=True)
class GatedSummary(Summary):
    """What `owed run --baselines FILE --json` prints."""

    gate: Gate

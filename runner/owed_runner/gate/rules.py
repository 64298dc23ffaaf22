"""The thresholds that a gate holds a run to."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from owed_loaders.errors import InputError
from owed_runner.results.compare.difference import ROUNDING

Severity: TypeAlias = Literal["none", "minor", "moderate", "severe"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
MAX_OWED = 0.1


@dataclass(frozen=True)
class Rules:
    moderate: float = 0.05
    """This and the next are shares of the baseline's score."""
    severe: float = 0.15
    noise_band: float = 0.03
    """In score, and not relative to it."""
    alpha: float = 0.05
    """The chance of blocking an unchanged model, over all the cells and graders together."""
    max_owed: float = MAX_OWED
    require_baselines: bool = False
    against: str | None = None
    """The model whose baselines every model is held to, in place of its own."""

    def __post_init__(self) -> None:
        for name in ("moderate", "severe", "noise_band", "alpha", "max_owed"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise InputError(f"--{name.replace('_', '-')} is {value:g}, and must be from 0 to 1. 5% is 0.05.")
        if not 1e-12 <= self.alpha < 0.5:
            raise InputError(f"--alpha is {self.alpha:g}, and must be above 0 and below 0.5.")
        if self.severe < self.moderate:
            raise InputError(f"--severe ({self.severe:g}) is below --moderate ({self.moderate:g}). Raise it.")

    def severity(self, before: float, after: float) -> Severity:
        if before - after <= ROUNDING:
            return "none"
        drop = before - after + ROUNDING
        return "severe" if drop >= self.severe * before else "moderate" if drop >= self.moderate * before else "minor"

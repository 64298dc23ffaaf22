"""When a baseline may take another's place."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from owed_runner.gate.baselines import Baseline, Kind
from owed_runner.results.compare.difference import ROUNDING
from owed_runner.results.compare.pairing import pair_tasks, values_of

FEWEST_SAMPLES, LEAST_GAIN = 10, 0.05
Action: TypeAlias = Literal["added", "replaced", "unchanged", "kept"]


@dataclass(frozen=True)
class BaselineChange:
    model: str
    benchmark: str
    kind: Kind
    action: Action
    score: float
    """The run's."""
    previous: float | None
    tasks: int
    reason: str | None
    """Why the old one was kept."""


@dataclass(frozen=True)
class BaselineUpdate:
    """What `owed baseline save --json` and `owed baseline promote --json` print."""

    run: str
    baselines: str
    cells: list[BaselineChange]


def saving(new: Baseline, old: Baseline | None, force: bool) -> BaselineChange:
    protected = old and old.kind != "experimental" and not force
    return _change(new, old, f"it is a {old.kind} baseline" if old and protected else None)


def promoting(new: Baseline, old: Baseline | None, force: bool) -> BaselineChange:
    if old and old.kind == "canary":
        return _change(new, old, "a canary is never promoted: only `owed baseline save --force` replaces it")
    return _change(new, old, _unearned(new, old) if old and old.kind == "capability" and not force else None)


def _unearned(new: Baseline, old: Baseline) -> str | None:
    """Over the tasks that both have, so that adding easy tasks is no gain."""
    pairing = pair_tasks(old.tasks, new.tasks)
    if (samples := sum(task.scored for task in pairing.b)) < FEWEST_SAMPLES:
        return f"it needs {FEWEST_SAMPLES} samples on the baseline's tasks, and has {samples}; --force overrides that"
    before, after = float(values_of(pairing.a).mean()), float(values_of(pairing.b).mean())
    if after <= before or after < before * (1 + LEAST_GAIN) - ROUNDING:
        return f"{before:.1%} → {after:.1%} is not a gain of {LEAST_GAIN:.0%}; --force overrides that"
    return None


def _change(new: Baseline, old: Baseline | None, objection: str | None) -> BaselineChange:
    action: Action = "added" if old is None else "unchanged" if new == old else "kept" if objection else "replaced"
    reason, previous = objection if action == "kept" else None, old.score if old else None
    return BaselineChange(new.model, new.benchmark, new.kind, action, new.score, previous, len(new.tasks), reason)

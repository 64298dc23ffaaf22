"""The results of `owed tune` and of its dry run, with their warnings. The field names are those of the JSON output."""

import dataclasses
import itertools
from dataclasses import dataclass

from owed_runner.sweep.tune import Kind
from owed_runner.tuning.core.history import (
    FEWEST_FOR_A_WIN,
    Calls,
    Candidate,
    Gap,
    History,
    Look,
    Round,
    Score,
    StopReason,
    gap,
    margin,
)
from owed_runner.tuning.core.loop import MostCalls

FILE_NAMES: dict[Kind, str] = {"script": "solution.py", "skill": "SKILL.md", "guidance": "AGENTS.md"}
_WIDEST_MARGIN = 0.1


@dataclass(frozen=True)
class Subject:
    """What is tuned and on which examples. Both the plan and the result start with these fields."""

    run: str
    benchmark: str
    kind: Kind
    proposer: str
    model: str | None
    split: dict[str, int]
    duplicates: int
    warnings: list[str]


@dataclass(frozen=True)
class TuningPlan(Subject):
    """What the dry run of `owed tune` returns."""

    margins: dict[str, float]
    """For each split, half the width of a score's 95% interval, where that is widest."""
    most_calls: MostCalls
    """Bounds for the whole loop, including the calls that are already bought."""
    agents_add_calls: bool
    """Whether there can be more calls than that, since an agent's trial counts as one however many it makes."""
    final: bool
    """Whether the run is already complete, so that nothing more will be bought."""


@dataclass(frozen=True)
class Tuning(Subject):
    """What `owed tune` returns, and stores as the run's summary."""

    complete: bool
    """Whether the test split is scored, which makes the run final."""
    reason: str | None
    """Why it is not complete."""
    stopped_by: StopReason | None
    winner: str | None
    artifact: str | None
    """The name of the winner's file in the run's folder."""
    scores: dict[str, Score]
    gaps: list[Gap]
    looks: list[Look]
    rounds: list[Round]
    candidates: list[Candidate]
    calls: Calls
    under: str | None = None
    """A digest of the graders and limits of the attempt that wrote this result."""


def tuning_of(subject: Subject, history: History, test: Score | None, calls: Calls, reason: str | None) -> Tuning:
    """Put a tuning's result together. The champion becomes the winner only once it has a `test` score."""
    winner = history.champion if test else None
    found = {"dev": winner.dev, "validation": winner.validation, "test": test} if winner else {}
    scores = {name: score for name, score in found.items() if score}
    total = calls.strategy + calls.executor + calls.reformat + calls.model + calls.judge + calls.unused
    return Tuning(
        **vars(subject),
        complete=test is not None,
        reason=reason,
        stopped_by=history.stopped_by,
        winner=winner.name if winner else None,
        artifact=FILE_NAMES[subject.kind] if winner else None,
        scores=scores,
        gaps=[gap((a, b), scores[a], scores[b]) for a, b in itertools.combinations(scores, 2)],
        looks=history.looks,
        rounds=history.rounds,
        candidates=history.candidates,
        calls=dataclasses.replace(calls, total=total),
    )


def why_no_winner(history: History) -> str:
    """Explain a loop that ended with no usable candidate."""
    if not history.candidates:
        return "no usable candidate: the strategy asked to stop before any was written."
    last = next(each for each in reversed(history.candidates) if each.status != "duplicate")
    hint = "\nRaise tune.max_calls for more rounds." * (history.stopped_by == "max_calls")
    return f"no usable candidate among {len(history.candidates)}. {last.name} is {last.status}: {last.reason}{hint}"


def too_small(sizes: dict[str, int]) -> list[str]:
    """A warning for each split that is too small to tell close candidates apart."""
    warnings = []
    for name, size in sizes.items():
        if margin(size) > _WIDEST_MARGIN:
            hopeless = " No win on it can be significant." * (name == "validation" and size < FEWEST_FOR_A_WIN)
            warnings.append(
                f"the {name} split of {size} is too small to tell close candidates apart: its margin is "
                f"±{100 * margin(size):.1f} points.{hopeless} Add examples."
            )
    return warnings

"""What `owed tune` returns, and what its dry run does."""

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
    Why,
    gap,
    margin,
)
from owed_runner.tuning.core.loop import MostCalls

FILE_NAMES: dict[Kind, str] = {"script": "solution.py", "skill": "SKILL.md", "guidance": "AGENTS.md"}
_WIDEST_MARGIN = 0.1


@dataclass(frozen=True)
class Subject:
    """What is tuned, and on what."""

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
    margins: dict[str, float]
    most_calls: MostCalls
    """Of the whole loop, those already bought included."""
    agents_add_calls: bool
    """An agent's trial counts as one call, however many it makes."""
    final: bool


@dataclass(frozen=True)
class Tuning(Subject):
    complete: bool
    """The test split is scored, and the run is final."""
    reason: str | None
    """Why it is not."""
    stopped_by: Why | None
    winner: str | None
    artifact: str | None
    """The winner's file in the run."""
    scores: dict[str, Score]
    gaps: list[Gap]
    looks: list[Look]
    rounds: list[Round]
    candidates: list[Candidate]
    calls: Calls
    under: str | None = None
    """A digest of the graders and limits of the attempt that wrote it."""


def tuning_of(subject: Subject, history: History, test: Score | None, calls: Calls, reason: str | None) -> Tuning:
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
    if not history.candidates:
        return "no usable candidate: the strategy asked to stop before any was written."
    last = next(each for each in reversed(history.candidates) if each.status != "duplicate")
    hint = "\nRaise tune.max_calls for more rounds." * (history.stopped_by == "max_calls")
    return f"no usable candidate among {len(history.candidates)}. {last.name} is {last.status}: {last.reason}{hint}"


def too_small(sizes: dict[str, int]) -> list[str]:
    warnings = []
    for name, size in sizes.items():
        if margin(size) > _WIDEST_MARGIN:
            hopeless = " No win on it can be significant." * (name == "validation" and size < FEWEST_FOR_A_WIN)
            warnings.append(
                f"the {name} split of {size} is too small to tell close candidates apart: its margin is "
                f"±{100 * margin(size):.1f} points.{hopeless} Add examples."
            )
    return warnings

"""Turns a run's summary into what a tracker is to show: a curve for each family, and one point for any other model."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from owed_loaders.errors import count, listing
from owed_runner.checkpoint.run import Run
from owed_runner.models.family import TrainingStep
from owed_runner.models.model import Model
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.records import digests
from owed_runner.results.summary import CellSummary, SuiteSummary, Summary
from owed_runner.results.trackers.base import Points, Subject
from owed_runner.results.trial_figures import training_step

_FIGURES = ("score", "ci95_low", "ci95_high")
_LONGEST_NAME = 100
_ENDS_IN_A_DIGEST = re.compile(r"__[0-9a-f]{8}$")
log = logging.getLogger("owed")


@dataclass(frozen=True)
class Curve:
    """A subject's final scores, and what else the run knows. Any other point that a tracker has is left as it is."""

    subject: Subject
    points: Points = field(default_factory=dict)
    pending: set[tuple[int, str]] = field(default_factory=set)
    """The points of unfinished cells. A value logged for one is out of date, but doesn't make us replace the run."""
    withdrawn: set[tuple[int, str]] = field(default_factory=set)
    """The points that must not be shown: of cells that a discard left unfinished, and ends of a missing interval."""


def curves_of(
    summary: Summary, resolved: ResolvedSweep, run: Run, limit: int | None, forbidden: re.Pattern[str]
) -> list[Curve]:
    """A curve for each subject. Scores from `RUN@N` or under `--limit` get separate curves."""
    variant = (f"@{summary.as_of}" if summary.as_of else "") + (f" (limit {limit})" if limit else "")
    places = _places(resolved, run, variant)
    discarded = {(cell.model, cell.benchmark) for cell in summary.cells if cell.discarded}
    curves: dict[Subject, Curve] = {}
    every: list[CellSummary | SuiteSummary] = [*summary.cells, *summary.suites]
    for scores in every:
        subject, step = places[scores.model]
        curve = curves.setdefault(subject, Curve(subject))
        if isinstance(scores, CellSummary):
            title, members, is_final = scores.benchmark, [scores.benchmark], _is_final(scores)
        else:
            title, members, is_final = scores.suite, list(scores.weights), scores.complete
        own = [(step, f"{allowed_name(title, forbidden)}/{figure}") for figure in _FIGURES]
        if is_final and scores.score is not None:
            curve.points.update(zip(own, [scores.score, *(scores.ci95 or ())], strict=False))
            curve.withdrawn.update(own[1:] if scores.ci95 is None else ())
        elif any((scores.model, member) in discarded for member in members):
            curve.withdrawn.update(own)
        else:
            curve.pending.update(own)
    return list(curves.values())


def cells_left_out(summary: Summary) -> list[str]:
    """The names of the cells that have no final score. It warns of them, and of those whose scores are biased."""
    if biased := [f"{cell.model} × {cell.benchmark}" for cell in summary.cells if cell.biased]:
        log.warning("Answers were discarded by their outcome, which biases the score of %s.", listing(biased, 5))
    if left_out := [f"{cell.model} × {cell.benchmark}" for cell in summary.cells if not _is_final(cell)]:
        log.warning("Left out %s with no final score: %s.", count(len(left_out), "cell"), listing(left_out, 5))
    return left_out


def allowed_name(name: str, forbidden: re.Pattern[str]) -> str:
    """The name, or if the tracker forbids it, the nearest one with a digest of the original after it.

    No two names get the same, and none depends on which other benchmarks the sweep has.
    """
    allowed = forbidden.sub("_", name)[:_LONGEST_NAME]
    if allowed == name and not _ENDS_IN_A_DIGEST.search(name):
        return name
    return f"{allowed}__{digests.text_digest(name).hex()[:8]}"


def _is_final(cell: CellSummary) -> bool:
    return cell.is_finished and cell.score is not None


def _places(resolved: ResolvedSweep, run: Run, variant: str) -> dict[str, tuple[Subject, int]]:
    """The subject and the step of each model. If a section holds one family, the subject has the section's name."""
    first, models = run.attempts.entries[-1], resolved.models

    def subject(identity: str, name: str, is_family: bool) -> Subject:
        key = digests.digest([first.started, first.bundle, identity, is_family, variant]).hex()
        return Subject(key, name + variant, resolved.sweep.name, is_family)

    steps = _distinct_steps(models)
    families = Counter(origin for origin, _ in {(models[name].origin, each.family) for name, each in steps.items()})
    places = {name: (subject(name, name, False), 0) for name in models.keys() - steps.keys()}
    for name, (family, step) in steps.items():
        origin = models[name].origin
        places[name] = subject(family, origin if families[origin] == 1 else family, True), step
    return places


def _distinct_steps(models: Mapping[str, Model]) -> dict[str, TrainingStep]:
    """The step of each checkpoint. Of two at one step, such as step100-try1 and step100-try2, only the first has it."""
    owners: dict[TrainingStep, str] = {}
    for name, model in models.items():
        if step := training_step(model):
            owners.setdefault(step, name)
    return {name: step for step, name in owners.items()}

"""Suites: weighted averages of benchmarks' scores, checked before anything is bought. They are in no key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from owed_loaders.errors import InputError, listing
from owed_loaders.rows import Json
from owed_runner.sweep.scale import SHARE, Scale
from owed_runner.sweep.section import dotted
from owed_runner.sweep.suite_section import SuiteSection


@dataclass(frozen=True)
class MemberScore:
    """What is known of a benchmark's score before it has run."""

    name: str | None
    """None for the pass rate."""
    scales: Sequence[Scale]
    """The score's possible scales. There are several if it is not known which metric will give the score."""
    is_metric: bool


@dataclass(frozen=True)
class Term:
    """One benchmark's part of a suite's score, which is `offset + factor * score`."""

    factor: float
    offset: float = 0.0

    def of(self, score: float) -> float:
        return self.offset + self.factor * score


@dataclass(frozen=True, eq=False)
class Suite:
    """A suite of the sweep."""

    name: str
    section: SuiteSection
    scale: Scale
    terms: dict[str, Term]
    """By benchmark."""

    @property
    def identity(self) -> dict[str, Json]:
        return {"weights": {**self.section.shares}, "rescale": self.section.rescale}


def load_suite(name: str, section: SuiteSection, scores: Mapping[str, MemberScore]) -> Suite:
    """Refuse a suite whose average would mean nothing. `scores` has an entry for every benchmark of the sweep."""
    place, members = dotted(["suites", name]), {each: scores[each] for each in section.benchmarks}
    for benchmark, score in members.items():
        if len(score.scales) > 1:
            raise InputError(
                f"{place} needs the scale of {benchmark}, whose score may come from several metrics. "
                f'Name the metric too, as in score = "METRIC.{score.name}".'
            )
    scales = {benchmark: score.scales[0] for benchmark, score in members.items()}
    if section.rescale:
        scale = SHARE
        terms = {each: _rescaled(place, each, scales[each], share) for each, share in section.shares.items()}
    else:
        scale = _common_scale(place, members)
        terms = {each: Term(share) for each, share in section.shares.items()}
    scale.check_holds(f"{place}.min_score", section.min_score)
    return Suite(name, section, scale, terms)


def _rescaled(place: str, benchmark: str, scale: Scale, share: float) -> Term:
    if not scale.is_bounded:
        raise InputError(
            f"{place} can't rescale the score of {benchmark}, whose range is {scale.range_text}. "
            "Give it a range with two finite ends, or leave it out of the suite."
        )
    factor = share / (scale.best - scale.worst)
    return Term(factor, -factor * scale.worst)


def _common_scale(place: str, members: Mapping[str, MemberScore]) -> Scale:
    """Metrics with no finite range may be in any unit, so they are alike only if they have the same name."""
    kinds: dict[tuple[Scale, str | None], str] = {}
    for benchmark, score in members.items():
        scale = score.scales[0]
        unit = score.name if score.is_metric and not scale.is_bounded else None
        kinds.setdefault((scale, unit), f"{benchmark} ({score.name or 'pass rate'}, {scale})")
    if len(kinds) == 1:
        return next(iter(kinds))[0]
    advice = (
        "Set rescale = true to map each from its range to 0 (worst) to 1 (best), or split the suite"
        if all(scale.is_bounded for scale, _ in kinds)
        else "Split the suite, or give each score a finite range and set rescale = true"
    )
    raise InputError(f"{place} would average unlike scales: {listing(kinds.values(), 5)}. {advice}.")

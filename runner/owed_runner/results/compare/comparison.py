"""The result of `owed compare`: its JSON structures, and how they are computed from pairs of cells."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.display.document import Block
from owed_runner.display.notebook import Tabular
from owed_runner.planning.cells import Cell
from owed_runner.planning.suites import Suite
from owed_runner.results.compare import identity
from owed_runner.results.compare.difference import Difference, Test, holm, log10, probability
from owed_runner.results.compare.pairing import Pairing, pair_tasks
from owed_runner.results.measures.base import CellData, Measure, NoScore, Paired
from owed_runner.results.measures.headline import headline_of, unset_score_warning
from owed_runner.results.measures.means import (
    PASS_RATE,
    GraderMean,
    PartialScore,
    gives_partial_scores,
    required_graders,
)
from owed_runner.results.samples import needs_sequential_test, sample_text
from owed_runner.results.suites import suite_difference, suites_of
from owed_runner.results.summarising import bias_warning
from owed_runner.sweep.scale import SHARE, Scale

ALPHA = 0.05


@dataclass(frozen=True)
class Side:
    """One of two cells to compare, with the attempts of its run."""

    data: CellData
    attempts: Sequence[AttemptEntry]

    @property
    def cell(self) -> Cell:
        return self.data.state.cell

    @property
    def grader_scales(self) -> dict[str, Scale]:
        return {check.name: check.scale for check in self.cell.benchmark.checks}


@dataclass(frozen=True)
class LeftOut:
    """How many tasks were left out of a comparison, for each reason."""

    unscored: int
    question_changed: int
    only_in_a: int
    only_in_b: int


@dataclass(frozen=True)
class Figures:
    """The statistics of side b minus side a. They are null or 0 if no task is paired."""

    score_a: float | None = None
    score_b: float | None = None
    only_a: int = 0
    """On how many tasks a did better. `only_b` is the same for b."""
    only_b: int = 0
    difference: float | None = None
    ci95: tuple[float, float] | None = None
    test: Test | None = None
    p_value: float | None = None
    log10_p_value: float | None = None
    detectable: float | None = None
    """The smallest true difference that these tasks would show four times in five."""
    scale: Scale = field(default=SHARE, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class Pair(Figures):
    """The comparison of two cells. `a` and `b` name their models."""

    benchmark: str
    a: str
    b: str
    tasks: int
    left_out: int
    left_out_because: LeftOut
    measure: Literal["passed", "partial_score", "grader", "metric"]
    """`partial_score` if no `score` is set and a required grader gives partial scores.

    A task's value is then the mean of the required graders' scores.
    """
    score_name: str | None = None
    p_adjusted: float | None = None
    """By Holm's correction over all the pairs."""
    log10_p_adjusted: float | None = None
    significant: bool = False
    only_a_tasks: list[str]
    only_b_tasks: list[str]
    passed: Figures
    graders: dict[str, Figures]
    targets_changed: int
    recipe_differences: list[str]
    infrastructure_differences: list[str]


@dataclass(frozen=True, kw_only=True)
class SuitePair(Figures):
    """The comparison of two models on a suite. It has no figures if a member is `missing`."""

    suite: str
    a: str
    b: str
    tasks: int
    complete: bool
    missing: list[str]
    """The members on which the two sides share no scored task."""
    unfinished: list[str]
    """The other members in which a side still owes trials."""
    p_adjusted: float | None = None
    log10_p_adjusted: float | None = None
    significant: bool = False


@dataclass(frozen=True)
class Comparison(Tabular):
    """What `owed compare --json` prints."""

    run_a: str
    run_b: str
    pairs: list[Pair]
    unpaired: list[str] = field(default_factory=list)
    """Cells that have no counterpart."""
    suites: list[SuitePair] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def _rows(self) -> Iterable[object]:
        return self.pairs

    def _blocks(self) -> Iterable["Block"]:
        from owed_runner.results.compare.render import comparison_blocks

        return comparison_blocks(self)


P = TypeVar("P", Pair, SuitePair)


def compare_cells(
    runs: tuple[str, str], sides: Sequence[tuple[Side, Side]], unpaired: list[str], selected: Sequence[str]
) -> Comparison:
    """Compare each pair of cells and their suites, and correct the p-values for how many there are.

    If only some benchmarks are `selected`, a suite is compared if all its members are among them.
    """
    cases = [_Case(a, b) for a, b in sides]
    pairs, suites = [case.pair() for case in cases], list(_suite_pairs(cases, selected))
    every: list[Figures] = [*pairs, *suites]
    tested = {at: each.log10_p_value * math.log(10) for at, each in enumerate(every) if each.log10_p_value is not None}
    adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
    pairs = [_corrected(pair, adjusted.get(at)) for at, pair in enumerate(pairs)]
    suites = [_corrected(suite, adjusted.get(at)) for at, suite in enumerate(suites, len(pairs))]
    warnings = dict.fromkeys(warning for case in cases for warning in case.warnings())
    return Comparison(*runs, pairs, unpaired, suites, list(warnings))


def _corrected(pair: P, log_p: float | None) -> P:
    significant = log_p is not None and log_p <= math.log(ALPHA)
    return dataclasses.replace(
        pair, p_adjusted=probability(log_p), log10_p_adjusted=log10(log_p), significant=significant
    )


@dataclass(frozen=True)
class _Case:
    """Two cells, both measured in the same way."""

    a: Side
    b: Side

    @cached_property
    def measure(self) -> Measure:
        """The score that b names, or else the one that a names, provided that it means the same for the other side."""
        for own, other in ((self.b, self.a), (self.a, self.b)):
            if (measure := headline_of(own.data)).name is not None and measure.fits(other.grader_scales):
                return measure
        return PASS_RATE

    @cached_property
    def pairing(self) -> Pairing:
        pairing = pair_tasks(self.measure.task_results(self.a.data), self.measure.task_results(self.b.data))
        is_sequential = any(needs_sequential_test(side.data.state) for side in (self.a, self.b))
        return dataclasses.replace(pairing, is_sequential=is_sequential)

    @cached_property
    def paired(self) -> Paired | None:
        try:
            return self.measure.compare(self.pairing)
        except NoScore as error:
            raise InputError(f"{self.a.cell.name} can't be compared with {self.b.cell.name}: {error}.") from None

    @cached_property
    def passed(self) -> Paired | None:
        return self.paired if self.measure is PASS_RATE else PASS_RATE.compare(self.pairing)

    def pair(self) -> Pair:
        a, b, pairing = self.a, self.b, self.pairing
        partial = self._partial_score()
        paired = partial.compare(pairing) if partial else self.paired
        tasks = paired.difference.tasks if paired else 0
        unscored = len(pairing.unscored) + len(pairing.a) - tasks
        graders = (GraderMean(name, scale) for name, scale in b.grader_scales.items())
        return Pair(
            **vars(_figures(paired.difference if paired else None, self.measure.scale)),
            benchmark=b.cell.benchmark.name,
            a=a.cell.model_name,
            b=b.cell.model_name,
            tasks=tasks,
            left_out=pairing.left_out + len(pairing.a) - tasks,
            left_out_because=LeftOut(unscored, pairing.changed, pairing.only_in_a, pairing.only_in_b),
            measure="partial_score" if partial else self.measure.kind,
            score_name=self.measure.name,
            only_a_tasks=paired.worse if paired else [],
            only_b_tasks=paired.better if paired else [],
            passed=_figures(self.passed.difference if self.passed else None, SHARE),
            graders={each.name: self._grader_figures(each) for each in graders if each.fits(a.grader_scales)},
            targets_changed=pairing.targets_changed,
            recipe_differences=identity.identity_differences(
                identity.identity_of(a.cell), identity.identity_of(b.cell)
            ),
            infrastructure_differences=identity.infrastructure_differences(
                *(identity.infrastructure_of(side.data.state, side.attempts) for side in (a, b))
            ),
        )

    def difference_in(self, score: str | None) -> Difference | None:
        """The difference in the score of this name, or in the pass rate. A suite never uses partial scores."""
        paired = self.passed if score is None else self.paired if score == self.measure.name else None
        return paired.difference if paired else None

    def warnings(self) -> Iterator[str]:
        sides, name = (self.a, self.b), self.b.cell.benchmark.name
        if any(side.cell.benchmark.section.score != self.measure.name for side in sides):
            used = self.measure.name or ("partial scores" if self._partial_score() else "the pass rate")
            yield f"{name}: the two sides don't have the same score, so both are compared on {used}."
        else:
            yield from filter(None, (unset_score_warning(side.data.state) for side in sides))
        yield from (f"{side.cell.name} is {text}." for side in sides if (text := sample_text(side.data.state)))
        yield from (f"{side.cell.name}: {bias}" for side in sides if (bias := bias_warning(side.data.state)))

    def _partial_score(self) -> PartialScore | None:
        states = self.a.data.state, self.b.data.state
        partial = PartialScore(*map(required_graders, states))
        is_used = self.measure is PASS_RATE and partial.is_on_one_scale and any(map(gives_partial_scores, states))
        return partial if is_used else None

    def _grader_figures(self, grader: GraderMean) -> Figures:
        paired = grader.compare(self.pairing)
        return _figures(paired.difference if paired else None, grader.scale)


def _suite_pairs(cases: Sequence[_Case], selected: Sequence[str]) -> Iterator[SuitePair]:
    """Compare each pair of models on their suites. If both sides have a suite of one name, b's definition is used."""
    by_models: dict[tuple[str, str], list[_Case]] = {}
    for case in cases:
        by_models.setdefault((case.a.cell.model_name, case.b.cell.model_name), []).append(case)
    for models, own in by_models.items():
        done = set()
        for benchmarks in (
            {case.b.cell.benchmark: case for case in own},
            {case.a.cell.benchmark: case for case in own},
        ):
            for suite in suites_of(benchmarks):
                if suite.name not in done and (not selected or suite.terms.keys() <= set(selected)):
                    members = {each.name: (case, each.section.score) for each, case in benchmarks.items()}
                    yield _suite_pair(suite, models, {name: members[name] for name in suite.terms if name in members})
                done.add(suite.name)


def _suite_pair(suite: Suite, models: tuple[str, str], members: dict[str, tuple[_Case, str | None]]) -> SuitePair:
    """`members` has each benchmark's two cells, and the name of its score."""
    differences = {name: found for name, (case, score) in members.items() if (found := case.difference_in(score))}
    missing = [name for name in suite.terms if name not in differences]
    unfinished = [
        name
        for name, (case, _) in members.items()
        if name in differences and not all(side.data.state.is_finished for side in (case.a, case.b))
    ]
    found = suite_difference(suite, differences)
    return SuitePair(
        **vars(_figures(found, suite.scale)),
        suite=suite.name,
        a=models[0],
        b=models[1],
        tasks=found.tasks if found else 0,
        complete=not missing and not unfinished,
        missing=missing,
        unfinished=unfinished,
    )


def _figures(found: Difference | None, scale: Scale) -> Figures:
    if found is None:
        return Figures(scale=scale)
    log_p, detectable = found.log_p(), found.detectable(ALPHA / 2) if found.test else None
    counts = found.a, found.b, found.only_a, found.only_b
    tested = found.test, probability(log_p), log10(log_p), detectable
    return Figures(*counts, found.value, found.ci95, *tested, scale=found.scale)

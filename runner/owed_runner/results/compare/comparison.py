"""The result of `owed compare`: its JSON structures, how they are computed from pairs of cells, and their wording."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from owed_loaders.errors import count, listing
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.planning.plan import CellState
from owed_runner.results.compare import identity
from owed_runner.results.compare.difference import ROUNDING, Test, Values, difference, holm, log10, probability
from owed_runner.results.compare.pairing import Pairing, pair_tasks, task_results, values_of
from owed_runner.results.document import Block, BulletList, Heading, Table, p_text, percent, points

ALPHA = 0.05
_TESTS = {"mcnemar": "exact McNemar", "paired_t": "paired t-test on task means"}
_HEADINGS = ["benchmark", "a", "b", "tasks", "score a", "score b", "b − a", "95% interval", "p", "Holm's p"]


@dataclass(frozen=True)
class Side:
    """One of two cells to compare, with the attempts of its run."""

    state: CellState
    attempts: Sequence[AttemptEntry]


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


@dataclass(frozen=True, kw_only=True)
class Pair(Figures):
    """The comparison of two cells. `a` and `b` name their models."""

    benchmark: str
    a: str
    b: str
    tasks: int
    left_out: int
    left_out_because: LeftOut
    measure: Literal["passed", "partial_score"]
    """Where a required grader gives partial scores, a task's value is the mean of the required graders' scores."""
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


@dataclass(frozen=True)
class Comparison:
    """What `owed compare --json` prints."""

    run_a: str
    run_b: str
    pairs: list[Pair]
    unpaired: list[str] = field(default_factory=list)
    """Cells that have no counterpart."""


def compare_cells(sides: Sequence[tuple[Side, Side]]) -> list[Pair]:
    """Compare each pair of cells, and correct the p-values for the number of pairs."""
    pairs = [_compare_pair(a, b) for a, b in sides]
    tested = {at: pair.log10_p_value * math.log(10) for at, pair in enumerate(pairs) if pair.log10_p_value is not None}
    for at, log_p in zip(tested, holm(list(tested.values())), strict=True):
        pairs[at] = dataclasses.replace(
            pairs[at],
            p_adjusted=probability(log_p),
            log10_p_adjusted=log10(log_p),
            significant=log_p <= math.log(ALPHA),
        )
    return pairs


def _compare_pair(a: Side, b: Side) -> Pair:
    cell_a, cell_b = a.state.cell, b.state.cell
    pairing = pair_tasks(task_results(a.state), task_results(b.state))
    rates = values_of(pairing.a), values_of(pairing.b)
    partial = _is_partial(a.state) or _is_partial(b.state)
    of_a, of_b = _partial_scores(a, b, pairing) if partial else rates
    shared = [name for name in cell_b.entry.checks if name in cell_a.entry.checks]
    return Pair(
        **vars(_figures(of_a, of_b)),
        benchmark=cell_b.benchmark.name,
        a=cell_a.model_name,
        b=cell_b.model_name,
        tasks=len(pairing.a),
        left_out=pairing.left_out,
        left_out_because=LeftOut(len(pairing.unscored), pairing.changed, pairing.only_in_a, pairing.only_in_b),
        measure="partial_score" if partial else "passed",
        only_a_tasks=[pairing.b[at].id for at in np.flatnonzero(of_a - of_b > ROUNDING)],
        only_b_tasks=[pairing.b[at].id for at in np.flatnonzero(of_b - of_a > ROUNDING)],
        passed=_figures(*rates),
        graders={name: _figures(values_of(pairing.a, name), values_of(pairing.b, name)) for name in shared},
        targets_changed=pairing.targets_changed,
        recipe_differences=identity.identity_differences(identity.identity_of(cell_a), identity.identity_of(cell_b)),
        infrastructure_differences=identity.infrastructure_differences(
            *(identity.infrastructure_of(side.state, side.attempts) for side in (a, b))
        ),
    )


def _is_partial(state: CellState) -> bool:
    """Whether a required grader has given any score other than 0 or 1."""
    scores = state.index.score[state.grades[state.cell.benchmark.required][:, state.graded]]
    return bool(((scores != 0) & (scores != 1)).any())


def _partial_scores(a: Side, b: Side, pairing: Pairing) -> tuple[Values, Values]:
    """For each side, every paired task's mean score from the required graders."""
    means = []
    for benchmark, tasks in ((a.state.cell.benchmark, pairing.a), (b.state.cell.benchmark, pairing.b)):
        names = [check.name for check, required in zip(benchmark.checks, benchmark.required, strict=True) if required]
        means.append(np.mean([values_of(tasks, name) for name in names], axis=0))
    return means[0], means[1]


def _figures(a: Values, b: Values) -> Figures:
    if not len(a):
        return Figures()
    found = difference(a, b)
    log_p, detectable = found.log_p(), found.detectable(ALPHA / 2) if found.test else None
    counts = found.a, found.b, found.only_a, found.only_b
    return Figures(*counts, found.value, found.ci95, found.test, probability(log_p), log10(log_p), detectable)


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    """The report of a comparison: a table, then a verdict with details for each pair."""
    several, two_runs = len(comparison.pairs) > 1, comparison.run_a != comparison.run_b
    yield Heading("Paired comparison")
    if two_runs:
        yield f"a: {comparison.run_a}\nb: {comparison.run_b}"
    yield Table([_HEADINGS, *(_row(pair, several) for pair in comparison.pairs)], right=_HEADINGS[3:])
    for pair in comparison.pairs:
        a, b = (f"{pair.a} (a)", f"{pair.b} (b)") if two_runs else (pair.a, pair.b)
        yield BulletList(f"{pair.benchmark}: {_verdict(pair, a, b, several)}", list(_details(pair, a, b)))
    if comparison.unpaired:
        yield BulletList("Not compared, since the other side has no such cell:", comparison.unpaired)


def _row(pair: Pair, several: bool) -> list[str]:
    interval = f"{points(pair.ci95[0])} to {points(pair.ci95[1])}" if pair.ci95 else "-"
    scores = [percent(pair.score_a), percent(pair.score_b), points(pair.difference), interval]
    tests = [p_text(pair.log10_p_value), p_text(pair.log10_p_adjusted) if several else ""]
    return [pair.benchmark, pair.a, pair.b, f"{pair.tasks:,}", *scores, *tests]


def _verdict(pair: Pair, a: str, b: str, several: bool) -> str:
    if pair.difference is None:
        return f"{a} and {b} have scored no task in common, so there is nothing to compare."
    if pair.test is None:
        return f"no evidence of a difference between {a} and {b}: one task allows no test."
    test = f"{_TESTS[pair.test]}, p = {p_text(pair.log10_p_adjusted)}" + " after Holm's correction" * several
    if not pair.significant:
        return f"no evidence of a difference between {a} and {b} ({test})."
    better, worse = (b, a) if pair.difference > 0 else (a, b)
    return f"{better} is better than {worse} by {100 * abs(pair.difference):.1f} points ({test})."


def _details(pair: Pair, a: str, b: str) -> Iterator[str]:
    for name, ids in ((a, pair.only_a_tasks), (b, pair.only_b_tasks)):
        if ids:
            verb = f"Only {name} passes" if pair.test == "mcnemar" else f"{name} does better on"
            yield f"{verb} {count(len(ids), 'task')}: {listing(ids, most=8)}"
    if pair.detectable is not None:
        size = "no difference at all" if pair.detectable >= 1 else f"a difference of {100 * pair.detectable:.1f} points"
        yield f"{count(pair.tasks, 'task')} could detect {size} (80% power)."
    yield _left_out_text(pair, a, b)
    if pair.targets_changed:
        yield f"The targets of {count(pair.targets_changed, 'paired task')} differ."
    if pair.measure == "partial_score":
        yield f"The scores are the graders' partial scores. Passed: {_figures_text(pair.passed)}"
    if len(pair.graders) > 1:
        yield from (f"Grader {name}: {_figures_text(figures)}" for name, figures in pair.graders.items())
    yield f"Recipe: {'; '.join(pair.recipe_differences) or 'the same'}"
    if pair.infrastructure_differences:
        yield f"Infrastructure: {'; '.join(pair.infrastructure_differences)}"


def _left_out_text(pair: Pair, a: str, b: str) -> str:
    why = pair.left_out_because
    reasons = {
        "not scored on both sides": why.unscored,
        "with another question": why.question_changed,
        f"only in {a}": why.only_in_a,
        f"only in {b}": why.only_in_b,
    }
    parts = ", ".join(f"{number:,} {reason}" for reason, number in reasons.items() if number)
    return f"{count(pair.left_out, 'task')} left out: {parts}." if parts else "No task was left out."


def _figures_text(figures: Figures) -> str:
    return f"{percent(figures.score_a)} → {percent(figures.score_b)}, p = {p_text(figures.log10_p_value)}"

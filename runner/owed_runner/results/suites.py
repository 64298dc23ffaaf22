"""A suite's score with its interval, and its paired test, from those of its benchmarks.

The benchmarks are taken to be independent samples of tasks, so their variances add.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.suites import Suite
from owed_runner.results.compare.difference import FEW_DIFFERING, Difference, as_sequential
from owed_runner.results.distributions import t95
from owed_runner.results.statistics import Estimate


def suites_of(benchmarks: Iterable[Benchmark]) -> list[Suite]:
    """The suites that any of these benchmarks is a member of, in the order of their sweep."""
    found = {suite: list(each.source.sweep.section.suites) for each in benchmarks for suite in each.suites}
    return sorted(found, key=lambda suite: found[suite].index(suite.name))


def suite_score(suite: Suite, scores: Mapping[str, float | None]) -> float | None:
    """None unless every member has a score, since an average of only some would not compare with another model's."""
    parts = [term.of(score) for name, term in suite.terms.items() if (score := scores.get(name)) is not None]
    if len(parts) < len(suite.terms):
        return None
    return min(max(math.fsum(parts), suite.scale.low), suite.scale.high)


def suite_estimate(suite: Suite, members: Mapping[str, Estimate], tasks: Mapping[str, int]) -> Estimate:
    """The interval spans two others, each of which is too narrow where the other is right.

    One adds up the members' own intervals, which keeps their skew and the doubt about a member with a perfect score.
    The other is Student's, from their standard errors, which holds for many small members.
    """
    if (value := suite_score(suite, {name: each.value for name, each in members.items()})) is None:
        return Estimate()
    factors = [term.factor for term in suite.terms.values()]
    own = [members[name] for name in suite.terms]
    if (margins := _margins(factors, [(each.value or 0.0, each.ci95) for each in own])) is None:
        return Estimate(value)
    error, degrees = _pooled(factors, [each.error or 0.0 for each in own], [tasks[name] for name in suite.terms])
    half = t95(degrees) * error if len(own) > 1 else 0.0
    low, high = value - max(margins[0], half), value + max(margins[1], half)
    return Estimate(value, (max(low, suite.scale.low), min(high, suite.scale.high)), error)


def suite_difference(suite: Suite, members: Mapping[str, Difference]) -> Difference | None:
    """A paired t-test that is stratified by member, or None unless every member has paired tasks."""
    a = suite_score(suite, {name: each.a for name, each in members.items()})
    b = suite_score(suite, {name: each.b for name, each in members.items()})
    if a is None or b is None:
        return None
    factors, own = [term.factor for term in suite.terms.values()], [members[name] for name in suite.terms]
    # One task shows no spread, so all of its difference may be chance.
    errors = [each.error if each.test else abs(each.value) for each in own]
    error, degrees = _pooled(factors, errors, [each.tasks for each in own])
    tasks, differing = sum(each.tasks for each in own), sum(each.differing for each in own)
    margins = _margins(factors, [(each.value, each.ci95) for each in own]) if differing < FEW_DIFFERING else None
    below, above = margins or [t95(degrees) * error] * 2
    width = suite.scale.high - suite.scale.low
    ci95 = max(b - a - below, -width), min(b - a + above, width)
    only_a, only_b = sum(each.only_a for each in own), sum(each.only_b for each in own)
    if tasks < 2:
        return Difference(tasks, a, b, only_a, only_b, 0.0, None, None, suite.scale, differing, degrees)
    found = Difference(tasks, a, b, only_a, only_b, error, ci95, "stratified_t", suite.scale, differing, degrees)
    return as_sequential(found) if any(each.test == "sequential" for each in own) else found


def _pooled(factors: Sequence[float], errors: Sequence[float], tasks: Sequence[int]) -> tuple[float, float]:
    """The standard error of a weighted sum, and its degrees of freedom by Welch and Satterthwaite."""
    parts = [factor * error for factor, error in zip(factors, errors, strict=True)]
    if not (error := math.hypot(*parts)):
        return 0.0, 1.0
    return error, 1 / sum((part / error) ** 4 / max(1, size - 1) for part, size in zip(parts, tasks, strict=True))


def _margins(
    factors: Sequence[float], members: Sequence[tuple[float, tuple[float, float] | None]]
) -> tuple[float, float] | None:
    """How far a weighted sum's interval reaches below and above it, from its members' values and intervals.

    This is Zou and Donner's method. It gives None if a member has no interval.
    """
    below, above = [], []
    for factor, (value, interval) in zip(factors, members, strict=True):
        if interval is None:
            return None
        low, high = sorted(factor * (end - value) for end in interval)
        below.append(low)
        above.append(high)
    return math.hypot(*below), math.hypot(*above)

"""A comparison in words."""

from collections.abc import Iterator

from owed_loaders.errors import listing
from owed_runner.planning.changes import count
from owed_runner.results.compare.comparison import Comparison, Figures, Pair
from owed_runner.results.document import Block, Heading, Points, Table, p_text, percent, points

_TESTS = {"mcnemar": "exact McNemar", "paired_t": "paired t-test on task means"}
_HEADINGS = ["benchmark", "a", "b", "tasks", "score a", "score b", "b − a", "95% interval", "p", "Holm's p"]


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    several, two_runs = len(comparison.pairs) > 1, comparison.run_a != comparison.run_b
    yield Heading("Paired comparison")
    if two_runs:
        yield f"a: {comparison.run_a}\nb: {comparison.run_b}"
    yield Table([_HEADINGS, *(_row(pair, several) for pair in comparison.pairs)], right=_HEADINGS[3:])
    for pair in comparison.pairs:
        a, b = (f"{pair.a} (a)", f"{pair.b} (b)") if two_runs else (pair.a, pair.b)
        yield Points(f"{pair.benchmark}: {_verdict(pair, a, b, several)}", list(_details(pair, a, b)))
    if comparison.unpaired:
        yield Points("Not compared, since the other side has no such cell:", comparison.unpaired)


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
    yield _left_out(pair, a, b)
    if pair.targets_changed:
        yield f"The targets of {count(pair.targets_changed, 'paired task')} differ."
    if pair.measure == "partial_score":
        yield f"The scores are the graders' partial scores. Passed: {_brief(pair.passed)}"
    if len(pair.graders) > 1:
        yield from (f"Grader {name}: {_brief(figures)}" for name, figures in pair.graders.items())
    yield f"Recipe: {'; '.join(pair.recipe_differences) or 'the same'}"
    if pair.infrastructure_differences:
        yield f"Infrastructure: {'; '.join(pair.infrastructure_differences)}"


def _left_out(pair: Pair, a: str, b: str) -> str:
    why = pair.left_out_because
    reasons = {
        "not scored on both sides": why.unscored,
        "with another question": why.question_changed,
        f"only in {a}": why.only_in_a,
        f"only in {b}": why.only_in_b,
    }
    parts = ", ".join(f"{number:,} {reason}" for reason, number in reasons.items() if number)
    return f"{count(pair.left_out, 'task')} left out: {parts}." if parts else "No task was left out."


def _brief(figures: Figures) -> str:
    return f"{percent(figures.score_a)} → {percent(figures.score_b)}, p = {p_text(figures.log10_p_value)}"

"""Words the result of `owed compare`."""

from collections.abc import Iterator

from owed_loaders.errors import count, listing
from owed_runner.display.document import Block, BulletList, Heading, Table, one_line, p_text
from owed_runner.results.compare.comparison import Comparison, Figures, Pair, SuitePair
from owed_runner.results.render import measure_text

_TESTS = {
    "mcnemar": "exact McNemar",
    "paired_t": "paired t-test on task means",
    "bootstrap": "paired bootstrap over tasks",
    "stratified_t": "paired t-test, stratified by benchmark",
    "sequential": "sequential test, which allows for stopping early",
}
_HEADINGS = ["benchmark", "a", "b", "tasks", "score a", "score b", "b − a", "95% interval", "p", "Holm's p", "measure"]


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    """The report of a comparison: a table, then a verdict with details for each pair."""
    pairs: list[Pair | SuitePair] = [*comparison.pairs, *comparison.suites]
    several, two_runs = len(pairs) > 1, comparison.run_a != comparison.run_b
    yield Heading("Paired comparison")
    if two_runs:
        yield f"a: {comparison.run_a}\nb: {comparison.run_b}"
    yield Table([_HEADINGS, *(_row(pair, several) for pair in pairs)], right=_HEADINGS[3:-1])
    for pair in pairs:
        a, b = (f"{pair.a} (a)", f"{pair.b} (b)") if two_runs else (pair.a, pair.b)
        details = _details(pair, a, b) if isinstance(pair, Pair) else _suite_details(pair)
        yield BulletList(f"{_name(pair)}: {_verdict(pair, a, b, several)}", list(details))
    if comparison.unpaired:
        yield BulletList("Not compared, since the other side has no such cell:", comparison.unpaired)
    if comparison.warnings:
        yield "\n".join(f"warning: {one_line(warning)}" for warning in comparison.warnings)


def _name(pair: Pair | SuitePair) -> str:
    if isinstance(pair, Pair):
        return pair.benchmark
    return f"{pair.suite} ({'suite' if pair.complete else 'incomplete suite'})"


def _row(pair: Pair | SuitePair, several: bool) -> list[str]:
    scale = pair.scale
    interval = " to ".join(map(scale.change_text, pair.ci95)) if pair.ci95 else "-"
    scores = [scale.text(pair.score_a), scale.text(pair.score_b), scale.change_text(pair.difference), interval]
    tests = [p_text(pair.log10_p_value), p_text(pair.log10_p_adjusted) if several else ""]
    measure = measure_text(pair.score_name if isinstance(pair, Pair) else None, scale)
    return [_name(pair), pair.a, pair.b, f"{pair.tasks:,}", *scores, *tests, measure]


def _verdict(pair: Pair | SuitePair, a: str, b: str, several: bool) -> str:
    if isinstance(pair, SuitePair) and pair.missing:
        return f"{a} and {b} can't be compared, since they share no score on {listing(pair.missing, 5)}."
    if pair.difference is None:
        return f"{a} and {b} have scored no task in common, so there is nothing to compare."
    if pair.test is None:
        return f"no evidence of a difference between {a} and {b}: one task allows no test."
    test = f"{_TESTS[pair.test]}, p = {p_text(pair.log10_p_adjusted)}" + " after Holm's correction" * several
    if not pair.significant:
        return f"no evidence of a difference between {a} and {b} ({test})."
    better, worse = (b, a) if pair.scale.sign * pair.difference > 0 else (a, b)
    return f"{better} is better than {worse} by {pair.scale.size_text(pair.difference)} ({test})."


def _details(pair: Pair, a: str, b: str) -> Iterator[str]:
    for name, ids in ((a, pair.only_a_tasks), (b, pair.only_b_tasks)):
        if ids:
            flipped = pair.test == "mcnemar" and pair.measure == "passed"
            verb = f"Only {name} passes" if flipped else f"{name} does better on"
            yield f"{verb} {count(len(ids), 'task')}: {listing(ids, most=8)}"
    yield from _power_text(pair)
    yield _left_out_text(pair, a, b)
    if pair.targets_changed:
        yield f"The targets of {count(pair.targets_changed, 'paired task')} differ."
    if pair.measure == "partial_score":
        yield f"The scores are the graders' partial scores. Passed: {_figures_text(pair.passed)}"
    elif pair.measure == "grader" and pair.tasks:
        yield f"Passed: {_figures_text(pair.passed)}"
    if len(pair.graders) > 1:
        yield from (f"Grader {name}: {_figures_text(figures)}" for name, figures in pair.graders.items())
    yield f"Recipe: {'; '.join(pair.recipe_differences) or 'the same'}"
    if pair.infrastructure_differences:
        yield f"Infrastructure: {'; '.join(pair.infrastructure_differences)}"


def _suite_details(pair: SuitePair) -> Iterator[str]:
    if pair.unfinished:
        yield f"Trials of {listing(pair.unfinished, 5)} are still owed."
    yield from _power_text(pair)


def _power_text(pair: Pair | SuitePair) -> Iterator[str]:
    if pair.detectable:
        is_hopeless = pair.detectable >= pair.scale.high - pair.scale.low
        size = "no difference at all" if is_hopeless else f"a difference of {pair.scale.size_text(pair.detectable)}"
        yield f"{count(pair.tasks, 'task')} could detect {size} (80% power)."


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
    scores = " → ".join(map(figures.scale.text, (figures.score_a, figures.score_b)))
    return f"{scores}, p = {p_text(figures.log10_p_value)}"

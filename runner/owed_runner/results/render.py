"""Words a run's summary, for a terminal or a pull request. The HTML page uses the same phrases."""

from collections.abc import Iterator

from owed_loaders.errors import count, listing
from owed_runner.display import markers
from owed_runner.display.document import Block, Heading, Table, one_line
from owed_runner.planning.cost import money as money  # The page's template uses it.
from owed_runner.results.attempt_summary import AttemptSummary
from owed_runner.results.samples import describe_sample
from owed_runner.results.spending import Savings, Spending
from owed_runner.results.summary import CellSummary, GroupSummary, SuiteSummary, Summary
from owed_runner.sweep.scale import SHARE, Scale
from owed_runner.sweep.schema import DOLLARS

_HEADINGS = [*markers.SUMMARY_HEADINGS, "95% interval", "measure", "passed", "notes"]


def summary_blocks(summary: Summary, narrowed: bool = False) -> Iterator[Block]:
    """The report of a summary. `narrowed` says that only a selection of the sweep was run."""
    yield Heading("Scores" if summary.complete else "Scores so far")
    if grid := _score_grid(summary):
        yield grid
    rows = [_HEADINGS, *(row for cell in summary.cells for row in [_row(cell), *_group_rows(cell)])]
    yield Table(rows, right={"score", "passed"})
    if summary.suites:
        yield Table([["model", "suite", "score", "95% interval", "notes"], *map(_suite_row, summary.suites)], {"score"})
    if summary.warnings:
        yield "\n".join(f"warning: {one_line(warning)}" for warning in summary.warnings)
    yield "\n".join(_closing_lines(summary, narrowed))


def attempt_lines(attempt: AttemptSummary, unfinished: bool, currency: str = DOLLARS) -> list[str]:
    """What an attempt did and used, and why it ended early if the run is `unfinished`."""
    if attempt.number is None:
        return []
    done = [f"{attempt.inferred:,} inferred", f"{attempt.graded:,} graded"]
    done += [f"{attempt.judged:,} judged"] * bool(attempt.judged) + ["with --retry-failed"] * attempt.retry_failed
    engines = listing((launch.model for launch in attempt.launched), most=5)
    lines = [f"Attempt {attempt.number}: {', '.join(done)}, {f'engines for {engines}' if engines else 'no engine'}."]
    if attempt.usage.calls or attempt.usage.failed_requests or attempt.usage.gpu_hours:
        lines.append(f"It used {spending_text(attempt.usage, currency)}.")
    if attempt.stopped and unfinished:
        why = attempt.stopped.splitlines()[0].removesuffix(f" {markers.ENGINE_LOG_FOLLOWS}")
        lines.append(f"{markers.ENDED_EARLY}{why}")
    return lines


def spending_text(used: Spending, currency: str = DOLLARS) -> str:
    parts = [count(used.calls, "call"), *[count(used.failed_requests, "failed request")] * bool(used.failed_requests)]
    parts.append(count(used.prompt_tokens + used.completion_tokens, "token"))
    if share := used.gpu_share:
        shares = f"{share.loading:.0%} loading, {share.serving:.0%} serving, {share.idle:.0%} idle"
        parts.append(f"{amount(used.gpu_hours)} GPU-hours ({shares})")
    return ", ".join([*parts, money(used.money, currency)] if used.money else parts)


def savings_text(savings: Savings, currency: str = DOLLARS) -> str:
    parts = [count(savings.answers, "answer"), count(savings.prompt_tokens + savings.completion_tokens, "token")]
    parts += [f"about {amount(savings.gpu_hours)} GPU-hours"] if savings.gpu_hours else []
    return ", ".join([*parts, f"about {money(savings.money, currency)}"] if savings.money else parts)


def amount(value: float) -> str:
    """A number of hours: three significant digits, or a whole number from 100 up."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def warning_notes(cell: CellSummary) -> list[str]:
    """What a reader must know before trusting the cell's score: trials that are still owed, or that had a problem."""
    notes = [f"unfinished: {cell.owed:,} still owed"] if cell.owed else []
    if cell.stopping and cell.stopped_early:
        notes.append(describe_sample(cell.stopping.tasks, cell.tasks, cell.stopped_early))
    if cell.retired and not cell.is_finished and cell.scored + cell.owed < cell.trials:
        notes.append("partly run")
    if cell.biased:
        notes.append("biased by discards")
    counts = vars(cell.counts) | {"timed out in grading": cell.grader_timeouts}
    counts["read by extract_fallback"] = cell.read_by_fallback
    return notes + [f"{number:,} {name}" for name, number in counts.items() if number]


def score_notes(cell: CellSummary) -> list[str]:
    """The cell's other scores: those over repeats, each grader's, the user's metrics and the macro average."""
    notes = []
    if (k := str(len(cell.pass_at))) != "1":
        rates = {f"pass@{k}": cell.pass_at[k], f"pass^{k}": cell.pass_all[k], "majority": cell.majority}
        notes += [f"{name} {rate:.1%}" for name, rate in rates.items() if rate is not None]
    for name, score in cell.graders.items():
        shown = cell.grader_scales.get(name, SHARE).text(score)
        repeats_the_score = name == cell.score_name or (len(cell.graders) == 1 and shown == score_text(cell))
        says_nothing = name == "scored" and score == 1 and cell.score_name is not None
        if score is not None and not (repeats_the_score or says_nothing or cell.lm_eval):
            notes.append(f"{name} {shown}")
    notes += [f"{name}: " * (name != cell.score_name) + one_line(str(each)) for name, each in cell.pairwise.items()]
    metrics = {name: value for name, value in cell.metrics.items() if name != cell.score_name}
    if cell.lm_eval:  # The intervals say what its standard errors would.
        metrics = {name: value for name, value in metrics.items() if "_stderr," not in name}
    notes += [f"{name} {'-' if value is None else format(value, '.4g')}" for name, value in metrics.items()]
    return notes + ([] if cell.macro is None else [f"macro {cell.scale.text(cell.macro)}"])


def suite_notes(suite: SuiteSummary) -> list[str]:
    """Why a suite is not complete."""
    notes = [f"incomplete: no score on {listing(suite.missing, 5)}"] * bool(suite.missing)
    notes += [f"unfinished: trials of {listing(suite.unfinished, 5)} are still owed"] * bool(suite.unfinished)
    notes += [f"from samples of {listing(suite.sampled, 5)}"] * bool(suite.sampled)
    return notes + [f"biased by discards in {listing(suite.biased, 5)}"] * bool(suite.biased)


def score_text(scores: CellSummary | SuiteSummary) -> str:
    return scores.scale.text(scores.score)


def interval_text(scores: CellSummary | GroupSummary | SuiteSummary, scale: Scale) -> str:
    return " to ".join(map(scale.text, scores.ci95)) if scores.ci95 else "-"


def measure_text(name: str | None, scale: Scale) -> str:
    """What a reader needs to know to read a score, such as "rating, 1 to 10". It is empty for a pass rate."""
    parts = [name] if name else []
    parts += [scale.range_text] * (scale.is_bounded and not scale.is_share)
    return ", ".join(parts + ["lower is better"] * (not scale.higher_is_better))


def _score_grid(summary: Summary) -> Table | None:
    """A table of models by benchmarks and suites.

    With only one model or one benchmark there is none, as it would repeat the main table.
    """
    cells = summary.cells
    models, columns = (list(dict.fromkeys(getattr(cell, name) for cell in cells)) for name in ("model", "benchmark"))
    if min(len(models), len(columns)) < 2:
        return None
    shown = {(cell.model, cell.benchmark): score_text(cell) + _grid_mark(cell) for cell in cells}
    for each in summary.suites:
        mark = " (incomplete)" if each.missing else " (unfinished)" * bool(each.unfinished)
        shown[each.model, each.suite] = (
            score_text(each) + mark + " (sample)" * bool(each.sampled) + " (biased)" * bool(each.biased)
        )
    columns += dict.fromkeys(each.suite for each in summary.suites)
    return Table([["", *columns], *([m, *(shown.get((m, name), "") for name in columns)] for m in models)], columns)


def _grid_mark(cell: CellSummary) -> str:
    return " (unfinished)" * (not cell.is_finished) + " (sample)" * bool(cell.stopped_early) + " (biased)" * cell.biased


def _row(cell: CellSummary) -> list[str]:
    figures = _figures(cell, cell.scale, measure_text(cell.score_name, cell.scale))
    return [cell.model, cell.benchmark, *figures, ", ".join([*warning_notes(cell), *score_notes(cell)])]


def _group_rows(cell: CellSummary) -> list[list[str]]:
    groups = cell.groups if cell.scored else {}
    return [["", f"  {' '.join(name.split())[:60]}", *_figures(own, cell.scale), ""] for name, own in groups.items()]


def _figures(scores: CellSummary | GroupSummary, scale: Scale, measure: str = "") -> list[str]:
    return [scale.text(scores.score), interval_text(scores, scale), measure, f"{scores.passed:,}/{scores.scored:,}"]


def _suite_row(suite: SuiteSummary) -> list[str]:
    notes = filter(None, [*suite_notes(suite), measure_text(None, suite.scale)])
    return [suite.model, suite.suite, score_text(suite), interval_text(suite, suite.scale), "; ".join(notes)]


def _closing_lines(summary: Summary, narrowed: bool) -> list[str]:
    attempt, owed = summary.attempt, sum(cell.owed for cell in summary.cells)
    state = f"{markers.NOT_COMPLETE}, with {count(owed, 'trial')} still owed" if owed else markers.COMPLETE
    if summary.without_score:
        state += f", but there is no score for {listing(summary.without_score, 5)}"
    if narrowed:
        state = f"{markers.SELECTION_IS}{state}"
    if attempt.number is None:
        return [f"{summary.run}: {state}. It has had no attempt."]
    lines = attempt_lines(attempt, bool(owed), summary.currency)
    if summary.saved.answers:
        lines.append(f"Resuming saved {savings_text(summary.saved, summary.currency)}.")
    if summary.usage != attempt.usage and (summary.usage.calls or summary.usage.gpu_hours):
        lines.append(f"All attempts together used {spending_text(summary.usage, summary.currency)}.")
    return [*lines, f"{summary.run}: {state}."]

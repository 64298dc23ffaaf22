"""The summary as a table of text."""

from rich.cells import cell_len

from owed_loaders.errors import listing
from owed_runner.planning.changes import count
from owed_runner.planning.cost import duration
from owed_runner.results.groups import GroupSummary
from owed_runner.results.spending import Spending
from owed_runner.results.summary import AttemptSummary, CellSummary, Summary
from owed_runner.workflows.status import RunStatus

_HEADINGS = ["model", "benchmark", "score", "95% interval", "passed", "notes"]
_RIGHT = {"score", "passed", "answered", "scored"}


def summary_text(summary: Summary, narrowed: bool) -> str:
    rows = [_HEADINGS, *(row for cell in summary.cells for row in [_row(cell), *_group_rows(cell)])]
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-1] for row in rows]
    return "\n".join([*_aligned(rows), "", *_closing(summary, narrowed)])


def status_text(status: RunStatus) -> str:
    rows = [["model", "benchmark", "answered", "scored", "score"]]
    for cell in status.cells:
        score = f"{cell.passed / cell.scored:.1%}" if cell.scored else "-"
        rows.append([cell.model, cell.benchmark, f"{cell.answered:,}/{cell.trials:,}", f"{cell.scored:,}", score])
    state = f"running, by {status.holder}" if status.holder else status.state
    left = "" if status.seconds_left is None else f", about {duration(status.seconds_left)} left"
    waiting = [f"{model}: {what}." for model, what in status.models.items()]
    return "\n".join(
        [
            *_aligned(rows),
            "",
            *_attempt_lines(status.attempt, not status.complete),
            *waiting,
            f"{status.run}: {state}{left}.",
        ]
    )


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(_padded, row, widths, rows[0])).rstrip() for row in rows]


def _padded(text: str, width: int, heading: str) -> str:
    gap = " " * (width - cell_len(text))
    return gap + text if heading in _RIGHT else text + gap


def _row(cell: CellSummary) -> list[str]:
    notes = [f"{cell.owed:,} still owed"] if cell.owed else []
    notes += [f"{number:,} {name}" for name, number in vars(cell.counts).items() if number]
    if (k := str(len(cell.pass_at))) != "1":
        rates = {f"pass@{k}": cell.pass_at[k], f"pass^{k}": cell.pass_all[k], "majority": cell.majority}
        notes += [f"{name} {rate:.1%}" for name, rate in rates.items() if rate is not None]
    if len(cell.graders) > 1:
        notes += [f"{name} {score:.1%}" for name, score in cell.graders.items() if score is not None]
    notes += [f"{name} {'-' if value is None else format(value, '.4g')}" for name, value in cell.metrics.items()]
    if cell.macro is not None:
        notes.append(f"macro {cell.macro:.1%}")
    return [cell.model, cell.benchmark, *_figures(cell), ", ".join(notes)]


def _group_rows(cell: CellSummary) -> list[list[str]]:
    return [["", f"  {' '.join(name.split())[:60]}", *_figures(group), ""] for name, group in cell.groups.items()]


def _figures(scores: CellSummary | GroupSummary) -> list[str]:
    score = "-" if scores.score is None else f"{scores.score:.1%}"
    interval = f"{scores.ci95[0]:.1%} to {scores.ci95[1]:.1%}" if scores.ci95 else "-"
    return [score, interval, f"{scores.passed:,}/{scores.scored:,}"]


def _closing(summary: Summary, narrowed: bool) -> list[str]:
    attempt, owed = summary.attempt, sum(cell.owed for cell in summary.cells)
    state = f"not complete, with {count(owed, 'trial')} still owed" if owed else "complete"
    if narrowed:
        state = f"what was selected is {state}"
    if attempt.number is None:
        return [f"{summary.run}: {state}. It has had no attempt."]
    return [*_attempt_lines(attempt, bool(owed)), f"{summary.run}: {state}."]


def _attempt_lines(attempt: AttemptSummary, unfinished: bool) -> list[str]:
    if attempt.number is None:
        return []
    done = [f"{attempt.inferred:,} inferred", f"{attempt.graded:,} graded"]
    done += [f"{attempt.judged:,} judged"] * bool(attempt.judged) + ["with --retry-failed"] * attempt.retry_failed
    engines = listing((launch.model for launch in attempt.launched), most=5)
    lines = [f"Attempt {attempt.number}: {', '.join(done)}, {f'engines for {engines}' if engines else 'no engine'}."]
    if attempt.usage.calls or attempt.usage.gpu_hours:
        lines.append(f"It used {_spent(attempt.usage)}.")
    if attempt.stopped and unfinished:
        lines.append(f"It ended early: {attempt.stopped.splitlines()[0].removesuffix(' The end of its log:')}")
    return lines


def _spent(used: Spending) -> str:
    parts = [count(used.calls, "call"), count(used.prompt_tokens + used.completion_tokens, "token")]
    if share := used.gpu_share:
        shares = f"{share.loading:.0%} loading, {share.serving:.0%} serving, {share.idle:.0%} idle"
        parts.append(f"{used.gpu_hours:.3g} GPU-hours ({shares})")
    return ", ".join([*parts, f"{used.money:.3g} in money"] if used.money else parts)

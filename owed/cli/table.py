"""The summary as a table of text."""

from rich.cells import cell_len

from owed_runner.planning.changes import count
from owed_runner.results.groups import GroupSummary
from owed_runner.results.summary import CellSummary, Summary

_HEADINGS = ["model", "benchmark", "score", "95% interval", "passed", "notes"]
_RIGHT = {"score", "passed"}


def summary_text(summary: Summary) -> str:
    rows = [_HEADINGS, *(row for cell in summary.cells for row in [_row(cell), *_group_rows(cell)])]
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-1] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(_padded, row, widths, _HEADINGS)).rstrip() for row in rows]
    return "\n".join([*lines, "", *_closing(summary)])


def _padded(text: str, width: int, heading: str) -> str:
    gap = " " * (width - cell_len(text))
    return gap + text if heading in _RIGHT else text + gap


def _row(cell: CellSummary) -> list[str]:
    notes = [f"{cell.owed:,} still owed"] if cell.owed else []
    notes += [f"{number:,} {name}" for name, number in vars(cell.counts).items() if number]
    if (repeats := str(len(cell.pass_at))) != "1" and cell.pass_at[repeats] is not None:
        notes.append(f"pass@{repeats} {cell.pass_at[repeats]:.1%}")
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


def _closing(summary: Summary) -> list[str]:
    attempt, owed = summary.attempt, sum(cell.owed for cell in summary.cells)
    state = f"not complete, with {count(owed, 'trial')} still owed" if owed else "complete"
    if attempt.number is None:
        return [f"{summary.run}: {state}. It has had no attempt."]
    done = [f"{attempt.inferred:,} inferred", f"{attempt.graded:,} graded"]
    done += [f"{attempt.judged:,} judged"] * bool(attempt.judged) + ["with --retry-failed"] * attempt.retry_failed
    engines = ", ".join(launch.model for launch in attempt.launched)
    done.append(f"engines for {engines}" if engines else "no engine")
    early = [f"It ended early: {attempt.stopped.splitlines()[0]}"] if attempt.stopped and owed else []
    return [f"Attempt {attempt.number}: {', '.join(done)}.", *early, f"{summary.run}: {state}."]

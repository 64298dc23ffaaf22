"""Prints the results that several commands share, as text, Markdown or JSON."""

import contextlib
import shlex
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import typer

import owed
from owed.cli import console
from owed_runner.display import markers

if TYPE_CHECKING:
    from owed_runner.display.document import Block


def show_plan(document: "owed.Plan", as_json: bool) -> None:
    """Print a plan and its warnings. If the plan was refused, exit with BAD_INPUT."""
    if as_json:
        console.out_json(document)
    else:
        console.out(str(document))
    if document.refused:
        console.error(f"refused: {document.refused}")
        raise typer.Exit(console.BAD_INPUT)
    for warning in document.warnings:
        console.warning(warning)


def show_summary(summary: "owed.Summary", as_json: bool, narrowed: bool = False, markdown: bool = False) -> None:
    """Print a run's scores. `narrowed` says that --model, --benchmark or --limit selected part of the sweep."""
    from owed_runner.results.render import summary_blocks

    if as_json:
        console.out_json(summary)
    else:
        show_blocks(summary_blocks(summary, narrowed), markdown)


@contextlib.contextmanager
def exit_if_unfinished() -> Iterator[None]:
    """An attempt that fails under way has left work owed, so it doesn't exit as bad input does."""
    try:
        yield
    except owed.Unfinished as error:
        console.error(error)
        raise typer.Exit(console.STILL_OWED) from None


@contextlib.contextmanager
def handle_early_end(as_json: bool) -> Iterator[None]:
    """Around a run: if it is refused, interrupted or left unfinished, say so and exit with the code for that."""
    try:
        with exit_if_unfinished():
            yield
    except owed.Refused as refused:
        show_plan(refused.plan, as_json)
        raise
    except KeyboardInterrupt as interrupt:
        if summary_so_far := getattr(interrupt, "summary", None):
            show_summary(summary_so_far, as_json)
        console.err(f"Interrupted. What had arrived is saved. {markers.TO_RESUME}{command_line()}")
        raise typer.Exit(128 + getattr(interrupt, "signal", 2)) from None


def exit_unless_scored(summary: "owed.Summary") -> None:
    """After a run: exit with the code for work that is still owed, or for a cell that has no score."""
    if not summary.complete:
        left = sum(cell.owed for cell in summary.cells)
        what = f"{left:,} of the trials" if left else "some of the retries"
        console.err(f"{markers.STILL_OWED}{what}. {markers.TO_RESUME}{command_line()}")
        raise typer.Exit(console.STILL_OWED)
    if summary.without_score:
        reasons = [each for cell in summary.cells if cell.score is None for each in cell.warnings]
        console.error(" ".join([f"{summary.without_score[0]} has no score:", *reasons[:1]]))
        raise typer.Exit(console.FAILED)


def command_line() -> str:
    return shlex.join(["owed", *sys.argv[1:]])


def show_tuning(tuning: "owed.Tuning", as_json: bool, markdown: bool = False) -> None:
    from owed_runner.tuning.render import report_blocks

    if as_json:
        console.out_json(tuning)
    else:
        show_blocks(report_blocks(tuning), markdown)


def show_gate(gate: "owed.Gate", as_json: bool, markdown: bool = False) -> None:
    """Print the gate's verdict in words. They go to standard error if standard output holds JSON."""
    from owed_runner.display.document import as_text, one_line
    from owed_runner.gate.render import gate_blocks

    for warning in gate.warnings:
        console.warning(one_line(warning))
    if as_json:
        console.err(as_text(gate_blocks(gate)))
    else:
        show_blocks(gate_blocks(gate), markdown)


def show_blocks(blocks: Iterable["Block"], markdown: bool = False) -> None:
    from owed_runner.display.document import as_markdown, as_text

    console.out(as_markdown(blocks) if markdown else as_text(blocks))

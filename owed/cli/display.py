"""Prints the results that several commands share, as text, Markdown or JSON."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import typer

import owed
from owed.cli import console

if TYPE_CHECKING:
    from owed_runner.results.document import Block


def show_plan(document: "owed.Plan", as_json: bool) -> None:
    """Print a plan and its warnings. If the plan was refused, exit with BAD_INPUT."""
    if as_json:
        console.out_json(document)
    else:
        console.out(str(document))
    if document.refused:
        console.err(f"error: refused: {document.refused}")
        raise typer.Exit(console.BAD_INPUT)
    for warning in document.warnings:
        console.err(f"warning: {warning}")


def show_summary(summary: "owed.Summary", as_json: bool, narrowed: bool = False, markdown: bool = False) -> None:
    """Print a run's scores. `narrowed` says that --model, --benchmark or --limit selected part of the sweep."""
    from owed_runner.results.render import summary_blocks

    if as_json:
        console.out_json(summary)
    else:
        show_blocks(summary_blocks(summary, narrowed), markdown)


def show_tuning(tuning: "owed.Tuning", as_json: bool, markdown: bool = False) -> None:
    from owed_runner.tuning.render import report_blocks

    if as_json:
        console.out_json(tuning)
    else:
        show_blocks(report_blocks(tuning), markdown)


def show_gate(gate: "owed.Gate", as_json: bool, markdown: bool = False) -> None:
    """Print the gate's verdict in words. They go to standard error if standard output holds JSON."""
    from owed_runner.gate.render import gate_blocks
    from owed_runner.results.document import as_text, one_line

    for warning in gate.warnings:
        console.err(f"warning: {one_line(warning)}")
    if as_json:
        console.err(as_text(gate_blocks(gate)))
    else:
        show_blocks(gate_blocks(gate), markdown)


def show_blocks(blocks: Iterable["Block"], markdown: bool = False) -> None:
    from owed_runner.results.document import as_markdown, as_text

    console.out(as_markdown(blocks) if markdown else as_text(blocks))

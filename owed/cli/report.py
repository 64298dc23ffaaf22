"""`owed report`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Option

import owed
from owed.cli import console, flags

if TYPE_CHECKING:
    from owed_runner.results.document import Block

Markdown = Annotated[bool, Option("--markdown", help="Print Markdown, for a pull request.")]


def report(
    run: flags.Run,
    html: Annotated[str | None, Option("--html", metavar="FILE", help="Also write one page, with the trials.")] = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    markdown: Markdown = False,
    as_json: flags.AsJson = False,
) -> None:
    """Show the scores of a run, and what it still owes."""
    check_one_format(markdown, as_json)
    found = owed.report(run, html=html, output_dir=output_dir, set=set or ())
    if isinstance(found, owed.Summary):
        show_summary(found, as_json, markdown=markdown)
    else:
        show_tuning(found, as_json, markdown)
    if html:
        console.say(f"Wrote {html}.")


def show_summary(summary: "owed.Summary", as_json: bool, narrowed: bool = False, markdown: bool = False) -> None:
    from owed_runner.results.render import summary_blocks

    if as_json:
        console.show_json(summary)
    else:
        show_blocks(summary_blocks(summary, narrowed), markdown)


def show_tuning(tuning: "owed.Tuning", as_json: bool, markdown: bool = False) -> None:
    from owed_runner.tuning.render import report_blocks

    if as_json:
        console.show_json(tuning)
    else:
        show_blocks(report_blocks(tuning), markdown)


def show_blocks(blocks: Iterable["Block"], markdown: bool = False) -> None:
    from owed_runner.results.document import as_markdown, as_text

    console.show(as_markdown(blocks) if markdown else as_text(blocks))


def check_one_format(markdown: bool, as_json: bool) -> None:
    if markdown and as_json:
        raise owed.InputError("--markdown and --json both ask for standard output. Drop one.")

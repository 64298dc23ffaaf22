"""`owed show`."""

import shutil
import sys
from typing import Annotated

import typer

import owed
from owed.cli import console, filters, flags


def show(
    context: typer.Context,
    run: flags.Run,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    id: filters.Ids = None,
    group: filters.Groups = None,
    status: filters.Statuses = None,
    passed: filters.Passed = False,
    wrong: filters.Wrong = False,
    truncated: filters.Truncated = False,
    unparsed: filters.Unparsed = False,
    disagree: filters.Disagree = False,
    search: filters.Search = None,
    limit: Annotated[int, typer.Option("-n", "--limit", metavar="N", help="At most this many trials.")] = 10,
    full: Annotated[bool, typer.Option("--full", help="Long texts whole, with examples, files and the row.")] = False,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Read single trials: prompt, reply, target, verdicts and transcript."""
    from owed_runner.results.show import shown_text

    shown = owed.show(run, limit=limit, **filters.trial_flags(context))
    if as_json:
        console.show_json(shown)
    else:
        console.show(shown_text(shown, full, shutil.get_terminal_size().columns if sys.stdout.isatty() else None))

"""`owed show`."""

import shutil
import sys
from typing import Annotated

import typer

import owed
from owed.cli import console, flags


def show(
    context: typer.Context,
    run: flags.Run,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    id: flags.Ids = None,
    group: flags.Groups = None,
    status: flags.Statuses = None,
    passed: flags.Passed = False,
    wrong: flags.Wrong = False,
    truncated: flags.Truncated = False,
    unparsed: flags.Unparsed = False,
    disagree: flags.Disagree = False,
    search: flags.Search = None,
    limit: Annotated[int, typer.Option("-n", "--limit", metavar="N", help="At most this many trials.")] = 10,
    full: Annotated[bool, typer.Option("--full", help="Long texts whole, with examples, files and the row.")] = False,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Read single trials: prompt, reply, target, verdicts and transcript."""
    from owed_runner.results.show import shown_text

    shown = owed.show(run, limit=limit, **flags.trial_flags(context))
    if as_json:
        console.out_json(shown)
    else:
        console.out(shown_text(shown, full, shutil.get_terminal_size().columns if sys.stdout.isatty() else None))

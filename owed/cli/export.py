"""`owed export`."""

from typing import Annotated

import typer

import owed
from owed.cli import console, flags


def export(
    context: typer.Context,
    run: flags.Run,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help=".jsonl, .csv or .parquet")
    ] = None,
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
    limit: flags.Limit = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Write one row a trial: JSON lines on standard output, or a file."""
    chosen = flags.trial_flags(context)
    if output is not None:
        written = owed.export(run, output, limit=limit, **chosen)
        if as_json:
            console.out_json(written)
    elif as_json:
        console.out_json_array(owed.export(run, limit=limit, **chosen))
    else:
        console.out_json_lines(owed.export(run, limit=limit, **chosen))

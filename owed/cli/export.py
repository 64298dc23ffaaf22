"""`owed export`."""

from typing import Annotated

import typer

import owed
from owed.cli import console, filters, flags


def export(
    context: typer.Context,
    run: flags.Run,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help=".jsonl, .csv or .parquet")
    ] = None,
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
    limit: flags.Limit = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Write one row a trial: JSON lines on standard output, or a file."""
    chosen = filters.trial_flags(context)
    if output is not None:
        written = owed.export(run, output, limit=limit, **chosen)
        if as_json:
            console.show_json(written)
    elif as_json:
        console.show_json_array(owed.export(run, limit=limit, **chosen))
    else:
        console.show_json_lines(owed.export(run, limit=limit, **chosen))

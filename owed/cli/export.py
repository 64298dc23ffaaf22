"""`owed export`."""

from typing import Annotated

import typer

import owed
from owed.cli import console, flags


def export(
    run: flags.Run,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help=".jsonl, .csv or .parquet")
    ] = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
) -> None:
    """Write one row a trial: JSON lines on standard output, or a file."""
    if output:
        owed.export(run, output, output_dir=output_dir, set=set or ())
    else:
        console.show_json_lines(owed.export(run, output_dir=output_dir, set=set or ()))

"""`owed export`."""

import sys
from typing import Annotated

import typer

import owed
from owed.cli import flags


def export(
    run: flags.Run,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help=".jsonl, .csv or .parquet")
    ] = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
) -> None:
    """Write one row a trial: JSON lines on standard output, or a file."""
    from owed_runner.results.export import write_jsonl

    if output:
        owed.export(run, output, output_dir=output_dir, set=set or ())
    else:
        write_jsonl(owed.export(run, output_dir=output_dir, set=set or ()), sys.stdout.buffer)
        sys.stdout.buffer.flush()

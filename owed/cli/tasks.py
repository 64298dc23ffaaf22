"""`owed tasks`."""

from typing import Annotated

from typer import Argument, Option

import owed
from owed.cli import console, flags


def tasks(
    source: Annotated[str, Argument(help="A file, folder, glob, s3:// URL, hf:org/name, or a sweep file.")],
    save: Annotated[str | None, Option(metavar="FILE", help=".jsonl, .csv, .parquet, or a folder.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Only the first N.")] = None,
    benchmark: flags.Benchmarks = None,
    set: flags.Settings = None,
    split: Annotated[str | None, Option(help="Of a Hugging Face dataset.")] = None,
    subset: Annotated[list[str] | None, Option(help="Of a Hugging Face dataset, or '*' for all. Repeatable.")] = None,
    revision: Annotated[str | None, Option(help="Of a dataset on the hub.")] = None,
    format: Annotated[str | None, Option(help="Where the file's name doesn't say.")] = None,
    delimiter: Annotated[str | None, Option(help="Between the cells of a table.")] = None,
    encoding: Annotated[str | None, Option(help="Of a text file.")] = None,
    header_row: Annotated[int | None, Option(metavar="N", help="The line that holds a table's header.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Print a source's rows, or a sweep's prompts and targets."""
    rows = owed.tasks(
        source,
        limit=limit,
        benchmark=benchmark or (),
        set=set or (),
        split=split,
        subset=subset[0] if subset and len(subset) == 1 else subset or None,
        revision=revision,
        format=format,
        delimiter=delimiter,
        encoding=encoding,
        header_row=header_row,
    )
    if save:
        count = owed.save_tasks(rows, save)
        console.err(f"Saved {count:,} task{'s' * (count != 1)} to {save}.")
        if as_json:
            console.out_json({"saved": save, "tasks": count})
    elif as_json:
        console.out_json(list(rows))
    else:
        console.out_json_lines(rows)

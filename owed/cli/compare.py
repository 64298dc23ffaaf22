"""`owed compare`."""

from typing import Annotated

from typer import Argument, Option

import owed
from owed.cli import console, display, flags


def compare(
    run: flags.Run,
    other: Annotated[str | None, Argument(metavar="[RUN]", help="A second run.", show_default=False)] = None,
    models: Annotated[
        tuple[str, str] | None, Option("--models", metavar="A B", help="These two. With two runs, one of each.")
    ] = None,
    benchmark: flags.Benchmarks = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    markdown: flags.Markdown = False,
    as_json: flags.AsJson = False,
) -> None:
    """Compare two runs, or two models of one, task by task."""
    from owed_runner.results.compare.render import comparison_blocks

    flags.check_one_format(markdown, as_json)
    comparison = owed.compare(
        run, other, models=models or (), benchmark=benchmark or (), output_dir=output_dir, set=set or ()
    )
    if as_json:
        console.out_json(comparison)
    else:
        display.show_blocks(comparison_blocks(comparison), markdown)

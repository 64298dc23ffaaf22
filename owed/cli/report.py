"""`owed report`."""

import owed
from owed.cli import console, flags


def report(
    run: flags.Run, output_dir: flags.RunOfSweep = None, set: flags.Settings = None, as_json: flags.AsJson = False
) -> None:
    """Show the scores of a run, and what it still owes."""
    show_summary(owed.report(run, output_dir=output_dir, set=set or ()), as_json)


def show_summary(summary: "owed.Summary", as_json: bool, narrowed: bool = False) -> None:
    from owed.cli.table import summary_text

    if as_json:
        console.show_json(summary)
    else:
        console.show(summary_text(summary, narrowed))

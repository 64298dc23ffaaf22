"""`owed status`."""

import owed
from owed.cli import console, flags


def status(run: flags.Run, output_dir: flags.RunOfSweep = None, as_json: flags.AsJson = False) -> None:
    """Show how far a run has got and what its job is doing, from anywhere."""
    from owed.cli.table import status_text

    found = owed.status(run, output_dir=output_dir)
    if as_json:
        console.show_json(found)
    else:
        console.show("\n".join([status_text(found), *([str(found.job)] if found.job else [])]))

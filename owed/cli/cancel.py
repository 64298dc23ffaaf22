"""`owed cancel`."""

import owed
from owed.cli import console, flags


def cancel(run: flags.Run, output_dir: flags.RunOfSweep = None, as_json: flags.AsJson = False) -> None:
    """End a run's job. What it has bought stays."""
    result = owed.cancel(run, output_dir=output_dir)
    if as_json:
        console.out_json(result)
    else:
        after = "What it bought is kept, and `owed submit` goes on from there." if result.cancelled else "It had ended."
        console.out(f"{result.job} {after}")

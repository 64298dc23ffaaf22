"""`owed cancel`."""

import owed
from owed.cli import console, flags


def cancel(run: flags.Run, output_dir: flags.RunOfSweep = None, as_json: flags.AsJson = False) -> None:
    """End a run's job. What it has bought stays."""
    done = owed.cancel(run, output_dir=output_dir)
    if as_json:
        console.show_json(done)
    else:
        after = "What it bought is kept, and `owed submit` goes on from there." if done.cancelled else "It had ended."
        console.show(f"{done.job} {after}")

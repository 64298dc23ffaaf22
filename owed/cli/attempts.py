"""`owed attempts`."""

import owed
from owed.cli import console, flags


def attempts(run: flags.Run, output_dir: flags.RunOfSweep = None, as_json: flags.AsJson = False) -> None:
    """List a run's attempts, with their flags and what each bought. RUN@N is the run after attempt N."""
    history = owed.attempts(run, output_dir=output_dir)
    if as_json:
        console.out_json(history)
    else:
        console.out(str(history))

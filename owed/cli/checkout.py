"""`owed checkout`."""

import shlex
from typing import Annotated

from typer import Argument, Option

import owed
from owed.cli import console, flags


def checkout(
    run: flags.Run,
    folder: Annotated[str, Argument(metavar="FOLDER", help="A new or empty folder.", show_default=False)],
    attempt: Annotated[int | None, Option("--attempt", metavar="N", help="This attempt's, not the latest.")] = None,
    bundle: Annotated[str | None, Option("--bundle", metavar="DIGEST", help="This bundle, not the latest.")] = None,
    output_dir: flags.RunOfSweep = None,
    as_json: flags.AsJson = False,
) -> None:
    """Unpack a run's sweep, tasks and code, to reproduce it."""
    result = owed.checkout(run, folder, attempt=attempt, bundle=bundle, output_dir=output_dir)
    if as_json:
        console.out_json(result)
        return
    origin = f"attempt {result.attempt} (owed {result.owed_version})" if result.attempt else "the submitted job"
    lines = [f"{folder} holds the {len(result.files)} files of {origin} of {result.run}."]
    if result.environment:
        lines.append(f"Its models read these from the environment: {', '.join(result.environment)}.")
    lines.append(f"To buy the answers anew:  {shlex.join(['owed', 'run', result.sweep])}")
    lines.append(f"Then, to compare the two: {shlex.join(['owed', 'compare', result.run, result.sweep])}")
    console.out("\n".join(lines))

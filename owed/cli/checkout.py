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
    found = owed.checkout(run, folder, attempt=attempt, bundle=bundle, output_dir=output_dir)
    if as_json:
        console.show_json(found)
        return
    origin = f"attempt {found.attempt} (owed {found.owed_version})" if found.attempt else "the submitted job"
    lines = [f"{folder} holds the {len(found.files)} files of {origin} of {found.run}."]
    if found.environment:
        lines.append(f"Its models read these from the environment: {', '.join(found.environment)}.")
    lines.append(f"To buy the answers anew:  {shlex.join(['owed', 'run', found.sweep])}")
    lines.append(f"Then, to compare the two: {shlex.join(['owed', 'compare', found.run, found.sweep])}")
    console.show("\n".join(lines))

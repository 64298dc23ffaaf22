"""`owed logs`."""

from typing import Annotated

import typer

import owed
from owed.cli import console, flags


def logs(
    run: flags.Run,
    output_dir: flags.RunOfSweep = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Show this model's engines instead.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job has ended.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Show what a run's job has printed, or else the run's own log."""

    def show(text: str) -> None:
        (console.err if as_json else console.out)(text.removesuffix("\n"))

    result = owed.logs(run, output_dir=output_dir, model=model, follow=show if follow else None)
    if as_json:
        console.out_json(result)
        return
    if result.text and not follow:
        show(result.text)
    if result.job:
        console.err(str(result.job))

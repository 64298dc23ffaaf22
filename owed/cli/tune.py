"""`owed tune`."""

import shlex
import sys
from typing import Annotated

import typer
from typer import Option

import owed
from owed.cli import console, flags
from owed.cli.report import show_blocks, show_tuning


def tune(
    sweep: flags.Sweep = None,
    resume: flags.Resume = None,
    output_dir: flags.OutputDir = None,
    set: flags.Settings = None,
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="Use this Ray cluster.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the split and the most calls, and buy nothing.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Improve a prompt or script against sealed data. The same command resumes."""
    if dry_run:
        _show_plan(owed.tune(sweep, resume=resume, output_dir=output_dir, set=set or (), dry_run=True), as_json)
        return
    again = shlex.join(["owed", *sys.argv[1:]])
    try:
        tuning = owed.tune(sweep, resume=resume, output_dir=output_dir, set=set or (), address=address)
    except owed.Unfinished as error:
        console.say(f"error: {error}")
        raise typer.Exit(console.STILL_OWED) from None
    except KeyboardInterrupt as interrupt:
        console.say(f"Interrupted. What had arrived is saved. To resume: {again}")
        raise typer.Exit(128 + getattr(interrupt, "signal", 2)) from None
    show_tuning(tuning, as_json)
    if not tuning.complete:
        hopeless = tuning.stopped_by not in (None, "max_calls") and not tuning.looks
        mend = f"Read the replies in {tuning.run}/rounds, and try again with -o." if hopeless else f"To resume: {again}"
        console.say(f"error: {tuning.reason}\n{mend}")
        raise typer.Exit(console.STILL_OWED)


def _show_plan(plan: "owed.TuningPlan", as_json: bool) -> None:
    from owed_runner.tuning.render import plan_blocks

    for warning in plan.warnings:
        console.say(f"warning: {warning}")
    if as_json:
        console.show_json(plan)
    else:
        show_blocks(plan_blocks(plan))

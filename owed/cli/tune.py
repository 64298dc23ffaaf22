"""`owed tune`."""

from typing import Annotated

import typer
from typer import Option

import owed
from owed.cli import console, display, flags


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
    command_line = display.command_line()
    try:
        with display.exit_if_unfinished():
            tuning = owed.tune(sweep, resume=resume, output_dir=output_dir, set=set or (), address=address)
    except KeyboardInterrupt as interrupt:
        console.err(f"Interrupted. What had arrived is saved. To resume: {command_line}")
        raise typer.Exit(128 + getattr(interrupt, "signal", 2)) from None
    display.show_tuning(tuning, as_json)
    if not tuning.complete:
        hopeless = tuning.stopped_by not in (None, "max_calls") and not tuning.looks
        start_over = f"Read the replies in {tuning.run}/rounds, and try again with -o."
        advice = start_over if hopeless else f"To resume: {command_line}"
        console.error(f"{tuning.reason}\n{advice}")
        raise typer.Exit(console.STILL_OWED)


def _show_plan(plan: "owed.TuningPlan", as_json: bool) -> None:
    from owed_runner.tuning.render import plan_blocks

    for warning in plan.warnings:
        console.warning(warning)
    if as_json:
        console.out_json(plan)
    else:
        display.show_blocks(plan_blocks(plan))

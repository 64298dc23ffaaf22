"""`owed baseline save` and `owed baseline promote`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Option

import owed
from owed.cli import console, display, flags

if TYPE_CHECKING:
    from owed.api.comparing import CellFlags
    from owed_runner.gate.baselines import Kind

baseline = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Keep the results that the gate holds runs against."
)


@baseline.command()
def save(
    run: flags.Run,
    baselines: flags.Baselines,
    kind: Annotated[
        str | None, Option("--kind", metavar="KIND", help="canary, capability (the default) or experimental.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace canary and capability baselines.")] = False,
    max_owed: flags.MaxOwed = None,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Save a run's results as baselines."""
    cells: CellFlags = {"model": model or (), "benchmark": benchmark or (), "output_dir": output_dir, "set": set or ()}
    named = cast("Kind | None", kind)
    _run_update(
        lambda: owed.save_baseline(run, baselines, kind=named, force=force, max_owed=max_owed, **cells), as_json
    )


@baseline.command()
def promote(
    run: flags.Run,
    baselines: flags.Baselines,
    force: Annotated[bool, Option("--force", help="Whatever the samples and the gain.")] = False,
    max_owed: flags.MaxOwed = None,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Replace the baselines that a run has bettered by 5%, on 10 samples or more. A canary stays."""
    cells: CellFlags = {"model": model or (), "benchmark": benchmark or (), "output_dir": output_dir, "set": set or ()}
    _run_update(lambda: owed.promote_baseline(run, baselines, force=force, max_owed=max_owed, **cells), as_json)


def _run_update(update_baselines: Callable[[], "owed.BaselineUpdate"], as_json: bool) -> None:
    """Update the baselines and print what changed. If the run still owes too much, exit with STILL_OWED."""
    from owed_runner.gate.render import update_blocks

    try:
        update = update_baselines()
    except owed.Unfinished as error:
        console.error(error)
        raise typer.Exit(console.STILL_OWED) from None
    if as_json:
        console.out_json(update)
    else:
        display.show_blocks(update_blocks(update))

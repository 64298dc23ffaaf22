"""`owed export`."""

from typing import TYPE_CHECKING, Annotated

import typer

import owed
from owed.cli import console, flags
from owed_loaders.errors import count

if TYPE_CHECKING:
    from owed_runner.results.trackers.sync import Tracked


def export(
    context: typer.Context,
    run: flags.Run,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help=".jsonl, .csv or .parquet")
    ] = None,
    summary: Annotated[bool, typer.Option("--summary", help="One row a cell, with its scores.")] = False,
    to: Annotated[
        str | None, typer.Option("--to", metavar="TRACKER", help="Log the scores to wandb or mlflow.")
    ] = None,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    id: flags.Ids = None,
    group: flags.Groups = None,
    status: flags.Statuses = None,
    passed: flags.Passed = False,
    wrong: flags.Wrong = False,
    truncated: flags.Truncated = False,
    unparsed: flags.Unparsed = False,
    disagree: flags.Disagree = False,
    search: flags.Search = None,
    limit: flags.Limit = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Write one row a trial or a cell, to standard output or a file, or log the scores to a tracker."""
    from owed.api.results import export_table

    chosen = flags.trial_flags(context)
    if to is not None:
        tracked = owed.export(run, output, limit=limit, to=to, **chosen)
        if as_json:
            console.out_json(tracked)
        else:
            console.out(_tracked_text(tracked))
    elif output is not None:
        written = owed.export(run, output, limit=limit, summary=summary, **chosen)
        if as_json:
            console.out_json(written)
    elif as_json:
        console.out_json_array(export_table(run, limit, summary, chosen).flat_rows())
    else:
        console.out_json_lines(export_table(run, limit, summary, chosen).flat_rows())


def _tracked_text(tracked: "Tracked") -> str:
    lines = [f"In {tracked.location}:"]
    for run in tracked.runs:
        logged = f", with {count(run.points, 'value')}" if run.points else ""
        ids = [f"run {run.id}"] * bool(run.id) + [f"removed {each}" for each in run.removed]
        lines.append(f"  {run.name}: {run.action}{logged} ({'; '.join(ids) or 'no final score'})")
    return "\n".join(lines)

"""`owed gate`."""

from typing import TYPE_CHECKING

import typer

import owed
from owed.cli import console, display, flags

if TYPE_CHECKING:
    from owed.api.comparing import CellFlags


def gate(
    context: typer.Context,
    run: flags.Run,
    baselines: flags.Baselines,
    require_baselines: flags.RequireBaselines = False,
    against: flags.Against = None,
    moderate: flags.Moderate = None,
    severe: flags.Severe = None,
    noise_band: flags.NoiseBand = None,
    alpha: flags.Alpha = None,
    max_owed: flags.MaxOwed = None,
    json_file: flags.JsonFile = None,
    junit: flags.Junit = None,
    step_summary: flags.StepSummary = None,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    markdown: flags.Markdown = False,
    as_json: flags.AsJson = False,
) -> None:
    """Hold a run against its baselines, and exit 1 on a regression."""
    flags.check_one_format(markdown, as_json)
    cells: CellFlags = {"model": model or (), "benchmark": benchmark or (), "output_dir": output_dir, "set": set or ()}
    verdict = owed.gate(run, baselines, **cells, **flags.gate_flags(context))
    if as_json:
        console.out_json(verdict)
    display.show_gate(verdict, as_json, markdown)
    raise typer.Exit(verdict.exit_code)

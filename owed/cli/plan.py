"""`owed plan`."""

import typer

import owed
from owed.cli import display, flags


def plan(
    context: typer.Context,
    sweep: flags.Sweep = None,
    resume: flags.Resume = None,
    bundle: flags.Bundle = None,
    output_dir: flags.OutputDir = None,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    limit: flags.Limit = None,
    reinfer: flags.Reinfer = False,
    strict: flags.Strict = False,
    max_infer: flags.MaxInfer = None,
    retry_failed: flags.RetryFailed = False,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Say what a run would do, and write nothing."""
    display.show_plan(owed.plan(sweep, **flags.sweep_flags(context)), as_json)

"""`owed run`."""

import shlex
import sys
from typing import Annotated

import typer

import owed
from owed.cli import console, flags, gate
from owed.cli.plan import shared_flags, show_plan
from owed.cli.report import show_summary


def run(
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
    address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use this Ray cluster.")] = None,
    fail_fast: flags.FailFast = False,
    max_cost: flags.MaxCost = None,
    max_gpu_hours: flags.MaxGpuHours = None,
    baselines: gate.GateAfter = None,
    require_baselines: gate.RequireBaselines = False,
    against: gate.Against = None,
    moderate: gate.Moderate = None,
    severe: gate.Severe = None,
    noise_band: gate.NoiseBand = None,
    alpha: gate.Alpha = None,
    max_owed: gate.MaxOwed = None,
    json_file: gate.JsonFile = None,
    junit: gate.Junit = None,
    step_summary: gate.StepSummary = None,
    job: Annotated[str | None, typer.Option(hidden=True)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="The same as `owed plan`.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Do what is owed. The same command resumes."""
    from owed.cli.progress import watch

    if dry_run:
        gate.check_gate_flags(context)
        show_plan(owed.plan(sweep, **shared_flags(context)), as_json)
        return
    if job:
        from owed_cluster.submit.driver import enter_job_environment

        enter_job_environment()
    again = shlex.join(["owed", *sys.argv[1:]])
    try:
        summary = owed.run(
            sweep,
            address=address,
            fail_fast=fail_fast,
            max_cost=max_cost,
            max_gpu_hours=max_gpu_hours,
            job=job,
            watch=watch,
            baselines=baselines,
            **gate.gate_flags(context),
            **shared_flags(context),
        )
    except owed.Refused as refused:
        show_plan(refused.plan, as_json)
        raise
    except owed.Unfinished as error:
        console.say(f"error: {error}")
        raise typer.Exit(console.STILL_OWED) from None
    except KeyboardInterrupt as interrupt:
        if summary_so_far := getattr(interrupt, "summary", None):
            show_summary(summary_so_far, as_json)
        console.say(f"Interrupted. What had arrived is saved. To resume: {again}")
        raise typer.Exit(128 + getattr(interrupt, "signal", 2)) from None
    show_summary(summary, as_json, narrowed=bool(model or benchmark or limit))
    if baselines is not None and isinstance(summary, owed.GatedSummary):
        gate.end_run(summary, as_json)
    if not summary.complete:
        left = sum(cell.owed for cell in summary.cells)
        console.say(f"Still owed: {f'{left:,} of the trials' if left else 'some of the retries'}. To resume: {again}")
        raise typer.Exit(console.STILL_OWED)

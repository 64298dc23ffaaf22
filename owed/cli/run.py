"""`owed run`."""

import shlex
import sys
from typing import Annotated

import typer

import owed
from owed.cli import console, display, flags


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
    baselines: flags.GateAfter = None,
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
    job: Annotated[str | None, typer.Option(hidden=True)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="The same as `owed plan`.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Do what is owed. The same command resumes."""
    from owed.cli.progress import watch

    if dry_run:
        _check_gate_flags(context)
        display.show_plan(owed.plan(sweep, **flags.sweep_flags(context)), as_json)
        return
    if job:
        from owed_cluster.submit.driver import enter_job_environment

        enter_job_environment()
    command_line = shlex.join(["owed", *sys.argv[1:]])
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
            **flags.gate_flags(context),
            **flags.sweep_flags(context),
        )
    except owed.Refused as refused:
        display.show_plan(refused.plan, as_json)
        raise
    except owed.Unfinished as error:
        console.err(f"error: {error}")
        raise typer.Exit(console.STILL_OWED) from None
    except KeyboardInterrupt as interrupt:
        if summary_so_far := getattr(interrupt, "summary", None):
            display.show_summary(summary_so_far, as_json)
        console.err(f"Interrupted. What had arrived is saved. To resume: {command_line}")
        raise typer.Exit(128 + getattr(interrupt, "signal", 2)) from None
    display.show_summary(summary, as_json, narrowed=bool(model or benchmark or limit))
    if baselines is not None and isinstance(summary, owed.GatedSummary):
        _report_gate(summary, as_json)
    if not summary.complete:
        left = sum(cell.owed for cell in summary.cells)
        what = f"{left:,} of the trials" if left else "some of the retries"
        console.err(f"Still owed: {what}. To resume: {command_line}")
        raise typer.Exit(console.STILL_OWED)
    if summary.without_score:
        reasons = [each for cell in summary.cells if cell.score is None for each in cell.warnings]
        console.err(" ".join([f"error: {summary.without_score[0]} has no score:", *reasons[:1]]))
        raise typer.Exit(console.FAILED)


def _check_gate_flags(context: typer.Context) -> None:
    """Refuse the gate flags that a real run would refuse, so that a dry run agrees with it."""
    from owed.api.arguments import gatekeeper_of, given_gate_flags

    if context.params["baselines"] is not None or given_gate_flags(context.params):
        gatekeeper_of(context.params["baselines"], context.params)


def _report_gate(summary: "owed.GatedSummary", as_json: bool) -> None:
    """Print the gate's verdict, and exit 1 on a regression. That takes priority over the exit code for owed work."""
    if not as_json:
        console.out("")
    display.show_gate(summary.gate, as_json)
    if summary.gate.exit_code == 1:
        raise typer.Exit(console.FAILED)

"""`owed run`."""

import gc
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
    address: flags.Address = None,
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

    gc.freeze()  # What has been imported so far stays, so the garbage collector need never scan it.
    if dry_run:
        _check_gate_flags(context)
        display.show_plan(owed.plan(sweep, **flags.sweep_flags(context)), as_json)
        return
    if job:
        from owed_cluster.submit.driver import enter_job_environment

        enter_job_environment()
    with display.handle_early_end(as_json):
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
    display.show_summary(summary, as_json, narrowed=bool(model or benchmark or limit))
    if baselines is not None and isinstance(summary, owed.GatedSummary):
        _report_gate(summary, as_json)
    display.exit_unless_scored(summary)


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

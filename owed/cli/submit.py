"""`owed submit`."""

import shlex
from typing import Annotated

import typer

import owed
from owed.cli import console, display, flags


def submit(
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
    fail_fast: flags.FailFast = False,
    max_cost: flags.MaxCost = None,
    max_gpu_hours: flags.MaxGpuHours = None,
    ray: Annotated[str | None, typer.Option(metavar="URL", help="Use this Ray Jobs server.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Use Slurm, whatever tables the sweep has.")] = False,
    kubernetes: Annotated[bool, typer.Option("--kubernetes", help="Use Kubernetes, likewise.")] = False,
    print: Annotated[bool, typer.Option("--print", help="Only print the job. Contacts no cluster.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Cancel the run's job, if it is another.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job, and exit with the run's code.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Plan, then queue a job that is sized to what is owed."""
    try:
        submission = owed.submit(
            sweep,
            ray=ray,
            slurm=slurm,
            kubernetes=kubernetes,
            print=print,
            replace=replace,
            wait=wait,
            fail_fast=fail_fast,
            max_cost=max_cost,
            max_gpu_hours=max_gpu_hours,
            **flags.sweep_flags(context),
        )
    except owed.Refused as refused:
        if print and not as_json:  # Standard output is for the manifest alone.
            console.err(str(refused.plan))
        else:
            display.show_plan(refused.plan, as_json)
        raise
    except owed.Unfinished as error:
        console.error(error)
        raise typer.Exit(console.STILL_OWED) from None
    except KeyboardInterrupt:
        console.err("Interrupted. A job that was created goes on: `owed status` shows it, and `owed cancel` ends it.")
        raise typer.Exit(130) from None
    if as_json:
        console.out_json(submission)
    elif print:
        _show_manifest(submission)
    else:
        if submission.summary:
            display.show_summary(submission.summary, False, narrowed=bool(model or benchmark or limit))
        console.out(_describe(submission))
    if submission.summary:
        raise typer.Exit(_exit_code(submission.job, submission.summary))


def _show_manifest(submission: "owed.Submission") -> None:
    from owed_cluster.submit.printing import as_yaml

    if submission.manifest:
        script = submission.manifest.get("script")
        console.out((script if isinstance(script, str) else as_yaml(submission.manifest)).removesuffix("\n"))
    else:
        console.err(_describe(submission))


def _describe(submission: "owed.Submission") -> str:
    lines = [f"Cancelled the job {submission.replaced}. What it bought is kept."] if submission.replaced else []
    if submission.job is None:
        return "\n".join([*lines, "Nothing is owed, so no job is needed."])
    if submission.summary:
        return "\n".join([*lines, str(submission.job)])
    if not submission.created:
        lines.append("This sweep is already submitted, so no second job was created.")
    elif submission.workers:
        workers = ", ".join(f"{each.replicas} × {each.gpus} GPU" for each in submission.workers)
        lines.append(f"GPU workers: {workers}.")
    return "\n".join([*lines, str(submission.job), f"To see how it goes: owed status {shlex.quote(submission.run)}"])


def _exit_code(job: "owed.JobStatus | None", summary: "owed.Summary") -> int:
    if job and job.exit_code is not None:
        return job.exit_code
    if not summary.complete:
        return console.STILL_OWED
    return console.FAILED if summary.without_score else 0

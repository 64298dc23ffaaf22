"""The functions that submit jobs to a cluster and look after them: `submit`, `status`, `logs`, `cancel`, `jobs`."""

import dataclasses
from collections.abc import Callable
from typing import Unpack

import msgspec

from owed.api.arguments import Flags, Location, SweepOrRun, target_and_options, target_of
from owed_cluster.submit import open_backend
from owed_loaders.errors import InputError
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.commands.status import RunStatus, status_of
from owed_runner.jobs.follow import Cancellation, Logs, cancel_job, logs_of
from owed_runner.jobs.listing import JobList, list_jobs
from owed_runner.jobs.submit import Submission, SubmitOptions, submit_sweep
from owed_runner.lifecycle.opening import tuning_store


def submit(
    sweep: SweepOrRun | None = None,
    *,
    ray: str | None = None,
    slurm: bool = False,
    kubernetes: bool = False,
    print: bool = False,
    replace: bool = False,
    wait: bool = False,
    fail_fast: bool = False,
    max_cost: float | None = None,
    max_gpu_hours: float | None = None,
    **flags: Unpack[Flags],
) -> Submission:
    """Queue a job that does what is owed: where the sweep's table says, or on the Ray Jobs server at `ray`.

    `slurm` or `kubernetes` chooses where it has both tables. With `print`, it only returns the job, in `manifest`.
    """
    cluster = _cluster_of(ray, slurm, kubernetes)
    target, options = target_and_options(sweep, flags)
    options = dataclasses.replace(options, fail_fast=fail_fast, max_cost=max_cost, max_gpu_hours=max_gpu_hours)
    return submit_sweep(target, options, SubmitOptions(cluster, print, replace, wait), open_backend)


def jobs(
    sweep: SweepOrRun | None = None,
    *,
    namespace: str | None = None,
    context: str | None = None,
    ray: str | None = None,
    slurm: bool = False,
    kubernetes: bool = False,
    owner: str | None = None,
    prune: bool = False,
) -> JobList:
    """List a cluster's jobs: where the arguments say, or where `sweep` would go, or in the kubeconfig's namespace.

    With `prune`, it first deletes the finished jobs that have been kept for as long as they asked.
    """
    if (namespace or context) and (ray is not None or slurm):
        raise InputError("--namespace and --context are for Kubernetes, so they don't go with --ray or --slurm.")
    cluster = _cluster_of(ray, slurm, kubernetes or bool(namespace or context))
    cluster = msgspec.structs.replace(cluster, namespace=namespace, context=context)
    return list_jobs(
        open_backend(cluster, target_of(sweep, False, None, ()).read_sweep() if sweep else None), owner, prune
    )


def _cluster_of(ray: str | None, slurm: bool, kubernetes: bool) -> ClusterRef:
    if (ray is not None) + slurm + kubernetes > 1:
        raise InputError("--ray, --slurm and --kubernetes each choose a cluster. Give only one of them.")
    return ClusterRef(ray=ray, scheduler="slurm" if slurm else "kubernetes" if kubernetes else None)


def status(run: SweepOrRun, *, output_dir: Location | None = None) -> RunStatus:
    """Read from a run's store how far it has got. If it was submitted, its cluster is asked about the job."""
    target = target_of(run, True, output_dir, ())
    if store := tuning_store(target):
        from owed_runner.commands.status import status_of_tuning

        return status_of_tuning(store)
    return status_of(target, open_backend)


def logs(
    run: SweepOrRun,
    *,
    output_dir: Location | None = None,
    model: str | None = None,
    follow: Callable[[str], None] | None = None,
) -> Logs:
    """Return what the run's job has printed, or with `model`, what that model's engines have.

    `follow` is called with the text as it arrives, until the job ends.
    """
    return logs_of(target_of(run, True, output_dir, ()), open_backend, model, follow)


def cancel(run: SweepOrRun, *, output_dir: Location | None = None) -> Cancellation:
    """End the run's job. The results that it has paid for are kept."""
    return cancel_job(target_of(run, True, output_dir, ()), open_backend)

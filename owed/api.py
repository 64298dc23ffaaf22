"""`plan`, `run` and `report` from Python, and the reading of arguments that the `*_api` modules share.

Each command's function returns what `--json` prints, as typed objects.
"""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeAlias, TypedDict, Unpack, cast

from owed.gate_flags import GateFlags, gatekeeper_of, given_gate_flags
from owed_loaders.errors import InputError
from owed_runner.lifecycle import attempt, sweep_plans
from owed_runner.lifecycle.job_terms import parse_terms
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.results.output import local_path
from owed_runner.results.summary import Summary

if TYPE_CHECKING:
    from owed_runner.running.executor import Executor
    from owed_runner.tuning.report import Tuning

Location: TypeAlias = str | os.PathLike[str]


class Flags(TypedDict, total=False):
    """The flags that `plan`, `run` and `submit` share, under the names that they have on the command line."""

    resume: Location | None
    bundle: str | None
    output_dir: Location | None
    model: str | Sequence[str]
    benchmark: str | Sequence[str]
    limit: int | None
    reinfer: bool
    strict: bool
    max_infer: int | None
    retry_failed: bool
    set: str | Sequence[str]


class _RunFlags(Flags, GateFlags, total=False):
    pass


def plan(sweep: Location | None = None, **flags: Unpack[Flags]) -> Plan:
    """Say what `run` would do. It writes nothing, and a refusal is returned in `refused`."""
    return sweep_plans.plan_sweep(*target_and_options(sweep, flags))


def run(
    sweep: Location | None = None,
    *,
    address: str | None = None,
    fail_fast: bool = False,
    max_cost: float | None = None,
    max_gpu_hours: float | None = None,
    job: str | None = None,
    watch: attempt.Watch | None = None,
    baselines: Location | None = None,
    **flags: Unpack[_RunFlags],
) -> Summary:
    """Do what is owed. If some still is, the summary's `complete` is false.

    It runs on the Ray cluster at `address`; else on the one that this process has joined; else on one of its own.
    With `baselines` it then gates what it selected, and returns a GatedSummary.
    `job` is for the entry point that `submit` writes.
    """
    terms = None if job is None else parse_terms(job)
    keeper = gatekeeper_of(baselines, flags) if baselines is not None or given_gate_flags(flags) else None
    target, options = target_and_options(
        sweep, cast(Flags, {k: v for k, v in flags.items() if k not in GateFlags.__annotations__})
    )
    options = dataclasses.replace(
        options, fail_fast=fail_fast, max_cost=max_cost, max_gpu_hours=max_gpu_hours, job=terms
    )
    if keeper is None:
        return attempt.run_sweep(target, options, on_ray(address), watch)
    return keeper.after(target, options, lambda: attempt.run_sweep(target, options, on_ray(address), watch))


def report(
    run: Location, *, html: Location | None = None, output_dir: Location | None = None, set: str | Sequence[str] = ()
) -> "Summary | Tuning":
    """The whole sweep against the checkpoint. `run` is a sweep file, or a run's folder or URL.

    With `html`, it also writes the report there as one page. Of a tuning run, it gives the tuning's report.
    """
    from owed_runner.commands import report
    from owed_runner.tuning.opening import tuning_store

    target, page = target_of(run, False, output_dir, set), None if html is None else local_path(html, "--html")
    if store := tuning_store(target):
        from owed_runner.tuning import command

        return command.report(target, store, page)
    return report.report(target, page)


def on_ray(address: str | None) -> attempt.OpenExecutor:
    def open_executor() -> AbstractContextManager["Executor"]:
        from owed_cluster.executor import ray_executor

        return ray_executor(address)

    return open_executor


def target_and_options(sweep: Location | None, flags: Flags) -> tuple[Target, Options]:
    check_keywords(flags, Flags)
    resume = flags.get("resume")
    name = sweep or resume
    if name is None or (sweep and resume):
        raise InputError("give either a sweep file or --resume RUN. Running a sweep file again also resumes it.")
    options = Options(
        models=several(flags.get("model", ())),
        benchmarks=several(flags.get("benchmark", ())),
        limit=flags.get("limit"),
        reinfer=flags.get("reinfer", False),
        strict=flags.get("strict", False),
        max_infer=flags.get("max_infer"),
        retry_failed=flags.get("retry_failed", False),
    )
    target = target_of(name, bool(resume), flags.get("output_dir"), flags.get("set", ()))
    return dataclasses.replace(target, bundle=flags.get("bundle")), options


def target_of(name: Location, resume: bool, output_dir: Location | None, settings: str | Sequence[str]) -> Target:
    return Target(os.fspath(name), resume, os.fspath(output_dir) if output_dir else None, several(settings))


def check_keywords(flags: Mapping[str, object], known: type) -> None:
    """`**flags` takes any name, so one that the TypedDict lacks is refused here, in Python's own words."""
    if unknown := flags.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def several(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given

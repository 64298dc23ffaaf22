"""The functions that plan or carry out a sweep: `plan`, `run`, `validate` and `tune`.

`validate` and `tune` import their packages when they are called, so that `plan` and `run` don't pay for them.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Unpack, cast, overload

from owed.api.arguments import (
    Flags,
    GateFlags,
    Location,
    SweepOrRun,
    default_watch,
    gatekeeper_of,
    given_gate_flags,
    on_ray,
    target_and_options,
)
from owed_loaders.errors import InputError
from owed_runner.commands.run import plan_sweep, run_sweep
from owed_runner.jobs.terms import parse_terms
from owed_runner.lifecycle.attempt import Watch
from owed_runner.planning.document import Plan
from owed_runner.results.summary import Summary

if TYPE_CHECKING:
    from owed_runner.tuning.report import Tuning, TuningPlan
    from owed_runner.validation.report import Validation


class _RunFlags(Flags, GateFlags, total=False):
    pass


def plan(sweep: SweepOrRun | None = None, **flags: Unpack[Flags]) -> Plan:
    """Say what `run` would do. It writes nothing, and a refusal is returned in `refused`."""
    return plan_sweep(*target_and_options(sweep, flags))


def run(
    sweep: SweepOrRun | None = None,
    *,
    address: str | None = None,
    fail_fast: bool = False,
    max_cost: float | None = None,
    max_gpu_hours: float | None = None,
    job: str | None = None,
    watch: Watch | None = None,
    baselines: Location | None = None,
    **flags: Unpack[_RunFlags],
) -> Summary:
    """Do the work that is owed. If some is still owed at the end, the summary's `complete` is false.

    It runs on the Ray cluster at `address`; else on the one that this process has joined; else on one that it starts.
    With `baselines` it then gates the selected cells, and returns a GatedSummary.
    `job` is for the entry point that `submit` writes. In a notebook it prints its progress, unless it has a `watch`.
    """
    watch = watch or default_watch()
    terms = None if job is None else parse_terms(job)
    gatekeeper = gatekeeper_of(baselines, flags) if baselines is not None or given_gate_flags(flags) else None
    target, options = target_and_options(
        sweep, cast(Flags, {k: v for k, v in flags.items() if k not in GateFlags.__annotations__})
    )
    options = dataclasses.replace(
        options, fail_fast=fail_fast, max_cost=max_cost, max_gpu_hours=max_gpu_hours, job=terms
    )
    if gatekeeper is None:
        return run_sweep(target, options, on_ray(address), watch)
    return gatekeeper.after(target, options, lambda: run_sweep(target, options, on_ray(address), watch))


def validate(
    sweep: SweepOrRun | None = None,
    *,
    resume: Location | None = None,
    output_dir: Location | None = None,
    only_setup: bool = False,
    only_gold: bool = False,
    benchmark: str | Sequence[str] = (),
    limit: int | None = None,
    set: str | Sequence[str] = (),
    concurrency: int = 16,
    address: str | None = None,
    watch: Watch | None = None,
) -> "Validation":
    """Check the tasks themselves, with no model. Only checks that are missing, errored or edited run again."""
    from owed_runner.validation import command
    from owed_runner.validation.cells import GOLD, SETUP

    if only_setup and only_gold:
        raise InputError("--only-setup and --only-gold rule each other out. For both checks, give neither.")
    target, options = target_and_options(
        sweep, {"resume": resume, "output_dir": output_dir, "benchmark": benchmark, "limit": limit, "set": set}
    )
    only = SETUP if only_setup else GOLD if only_gold else None
    return command.validate(target, only, options, concurrency, on_ray(address), watch)


@overload
def tune(
    sweep: SweepOrRun | None = None,
    *,
    resume: Location | None = None,
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
    address: str | None = None,
    dry_run: Literal[False] = False,
) -> "Tuning": ...


@overload
def tune(
    sweep: SweepOrRun | None = None,
    *,
    resume: Location | None = None,
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
    address: str | None = None,
    dry_run: Literal[True],
) -> "TuningPlan": ...


def tune(
    sweep: SweepOrRun | None = None,
    *,
    resume: Location | None = None,
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
    address: str | None = None,
    dry_run: bool = False,
) -> "Tuning | TuningPlan":
    """Improve a prompt or script against sealed data. With no result, `complete` is false and `reason` says why."""
    from owed_runner.tuning import command

    target, _ = target_and_options(sweep, {"resume": resume, "output_dir": output_dir, "set": set})
    return command.plan_tuning(target) if dry_run else command.tune(target, on_ray(address))

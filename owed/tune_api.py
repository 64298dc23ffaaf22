"""`owed.tune`."""

from collections.abc import Sequence
from typing import Literal, overload

from owed.api import Location, on_ray, target_and_options
from owed_runner.tuning import command
from owed_runner.tuning.report import Tuning, TuningPlan


@overload
def tune(
    sweep: Location | None = None,
    *,
    resume: Location | None = None,
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
    address: str | None = None,
    dry_run: Literal[False] = False,
) -> Tuning: ...


@overload
def tune(
    sweep: Location | None = None,
    *,
    resume: Location | None = None,
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
    address: str | None = None,
    dry_run: Literal[True],
) -> TuningPlan: ...


def tune(
    sweep: Location | None = None,
    *,
    resume: Location | None = None,
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
    address: str | None = None,
    dry_run: bool = False,
) -> Tuning | TuningPlan:
    """Improve a prompt or script against sealed data. With no result, `complete` is false and `reason` says why."""
    target, _ = target_and_options(sweep, {"resume": resume, "output_dir": output_dir, "set": set})
    return command.plan_tuning(target) if dry_run else command.tune(target, on_ray(address))

"""`owed.validate`."""

from collections.abc import Sequence

from owed.api import Location, on_ray, target_and_options
from owed_loaders.errors import InputError
from owed_runner.lifecycle.attempt import Watch
from owed_runner.validation import command
from owed_runner.validation.cells import GOLD, SETUP
from owed_runner.validation.report import Validation


def validate(
    sweep: Location | None = None,
    *,
    resume: Location | None = None,
    output_dir: Location | None = None,
    only_setup: bool = False,
    only_gold: bool = False,
    benchmark: str | Sequence[str] = (),
    limit: int | None = None,
    set: str | Sequence[str] = (),
    concurrency: int = command.CONCURRENCY,
    address: str | None = None,
    watch: Watch | None = None,
) -> Validation:
    """Check the tasks themselves, with no model. Only what is missing, broke or was edited is checked again."""
    if only_setup and only_gold:
        raise InputError("--only-setup and --only-gold rule each other out. For both checks, give neither.")
    target, options = target_and_options(
        sweep, {"resume": resume, "output_dir": output_dir, "benchmark": benchmark, "limit": limit, "set": set}
    )
    only = SETUP if only_setup else GOLD if only_gold else None
    return command.validate(target, only, options, concurrency, on_ray(address), watch)

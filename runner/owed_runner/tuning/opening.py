"""From what a user names to a study and its run."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from owed_loaders.errors import InputError, StoreError
from owed_loaders.store import Store, is_url, open_store
from owed_runner.checkpoint import bundle
from owed_runner.checkpoint.run import TUNING, Run, is_run, kind_of
from owed_runner.lifecycle.opening import Target, existing_run
from owed_runner.sweep.file import Sweep, read_sweep
from owed_runner.sweep.schema import PinSection

_SUFFIX = "-tune"


@contextlib.contextmanager
def opened(target: Target) -> Iterator[tuple[Sweep, Run]]:
    """Writes nothing to the store or to the sweep's folder."""
    if not target.resume:
        if is_url(target.name):
            raise InputError(f"{target.name} is not a sweep file. To go on with a tuning, use --resume.")
        sweep = read_sweep(Path(target.name), target.settings)
        try:
            run = Run(open_store(target.output_dir or sweep.run_location(sweep.name + _SUFFIX)), TUNING)
        except StoreError as error:
            raise InputError(f"{'--output-dir' if target.output_dir else f'{sweep.label}: store'}: {error}") from error
        yield sweep, run
        return
    if os.path.isfile(target.name) or target.output_dir:
        raise InputError("--resume takes a tuning's folder or URL, and no --output-dir. For a sweep file, drop it.")
    run = Run(open_store(target.name), TUNING)
    if not run.attempts.entries:
        raise InputError(f"{run.location} is no tuning run. `owed tune SWEEP` makes one.")
    digest = run.attempts.entries[0].bundle
    with tempfile.TemporaryDirectory(prefix="owed-bundle-") as scratch:
        path = bundle.unpack(run.store, digest, Path(scratch))
        sweep = read_sweep(path, target.settings, f"the bundle of {run.location}")
        yield dataclasses.replace(sweep, bundle=None if target.settings else digest), run


def pins_recorded(run: Run) -> list[PinSection]:
    return [PinSection(**pin) for attempt in run.attempts.entries for pin in attempt.pins]


def tuning_store(target: Target) -> Store | None:
    """The tuning run that a name stands for, if any. A sweep file stands for its own run first, where it has one."""
    location = target.name if target.names_a_run else target.output_dir
    with contextlib.suppress(InputError, StoreError):  # Whoever opens it as a sweep's run says what is wrong.
        if location is None:
            sweep = read_sweep(Path(target.name), target.settings)
            if sweep.section.tune is None or is_run(open_store(sweep.run_location())):
                return None
            location = sweep.run_location(sweep.name + _SUFFIX)
        if kind_of(store := open_store(location)) == TUNING:
            return store
    return None


def run_or_tuning(target: Target) -> Run:
    """For a command that reads only what every run has: its attempts, logs and bundles."""
    return Run(store, TUNING) if (store := tuning_store(target)) else existing_run(target)

"""From what a user names, a sweep file or a run, to a sweep and its run."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from owed_loaders.errors import InputError, StoreError
from owed_loaders.store import Store, is_url, open_store
from owed_runner.checkpoint import bundle, job_file
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.checkpoint.run import Run, is_run
from owed_runner.planning.cells import ResolvedSweep, resolve_sweep
from owed_runner.sweep.file import Sweep, read_sweep
from owed_runner.sweep.schema import PinSection


@dataclass(frozen=True)
class Target:
    """A sweep file; or, with `resume`, a run that is to be taken from its bundle."""

    name: str
    resume: bool = False
    output_dir: str | None = None
    settings: Sequence[str] = ()
    bundle: str | None = None
    """With `resume`: the digest of the one to take, in place of the latest."""

    @property
    def names_a_run(self) -> bool:
        return is_url(self.name) or os.path.isdir(self.name)


@contextlib.contextmanager
def opened(target: Target) -> Iterator[tuple[ResolvedSweep, Run]]:
    """Writes nothing to the store or to the sweep's folder."""
    if target.resume:
        run = existing_run(target)
        with unpacked(run, _chosen_bundle(run, target.bundle), target.settings) as resolved:
            yield resolved, run
    else:
        if target.bundle:
            raise InputError(
                "--bundle picks one of a run's bundles, so it needs --resume RUN in place of a sweep file."
            )
        if is_url(target.name):
            raise InputError(f"{target.name} is not a sweep file. To go on with a run, use --resume {target.name}.")
        sweep = read_sweep(Path(target.name), target.settings)
        run = _run_of(sweep, target.output_dir)
        yield _resolved(sweep, run), run


@contextlib.contextmanager
def unpacked(run: Run, digest: str, settings: Sequence[str] = ()) -> Iterator[ResolvedSweep]:
    with tempfile.TemporaryDirectory(prefix="owed-bundle-") as scratch:
        sweep = read_sweep(bundle.unpack(run.store, digest, Path(scratch)), settings, f"the bundle of {run.location}")
        yield _resolved(dataclasses.replace(sweep, bundle=None if settings else digest), run)


def latest_bundle(run: Run) -> str:
    """That of the latest attempt. A run that has had none has that of the job that was submitted for it."""
    if run.attempts.entries:
        return run.attempts.entries[0].bundle
    if job := job_file.read(run.store):
        return job.bundle
    raise InputError(f"{run.location} has no attempt yet. `owed run SWEEP` makes one.")


def _chosen_bundle(run: Run, digest: str | None) -> str:
    if digest is None:
        return latest_bundle(run)
    if not bundle.is_stored(run.store, digest):
        raise InputError(
            f"--bundle {digest}: {run.location} has no such bundle. Give the digest of one in its bundles/ folder. "
            "`owed submit` stores one, except with --print."
        )
    return digest


def _resolved(sweep: Sweep, run: Run) -> ResolvedSweep:
    attempts = run.attempts.entries
    for written in sweep.section.reuse_from:
        other = _reused_store(written, sweep)
        run.checkpoint.reuse(other)
        # A hub id then means here the commit that it meant there.
        theirs = Attempts(other)
        theirs.refresh()
        attempts += theirs.entries
    return resolve_sweep(sweep, [PinSection(**pin) for attempt in attempts for pin in attempt.pins])


def _reused_store(written: str, sweep: Sweep) -> Store:
    """A run's folder or URL, or the name of a run in the same store."""
    try:
        for location in [sweep.location(written), *([] if "/" in written else [sweep.run_location(written)])]:
            if is_run(store := open_store(location)):
                return store
        raise InputError(f"{location} is not a run: it has no run.json. Give a run's name, folder or URL.")
    except (StoreError, InputError) as error:
        raise InputError(f"{sweep.label}: reuse_from: {error}") from error


def _run_of(sweep: Sweep, output_dir: str | None) -> Run:
    location = output_dir or sweep.run_location()
    try:
        return Run(open_store(location))
    except (StoreError, InputError) as error:
        raise InputError(f"{'--output-dir' if output_dir else f'{sweep.label}: store'}: {error}") from error


def existing_run(target: Target) -> Run:
    if not target.names_a_run and not os.path.exists(target.name):
        raise InputError(f"{target.name} does not exist. Give a sweep file, or a run's folder or URL.")
    if not target.names_a_run:
        run = _run_of(read_sweep(Path(target.name), target.settings), target.output_dir)
    elif target.output_dir:
        raise InputError(f"{target.name} is already the run, so --output-dir has nothing to say. Drop it.")
    else:
        run = Run(open_store(target.name))
    if not run.exists and not run.attempts.entries:
        raise InputError(
            f"{run.location} is not a run: it has no run.json. "
            "A run's folder is <store>/<name>, and `owed run SWEEP` or `owed submit SWEEP` makes it."
        )
    return run

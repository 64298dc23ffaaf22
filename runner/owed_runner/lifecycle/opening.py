"""Opening the sweep and the run that a command's argument names. The argument is a sweep file or a run."""

import contextlib
import dataclasses
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from owed_loaders.errors import InputError, StoreError
from owed_loaders.store import Store, is_url, open_store
from owed_runner.checkpoint import bundle, job_file
from owed_runner.checkpoint.run import SWEEP, TUNING, VALIDATION, Run, is_run, kind_of
from owed_runner.planning.cells import ResolvedSweep, resolve_sweep
from owed_runner.planning.past import as_graded_then, earlier_members, with_stored_checkpoints
from owed_runner.sweep.file import Sweep, Unsaved, read_sweep
from owed_runner.sweep.schema import PinSection

_COMMANDS = {VALIDATION: "validate", TUNING: "tune"}
_AT_ATTEMPT = re.compile(r"(.+)@([^@/]*)/?")


@dataclass(frozen=True)
class Target:
    """What a command works on: a sweep file or, with `resume`, a run whose sweep is read from its bundle."""

    name: str
    resume: bool = False
    output_dir: str | None = None
    settings: Sequence[str] = ()
    bundle: str | None = None
    """With `resume`: the digest of the bundle to use, in place of the latest."""
    as_of: int | None = None
    """The N of `RUN@N`, once `with_attempt` has taken it out of the name."""
    unsaved: Unsaved | None = None
    """The sweep itself, if it is in no file. `name` is then its label."""

    @property
    def names_a_run(self) -> bool:
        return not self.unsaved and (is_url(self.name) or os.path.isdir(self.name))

    def read_sweep(self) -> Sweep:
        """Read the named sweep, with `settings` applied."""
        return read_sweep(self.unsaved or Path(self.name), self.settings)

    def with_attempt(self) -> "Target":
        """Split `RUN@N` into `name` and `as_of`, unless a run or a file really has that name."""
        if (found := _AT_ATTEMPT.fullmatch(self.name)) is None or _exists(self.name):
            return self
        if not re.fullmatch("[0-9]{1,9}", found[2]):
            if not _exists(found[1]):
                return self
            raise InputError(f"{self.name}: after @ comes the number of an attempt. `owed attempts` lists them.")
        return dataclasses.replace(self, name=found[1], as_of=int(found[2]))


def _exists(name: str) -> bool:
    return is_run(open_store(name)) if is_url(name) else os.path.exists(name)


@contextlib.contextmanager
def opened(target: Target) -> Iterator[tuple[ResolvedSweep, Run]]:
    """A sweep with its models and tasks loaded, and its run. It writes nothing to the store or the sweep's folder."""
    with open_sweep(target) as (sweep, run):
        yield _resolve(sweep, run), run


@contextlib.contextmanager
def open_sweep(target: Target, kind: str = SWEEP) -> Iterator[tuple[Sweep, Run]]:
    """A sweep as it is written, and its run of this kind. A bundle stays unpacked until the block ends."""
    if target.resume:
        run = existing_run(target) if kind == SWEEP else _resumed_run(target, kind)
        with _bundled_sweep(run, _chosen_bundle(run, target.bundle), target.settings) as sweep:
            yield sweep, run
        return
    if target.bundle:
        raise InputError("--bundle picks one of a run's bundles, so it needs --resume RUN in place of a sweep file.")
    if is_url(target.name):
        how = f"run, use --resume {target.name}" if kind == SWEEP else f"{kind}, use --resume"
        raise InputError(f"{target.name} is not a sweep file. To go on with a {how}.")
    sweep = target.read_sweep()
    yield sweep, _run_of(sweep, target.output_dir, kind)


@contextlib.contextmanager
def unpacked(run: Run, digest: str) -> Iterator[ResolvedSweep]:
    """The sweep in one of a run's bundles, with its models and tasks loaded."""
    with _bundled_sweep(run, digest, ()) as sweep:
        yield _resolve(sweep, run)


@contextlib.contextmanager
def _bundled_sweep(run: Run, digest: str, settings: Sequence[str]) -> Iterator[Sweep]:
    with tempfile.TemporaryDirectory(prefix="owed-bundle-") as scratch:
        path = bundle.unpack(run.store, digest, Path(scratch))
        yield read_sweep(path, settings, f"the bundle of {run.location}", digest)


def latest_bundle(run: Run) -> str:
    """The digest of the latest attempt's bundle, or else of the bundle of the job that was submitted for the run."""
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


def _resolve(sweep: Sweep, run: Run) -> ResolvedSweep:
    """Load the sweep, and let the records of the runs in `reuse_from` count in this run."""
    recorded = run.attempts.pins
    for written in sweep.section.reuse_from:
        store = _reused_store(written, sweep)
        other = Run(store, kind_of(store) or SWEEP)
        run.reuse(other)
        recorded += other.attempts.pins  # A hub id then resolves to the same commit as in the reused run.
    pins = [PinSection(**pin) for pin in recorded]
    resolved = with_stored_checkpoints(resolve_sweep(sweep, pins, earlier_members(run)), run)
    return resolved if run.as_of is None else as_graded_then(resolved, run)


def _reused_store(written: str, sweep: Sweep) -> Store:
    """The store that an entry of `reuse_from` names: a run's folder or URL, or the name of a run in the same store."""
    try:
        for location in [sweep.location(written), *([] if "/" in written else [sweep.run_location(written)])]:
            if is_run(store := open_store(location)):
                return store
        raise InputError(f"{location} is not a run: it has no run.json. Give a run's name, folder or URL.")
    except (StoreError, InputError) as error:
        raise InputError(f"{sweep.label}: reuse_from: {error}") from error


def _location_of(sweep: Sweep, kind: str) -> str:
    """A sweep's validation and its tuning lie beside its run, as NAME-validate and NAME-tune."""
    return sweep.run_location() if kind == SWEEP else sweep.run_location(f"{sweep.name}-{_COMMANDS[kind]}")


def _run_of(sweep: Sweep, output_dir: str | None, kind: str = SWEEP, as_of: int | None = None) -> Run:
    location = output_dir or _location_of(sweep, kind)
    try:
        return Run(open_store(location), kind, as_of)
    except (StoreError, InputError) as error:
        raise InputError(f"{'--output-dir' if output_dir else f'{sweep.label}: store'}: {error}") from error


def _resumed_run(target: Target, kind: str) -> Run:
    """The validation or the tuning that `--resume` names."""
    if os.path.isfile(target.name) or target.output_dir:
        raise InputError(f"--resume takes a {kind}'s folder or URL, and no --output-dir. For a sweep file, drop it.")
    run = Run(open_store(target.name), kind)
    if not run.attempts.entries:
        raise InputError(f"{run.location} is no {kind} run. `owed {_COMMANDS[kind]} SWEEP` makes one.")
    return run


def existing_run(target: Target) -> Run:
    """The sweep's run that a folder, a URL or a sweep file stands for. Raises InputError if there is none yet."""
    if target.as_of is None and (earlier := target.with_attempt()).as_of is not None:
        raise InputError(
            f"{target.name} is a run as it once stood, which report, show, export, compare, gate, baseline and "
            f"checkout read. Here, give {earlier.name}."
        )
    if not (target.names_a_run or target.unsaved or os.path.exists(target.name)):
        raise InputError(f"{target.name} does not exist. Give a sweep file, or a run's folder or URL.")
    if not target.names_a_run:
        run = _run_of(target.read_sweep(), target.output_dir, as_of=target.as_of)
    elif target.output_dir:
        raise InputError(f"{target.name} is already the run, so --output-dir has nothing to say. Drop it.")
    else:
        run = Run(open_store(target.name), as_of=target.as_of)
    if not run.exists and not run.attempts.entries:
        raise InputError(
            f"{run.location} is not a run: it has no run.json. "
            "A run's folder is <store>/<name>, and `owed run SWEEP` or `owed submit SWEEP` makes it."
        )
    return run


def tuning_store(target: Target) -> Store | None:
    """The tuning run that a name stands for, if any. For a sweep file, an existing ordinary run takes priority."""
    location = target.name if target.names_a_run else target.output_dir
    with contextlib.suppress(InputError, StoreError):  # The caller reports the error when it opens the run.
        if location is None:
            sweep = target.read_sweep()
            if sweep.section.tune is None or is_run(open_store(sweep.run_location())):
                return None
            location = _location_of(sweep, TUNING)
        if kind_of(store := open_store(location)) == TUNING:
            return store
    return None


def run_or_tuning(target: Target) -> Run:
    """A sweep's run or a tuning run, for a command that reads only attempts, logs and bundles, which both have."""
    return Run(store, TUNING) if (store := tuning_store(target)) else existing_run(target)

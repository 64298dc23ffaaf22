"""`owed checkout`: unpacks a run's bundle into a folder that runs like any sweep."""

import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from owed_loaders.errors import InputError, listing
from owed_runner.checkpoint import bundle
from owed_runner.checkpoint.run import Run
from owed_runner.lifecycle.opening import Target, latest_bundle, run_or_tuning
from owed_runner.results.output import writing
from owed_runner.sweep.file import read_sweep


@dataclass(frozen=True)
class Checkout:
    """What `owed checkout --json` prints."""

    run: str
    bundle: str
    attempt: int | None
    """The attempt that was asked for, or else the latest one that used the bundle."""
    owed_version: str | None
    sweep: str
    files: list[str]
    environment: list[str]
    """The environment variables that the sweep's models read. No bundle holds their values."""


def checkout(target: Target, folder: Path, attempt: int | None) -> Checkout:
    """Unpack a bundle into `folder`, which must be new or empty.

    The target or `attempt` chooses it, and the default is the latest.
    """
    if (target := target.with_attempt()).as_of is not None:
        if attempt is not None or target.bundle:
            raise InputError(f"@{target.as_of} already chooses the bundle. Drop it, or --attempt and --bundle.")
        target, attempt = replace(target, as_of=None), target.as_of
    run = run_or_tuning(target)
    digest = _bundle_digest(run, target.bundle, attempt)
    with writing(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder, and nothing in it is overwritten. Choose a new one.")
        # It is unpacked elsewhere first, so that a damaged bundle leaves nothing behind.
        with tempfile.TemporaryDirectory(prefix="owed-bundle-") as scratch:
            sweep = bundle.unpack(run.store, digest, Path(scratch))
            files = sorted(str(path.relative_to(scratch)) for path in Path(scratch).rglob("*") if path.is_file())
            needed = sorted(read_sweep(sweep, bundle=digest).secret_names)
            folder.mkdir(parents=True, exist_ok=True)
            for name in os.listdir(scratch):
                shutil.move(Path(scratch, name), folder / name)
    entry = next((e for e in run.attempts.entries if e.bundle == digest and attempt in (None, e.number)), None)
    number, version = (entry.number, entry.owed_version) if entry else (None, None)
    return Checkout(run.location, digest, number, version, str(folder / sweep.relative_to(scratch)), files, needed)


def _bundle_digest(run: Run, digest: str | None, attempt: int | None) -> str:
    bundles = {entry.number: entry.bundle for entry in reversed(run.attempts.entries)}
    if digest is not None and attempt is not None:
        raise InputError("--bundle and --attempt each choose a bundle. Give one of them.")
    if attempt is not None and attempt not in bundles:
        raise InputError(f"--attempt {attempt}: {run.location} has the attempts {listing(map(str, bundles))}.")
    if digest is not None and not bundle.is_stored(run.store, digest):
        raise InputError(f"--bundle {digest}: {run.location} has no such bundle. Give one from its bundles/ folder.")
    return digest or (latest_bundle(run) if attempt is None else bundles[attempt])

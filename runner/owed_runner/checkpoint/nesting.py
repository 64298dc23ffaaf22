"""Keeping a new run out of the folders in which another keeps its own files."""

import contextlib
import os

from owed_loaders.errors import InputError, StoreError
from owed_loaders.store import is_url, open_store
from owed_runner.checkpoint.run_file import is_run

_OWN = {"attempts", "blobs", "bundles", "candidates", "damaged", "logs", "rounds", "segments", "tasks"}


def check_not_nested(location: str) -> None:
    """Anywhere else beneath a run is sound, as runs/eval is after `-o .`. So most locations cost no request."""
    parts = (location if is_url(location) else os.path.realpath(location)).split("/")
    for depth, part in enumerate(parts):
        if part in _OWN and _holds_a_run(outer := "/".join(parts[:depth]) or "/"):
            raise InputError(
                f"{location} is inside the run {outer}, which keeps its own files in {part}/. Choose another folder."
            )


def _holds_a_run(location: str) -> bool:
    with contextlib.suppress(InputError, StoreError):  # The credentials need not reach above the run.
        return is_run(open_store(location))
    return False

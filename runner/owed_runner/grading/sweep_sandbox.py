"""The sandbox that a sweep chooses: its identity in keys, and the sweep's files that its wrapper command names."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.command_files import covered_files, runnable
from owed_runner.plugins.files import File, digests, lay_out
from owed_runner.processes.sandbox import Sandbox


@dataclass(frozen=True)
class SweepSandbox(Sandbox):
    """A sandbox whose wrapper may be a script of the sweep's, which is then hashed and run from a copy."""

    files: tuple[File, ...] = ()
    """The files in the sweep's folder that the wrapper names."""
    folder: Path = Path()
    """The sweep's folder."""

    @property
    def identity(self) -> dict[str, Json]:
        chosen: dict[str, Json] = {"sandbox": "bubblewrap" if self.wrapper is None else list(self.wrapper) or "none"}
        rest: dict[str, Json] = {"python": self.python, "files": digests(self.files)}
        return chosen | {key: value for key, value in rest.items() if value}

    def _prepare_wrapper(self, scratch: Path) -> Sequence[str]:
        copy = lay_out(self.files, scratch)
        copied = {file.path: str(copy / file.path) for file in self.files}
        words = [word if os.path.isabs(word) else runnable([word], self.folder)[0] for word in self.wrapper or ()]
        return [copied.get(os.path.normpath(word), word) for word in words]


def build_sandbox(choice: str | Sequence[str] | None, python: str | None, folder: Path) -> SweepSandbox:
    """Make the sandbox from a sweep's `sandbox` and `python` keys. `folder` is the sweep's folder."""
    if choice in (None, "bubblewrap", "bwrap"):
        if python:
            raise InputError('python needs sandbox = "none" or a wrapper. Under bubblewrap, it is owed\'s own Python.')
        return SweepSandbox()
    try:
        words = () if choice == "none" else tuple(shlex.split(choice) if isinstance(choice, str) else choice or ())
    except ValueError as error:
        raise InputError(f"sandbox is not a command line ({error}). Write it as a list of words.") from None
    if not words and choice != "none":
        raise InputError('sandbox is empty. To run the code unconfined, write sandbox = "none".')
    return SweepSandbox(
        words, python, covered_files([word for word in words if not os.path.isabs(word)], (), folder), folder
    )

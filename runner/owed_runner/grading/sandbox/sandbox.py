"""A sandbox as a sweep chooses it: bubblewrap, none, or a wrapper command of its own."""

import contextlib
import marshal
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading.sandbox import bubblewrap, launcher
from owed_runner.grading.sandbox.bubblewrap import Bubblewrap
from owed_runner.grading.sandbox.outcome import MB, Limits, Ran, SandboxError
from owed_runner.grading.sandbox.warden import watch
from owed_runner.models.command_files import covered_files, runnable
from owed_runner.plugins.files import File, digests, lay_out
from owed_runner.processes.child import SCRATCH

_LAUNCHER = Path(launcher.__file__).read_text()
_PROBE = "print('ready')"
# Numerical libraries would start a thread for each core, and each takes address space.
_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_ARENA_MAX"], "1")
_ENVIRONMENT |= {"LANG": "C.UTF-8", "PYTHONUTF8": "1", "PYTHONHASHSEED": "0", "USER": "sandbox"}


@dataclass(frozen=True)
class Sandbox:
    wrapper: tuple[str, ...] | None = None
    """The words to put before the interpreter: None for bubblewrap's, and none for no sandbox."""
    python: str | None = None
    files: tuple[File, ...] = ()
    """Those of the sweep's folder that the wrapper names."""
    folder: Path = Path()

    @property
    def identity(self) -> dict[str, Json]:
        chosen: dict[str, Json] = {"sandbox": "bubblewrap" if self.wrapper is None else list(self.wrapper) or "none"}
        rest: dict[str, Json] = {"python": self.python, "files": digests(self.files)}
        return chosen | {key: value for key, value in rest.items() if value}

    def run(self, program: str, limits: Limits, stdin: bytes = b"", files: Mapping[str, bytes] | None = None) -> Ran:
        """Run it as main.py in a fresh folder that also has `files`. Raises SandboxError if it never starts."""
        every = {**(files or {}), launcher.MAIN: program.encode()}
        return self._run(_bubblewrap() if self.wrapper is None else None, every, stdin, limits)

    def obstacle(self) -> str | None:
        """Why no program can run in it on this machine, and what to do."""
        try:
            _prove(self.run(_PROBE, Limits()))
        except SandboxError as error:
            if self.wrapper is not None:
                return f"its sandbox can't start ({error}). Mend the command: Python's command line is added to it."
            return (
                f"its sandbox, bubblewrap, can't start here ({error}). Install bubblewrap and allow it namespaces, "
                'or name a wrapper of your own with sandbox = ["…"], or run the code unconfined with sandbox = "none".'
            )
        return None

    def _run(self, bwrap: Bubblewrap | None, files: Mapping[str, bytes], stdin: bytes, limits: Limits) -> Ran:
        kept = {"RLIMIT_AS": limits.memory_mb * MB, "RLIMIT_FSIZE": limits.disk_mb * MB, "RLIMIT_CORE": 0}
        if bwrap and bwrap.counts_its_own_processes:
            kept["RLIMIT_NPROC"] = limits.processes + (not bwrap.users)
        orders = marshal.dumps((dict(files), kept, bwrap.user() if bwrap else 0), 4)
        stdin = len(orders).to_bytes(8, "big") + orders + stdin
        launch = [self.python or sys.executable, "-I", "-S", "-c", _LAUNCHER]
        try:
            if bwrap:
                environment = _environment(bubblewrap.FOLDER, "/usr/local/bin:/usr/bin:/bin")
                return watch([*bwrap.command(limits), *launch], Path("/"), environment, stdin, limits)
            with self._prepared() as (wrapper, folder):
                environment = _environment(str(folder), os.environ.get("PATH", os.defpath))
                return watch([*wrapper, *launch], folder, environment, stdin, limits)
        except OSError as error:
            raise SandboxError(f"{error.strerror}: {os.path.basename(error.filename or '')}".rstrip(": ")) from None

    @contextlib.contextmanager
    def _prepared(self) -> Iterator[tuple[list[str], Path]]:
        """The wrapper's words, with its files in a copy, and the program's folder."""
        with tempfile.TemporaryDirectory("", "owed-code-", os.environ.get(SCRATCH), True) as scratch:
            copy, folder = lay_out(self.files, Path(scratch, "wrapper")), Path(scratch, "sandbox")
            folder.mkdir()
            copied = {file.path: str(copy / file.path) for file in self.files}
            words = [word if os.path.isabs(word) else runnable([word], self.folder)[0] for word in self.wrapper or ()]
            yield [copied.get(os.path.normpath(word), word).replace("{folder}", str(folder)) for word in words], folder


def build_sandbox(choice: str | Sequence[str] | None, python: str | None, folder: Path) -> Sandbox:
    """`folder` is the sweep's."""
    if choice in (None, "bubblewrap", "bwrap"):
        if python:
            raise InputError('python needs sandbox = "none" or a wrapper. Under bubblewrap, it is owed\'s own Python.')
        return Sandbox()
    try:
        words = () if choice == "none" else tuple(shlex.split(choice) if isinstance(choice, str) else choice or ())
    except ValueError as error:
        raise InputError(f"sandbox is not a command line ({error}). Write it as a list of words.") from None
    if not words and choice != "none":
        raise InputError('sandbox is empty. To run the code unconfined, write sandbox = "none".')
    return Sandbox(
        words, python, covered_files([word for word in words if not os.path.isabs(word)], (), folder), folder
    )


def _prove(ran: Ran) -> None:
    if ran.exit or b"ready" not in ran.stdout:
        raise SandboxError(ran.stderr.decode(errors="replace").strip()[-300:] or "a program's output is lost")


def _bubblewrap() -> Bubblewrap:
    return _first_that_works(tuple(bubblewrap.ways()))


@cache
def _first_that_works(ways: tuple[Bubblewrap, ...]) -> Bubblewrap:
    for way in ways[:-1]:
        with contextlib.suppress(SandboxError):
            _prove(Sandbox()._run(way, {launcher.MAIN: _PROBE.encode()}, b"", Limits()))
            return way
    return ways[-1]


def _environment(folder: str, path: str) -> dict[str, str]:
    """Of ours, it has only where to find programs and libraries."""
    libraries = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    path = f"{os.path.dirname(sys.executable)}:{path}"
    return _ENVIRONMENT | libraries | {"HOME": folder, "TMPDIR": folder, "PATH": path}

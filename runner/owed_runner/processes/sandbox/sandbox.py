"""Starting a program in a sandbox: bubblewrap, a wrapper command of the user's, or none."""

import contextlib
import marshal
import os
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from owed_runner.processes.child import SCRATCH
from owed_runner.processes.sandbox import bubblewrap, launcher
from owed_runner.processes.sandbox.bubblewrap import Bubblewrap
from owed_runner.processes.sandbox.resource_monitor import MB, Limits, ProgramResult, SandboxError, run_monitored

_LAUNCHER = Path(launcher.__file__).read_text()
_PROBE = "print('ready')"
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)
"""How a program that SIGTERM has ended exits, by itself and behind a wrapper."""
# Numerical libraries would start a thread for each core, and each takes address space.
_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_ARENA_MAX"], "1")
_ENVIRONMENT |= {"LANG": "C.UTF-8", "PYTHONUTF8": "1", "PYTHONHASHSEED": "0", "USER": "sandbox"}


@dataclass(frozen=True)
class Sandbox:
    """A way to run untrusted Python programs. It holds no state, and each program gets a fresh folder."""

    wrapper: tuple[str, ...] | None = None
    """The command to put before the interpreter. None means bubblewrap, and an empty tuple means no sandbox."""
    python: str | None = None

    def run(
        self, program: str, limits: Limits, stdin: bytes = b"", files: Mapping[str, bytes] | None = None
    ) -> ProgramResult:
        """Run the program as main.py, in a fresh folder with `files`. Raises SandboxError if it never starts."""
        all_files = {**(files or {}), launcher.MAIN: program.encode()}
        bwrap = _bubblewrap() if self.wrapper is None else None
        result = self._run(bwrap, all_files, stdin, limits)
        # A scheduler that stops a job sends SIGTERM to all its processes, once. That says nothing about the program.
        return self._run(bwrap, all_files, stdin, limits) if result.exit in _TERMINATED else result

    def preflight(self) -> str | None:
        """Try a trivial program. If it can't run on this machine, return why, and what to do."""
        try:
            _check_probe(self.run(_PROBE, Limits()))
        except SandboxError as error:
            if self.wrapper is not None:
                return f"its sandbox can't start ({error}). Mend the command: Python's command line is added to it."
            return (
                f"its sandbox, bubblewrap, can't start here ({error}). Install bubblewrap and allow it namespaces, "
                'or name a wrapper of your own with sandbox = ["…"], or run the code unconfined with sandbox = "none".'
            )
        return None

    def _run(self, bwrap: Bubblewrap | None, files: Mapping[str, bytes], stdin: bytes, limits: Limits) -> ProgramResult:
        rlimits = {"RLIMIT_AS": limits.memory_mb * MB, "RLIMIT_FSIZE": limits.disk_mb * MB, "RLIMIT_CORE": 0}
        if bwrap and bwrap.counts_its_own_processes:
            # Without a user of its own, the program shares its count with bubblewrap's init process.
            rlimits["RLIMIT_NPROC"] = limits.processes + (not bwrap.users)
        setup = marshal.dumps((dict(files), rlimits, bwrap.pick_user() if bwrap else 0), 4)
        stdin = len(setup).to_bytes(8, "big") + setup + stdin
        launch = [self.python or sys.executable, "-I", "-S", "-c", _LAUNCHER]
        try:
            if bwrap:
                environment = _environment(bubblewrap.FOLDER, "/usr/local/bin:/usr/bin:/bin")
                return run_monitored([*bwrap.command(limits), *launch], Path("/"), environment, stdin, limits)
            with tempfile.TemporaryDirectory("", "owed-code-", os.environ.get(SCRATCH), True) as scratch:
                folder = Path(scratch, "sandbox")
                folder.mkdir()
                words = self._prepare_wrapper(Path(scratch, "wrapper"))
                wrapper = [word.replace("{folder}", str(folder)) for word in words]
                environment = _environment(str(folder), os.environ.get("PATH", os.defpath))
                return run_monitored([*wrapper, *launch], folder, environment, stdin, limits)
        except OSError as error:
            raise SandboxError(f"{error.strerror}: {os.path.basename(error.filename or '')}".rstrip(": ")) from None

    def _prepare_wrapper(self, scratch: Path) -> Sequence[str]:
        """The wrapper's command for one program. A subclass may copy files that the command needs into `scratch`."""
        return self.wrapper or ()


def _check_probe(result: ProgramResult) -> None:
    if result.exit or b"ready" not in result.stdout:
        raise SandboxError(result.stderr.decode(errors="replace").strip()[-300:] or "a program's output is lost")


def _bubblewrap() -> Bubblewrap:
    return _first_that_works(tuple(bubblewrap.variants()))


@cache
def _first_that_works(variants: tuple[Bubblewrap, ...]) -> Bubblewrap:
    """The last variant is not tried here, so that its failure is reported when a program runs."""
    for variant in variants[:-1]:
        with contextlib.suppress(SandboxError):
            _check_probe(Sandbox()._run(variant, {launcher.MAIN: _PROBE.encode()}, b"", Limits()))
            return variant
    return variants[-1]


def _environment(folder: str, path: str) -> dict[str, str]:
    """The program's environment. It inherits only the paths to programs and libraries, so it sees no secret."""
    libraries = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    path = f"{os.path.dirname(sys.executable)}:{path}"
    return _ENVIRONMENT | libraries | {"HOME": folder, "TMPDIR": folder, "PATH": path}

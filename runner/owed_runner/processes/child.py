"""A long-lived subprocess with a log, such as an engine or a plug-in. Its whole tree dies when this process does."""

import contextlib
import os
import resource
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from owed_runner.processes import reaper
from owed_runner.processes.tree import MARK, ProcessTree

SCRATCH = "OWED_SCRATCH"
"""The environment variable that names a folder which is removed with the embedded Ray, however that ends."""

# Through a shell, a script needs no #! line, and a program that can't start exits with the reason in its log.
_EXEC = ("/bin/sh", "-c", 'exec "$@"', "sh")


class ChildProcess:
    """A command that runs in a session of its own, and prints to a log file."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        log: Path,
        pass_fds: Sequence[int] = (),
        marked: bool = False,
    ) -> None:
        """Start the command in `folder`. If it is `marked`, its tree also takes in any daemon that it starts."""
        self._log, self._read_to, self._stopped = log, 0, False
        mark = uuid.uuid4().hex if marked else None
        # If this process dies before it knows the command's id, the reaper still finds the command by its mark.
        reaper.watch(starting := ProcessTree(None, mark))
        try:
            with open(log, "ab") as output, sigterm_blocked(False):
                self._process = subprocess.Popen(
                    [*_EXEC, *command],
                    cwd=folder,
                    env={**environment, MARK: mark} if mark else environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                    pass_fds=pass_fds,
                )
            self.tree = ProcessTree(self._process.pid, mark)
            reaper.watch(self.tree)
        finally:
            reaper.forget(starting)

    def exit_description(self) -> str | None:
        """How it ended, in words, or None while it runs."""
        code = self._process.poll()
        return None if code is None else describe_exit(code)

    def log_tail(self, max_bytes: int) -> str:
        """The end of what it has printed."""
        with open(self._log, "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - max_bytes))
            return log.read().decode(errors="replace")

    def new_lines(self, max_bytes: int) -> str:
        """What it has printed since the last call: whole lines while it runs, and only the last `max_bytes`."""
        with open(self._log, "rb") as log:
            start = log.seek(max(self._read_to, log.seek(0, os.SEEK_END) - max_bytes))
            data = log.read()
        if self._process.poll() is None:
            data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        self._read_to = start + len(data)
        return data.decode(errors="replace")

    def cpu_seconds(self) -> float:
        """The CPU time that the running command and its descendants have used."""
        total = 0.0
        with contextlib.suppress(psutil.Error):
            leader = psutil.Process(self._process.pid)
            for process in [leader, *leader.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    total += sum(process.cpu_times()[:4])
        return total

    def stop(self, grace: float = 0) -> None:
        """Kill its tree. With a `grace`, it first gets SIGTERM and that many seconds to exit by itself."""
        if self._stopped:
            return
        if grace and self._process.poll() is None:
            self.tree.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        self.tree.kill()
        self._stopped = True
        reaper.forget(self.tree)
        self._process.wait()


@contextlib.contextmanager
def sigterm_blocked(blocked: bool) -> Iterator[None]:
    """Choose whether the processes that this thread starts meanwhile, and their own children, can receive SIGTERM.

    Unlike ignoring the signal, blocking it holds even in a program that sets a handler of its own.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK if blocked else signal.SIG_UNBLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def describe_exit(code: int) -> str:
    """Put an exit code, which is negative for a signal, into words."""
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"


def inherited_environment() -> dict[str, str]:
    """This process's environment, less what would let a child join the Ray cluster."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}


def raise_open_file_limit() -> None:
    """Let this process, and those that it starts, hold as many connections and pipes as the system allows."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def scratch_folder(purpose: str) -> Path:
    """Make a temporary folder, inside the one that SCRATCH names if that is set."""
    return Path(tempfile.mkdtemp(prefix=f"owed-{purpose}-", dir=os.environ.get(SCRATCH))).resolve()

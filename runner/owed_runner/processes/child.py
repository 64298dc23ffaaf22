"""A subprocess that dies, with all its children, when this process does: also on SIGKILL."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

SCRATCH = "OWED_SCRATCH"
"""The environment variable that names a folder which is removed with the embedded Ray, however that ends."""

# The command gets a process group of its own, shared with a watcher that reads a pipe. Only this process holds the
# other end, so however it dies, the read ends and the watcher kills the group. A parent-death signal would reach the
# command alone, and leave an engine's workers holding their GPUs. Those that have left the group are known by a mark
# in their environment.
_LAUNCH = """
strays() { [ -z "$0" ] || grep -lsaF "OWED_TETHER=$0" /proc/[0-9]*/environ | cut -d/ -f3; }
( exec 3<&0; ( trap '' TERM INT HUP; read _ <&3; kill -s KILL $(strays) 0 ) >/dev/null 2>&1 & )
export OWED_TETHER="$0"
exec "$@" </dev/null
"""


class ChildProcess:
    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        log: Path,
        keep: Sequence[int] = (),
        mark: str = "",
    ) -> None:
        """`keep` lists file descriptors that the command inherits. `mark` is a word that no other has."""
        self._log, self._read_to = log, 0
        with open(log, "ab") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _LAUNCH, mark, *command],
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=keep,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def ending(self) -> str | None:
        """How it ended, in words, or None while it runs."""
        code = self._process.poll()
        if code is None:
            return None
        return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"

    def output(self, most: int) -> str:
        """The last bytes that it printed."""
        with open(self._log, "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - most))
            return log.read().decode(errors="replace")

    def new_lines(self, most: int) -> str:
        """What it has printed since the last call: whole lines while it runs, and only the last `most` bytes."""
        with open(self._log, "rb") as log:
            start = log.seek(max(self._read_to, log.seek(0, os.SEEK_END) - most))
            data = log.read()
        if self._process.poll() is None:
            data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        self._read_to = start + len(data)
        return data.decode(errors="replace")

    def cpu_seconds(self) -> float:
        """Of it and its children."""
        total = 0.0
        with contextlib.suppress(psutil.Error):
            for process in [psutil.Process(self.pid), *self._children()]:
                with contextlib.suppress(psutil.Error):
                    total += sum(process.cpu_times()[:4])
        return total

    def stop(self, grace: float = 0) -> None:
        """End it and its children, after `grace` seconds in which to leave by themselves."""
        assert self._process.stdin is not None
        if self._process.stdin.closed:
            return
        children = self._children()
        if grace and self._process.poll() is None:
            self._signal_group(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        self._signal_group(signal.SIGKILL)
        for child in children:  # Some may have left the group.
            with contextlib.suppress(psutil.Error):
                child.kill()
        self._process.stdin.close()
        self._process.wait()

    def _children(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self._process.poll() is None:
                return psutil.Process(self.pid).children(recursive=True)
        return []

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


def inherited_environment() -> dict[str, str]:
    """This process's environment, less what would let a child join the Ray cluster."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}


def scratch_folder(purpose: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"owed-{purpose}-", dir=os.environ.get(SCRATCH))).resolve()

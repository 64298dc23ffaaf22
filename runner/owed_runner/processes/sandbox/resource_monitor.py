"""Watching a sandboxed program from outside, for the limits that the kernel can't enforce.

Those are its time, the size of its output, and the memory and number of all its processes together.
"""

import contextlib
import os
import selectors
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from owed_runner.processes import reaper
from owed_runner.processes.child import sigterm_blocked
from owed_runner.processes.clock import running_time
from owed_runner.processes.sandbox.launcher import STARTED
from owed_runner.processes.tree import ProcessTree

MB = 1 << 20


@dataclass(frozen=True)
class Limits:
    """What one program may use."""

    seconds: float = 10.0
    memory_mb: int = 2048
    output_mb: float = 4.0
    processes: int = 64
    disk_mb: int = 256


@dataclass(frozen=True)
class ProgramResult:
    """How a program ended, and what it printed."""

    exit: int
    """The exit code, which is negative for a signal."""
    stdout: bytes
    stderr: bytes
    exceeded: str | None = None
    """The limit for which the program was killed, in words."""


class SandboxError(Exception):
    """The sandbox never started the program, so this says nothing about the program."""


_CHECK_INTERVAL = 0.1
_STARTUP_TIMEOUT = 60.0
_MAX_SLOWDOWN = 5
"""How many times its limit a program may take by the clock, on a machine so busy that it mostly waits for a core."""
_WRAPPER_PROCESSES = 3
"""How many processes the sandbox itself may add to the program's."""


def run_monitored(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], stdin: bytes, limits: Limits
) -> ProgramResult:
    """Run a command that starts launcher.py, until it ends or exceeds a limit. Then kill all that it started."""
    pipe = subprocess.PIPE
    with sigterm_blocked(False):
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            start_new_session=True,
        )
    with process:
        tree = ProcessTree(process.pid)
        try:
            reaper.watch(tree)  # The launcher waits for its input, so the program has not started yet.
            with contextlib.closing(_Monitor(process, tree, stdin, limits)) as monitor:
                exceeded = monitor.wait()
        finally:
            tree.kill()
            reaper.forget(tree)
    before, started, stderr = monitor.stderr.partition(STARTED)
    if not started:
        lines = before.decode(errors="replace").strip().splitlines()
        raise SandboxError(lines[-1][-300:] if lines else exceeded or f"it exited with code {process.returncode}")
    return ProgramResult(process.returncode, bytes(monitor.stdout), bytes(stderr), exceeded)


class _Monitor:
    """Feeds one program its input, collects its output, and checks its limits."""

    def __init__(self, process: "subprocess.Popen[bytes]", tree: ProcessTree, stdin: bytes, limits: Limits) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self._process, self._unsent, self._limits = process, memoryview(stdin), limits
        self._began, self._started = running_time(), False
        self._tree, self._members = tree, set[psutil.Process]()
        self._waited = 0.0
        self._pipes = selectors.DefaultSelector()
        for pipe, buffer in ((process.stdin, None), (process.stdout, self.stdout), (process.stderr, self.stderr)):
            assert pipe is not None
            os.set_blocking(pipe.fileno(), False)
            self._pipes.register(
                pipe, selectors.EVENT_WRITE if buffer is None else selectors.EVENT_READ, (pipe, buffer)
            )

    def wait(self) -> str | None:
        """Wait until the program ends, or return the limit that it exceeds.

        Closed pipes are not the sign of its end, since its children can keep them open after it has gone.
        """
        next_check = running_time() + _CHECK_INTERVAL
        while True:
            ended = self._process.poll() is not None
            moved = self._transfer(0 if ended else _CHECK_INTERVAL)
            if len(self.stdout) + len(self.stderr) > self._limits.output_mb * MB + len(STARTED):
                return f"it printed more than {self._limits.output_mb:g} MB"
            if ended and not moved:
                return self._check_usage()
            if running_time() > next_check:
                if exceeded := self._check_usage() or self._check_time():
                    return exceeded
                next_check = running_time() + _CHECK_INTERVAL

    def close(self) -> None:
        self._pipes.close()

    def _transfer(self, timeout: float) -> bool:
        """Move what is ready through the pipes, and say whether anything was."""
        if not self._pipes.get_map():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
            return False
        ready = self._pipes.select(timeout)
        for key, _ in ready:
            pipe, buffer = key.data
            if not (self._send(pipe) if buffer is None else self._receive(pipe, buffer)):
                self._pipes.unregister(pipe)
                pipe.close()
        if not self._started and STARTED in self.stderr:
            self._began, self._started = running_time(), True
        return bool(ready)

    def _send(self, pipe: IO[bytes]) -> bool:
        """Write some of the input, and say whether more is left."""
        with contextlib.suppress(BrokenPipeError):
            self._unsent = self._unsent[pipe.write(self._unsent) or 0 :]
            return bool(self._unsent)
        return False

    def _receive(self, pipe: IO[bytes], buffer: bytearray) -> bool:
        """Read some output, and say whether the pipe is still open."""
        buffer += (data := os.read(pipe.fileno(), 1 << 16))
        return bool(data)

    def _check_usage(self) -> str | None:
        limits = self._limits
        self._members = self._tree.members()
        if len(self._members) > limits.processes + _WRAPPER_PROCESSES:
            return f"it ran more than {limits.processes} processes"
        # The exact figure is slow to get, and never above the rough one.
        if all(sum(_memory(each, exact) for each in self._members) > limits.memory_mb * MB for exact in (False, True)):
            return f"it used more than {limits.memory_mb} MB of memory"
        return None

    def _check_time(self) -> str | None:
        """A timeout is a final verdict, so time spent waiting for a core is not held against the program."""
        elapsed, limit = running_time() - self._began, self._limits.seconds
        if not self._started:
            return f"it was not ready in {_STARTUP_TIMEOUT:g} s" if elapsed > _STARTUP_TIMEOUT else None
        self._waited = max([self._waited, *map(_seconds_waited, self._members)])
        is_late = elapsed - self._waited > limit or elapsed > _MAX_SLOWDOWN * limit
        return f"it timed out after {limit:g} s" if is_late else None


def _memory(process: psutil.Process, exact: bool) -> int:
    """Bytes in use. The exact figure splits shared pages among the processes that share them."""
    if exact:
        with contextlib.suppress(psutil.Error, AttributeError):
            return int(process.memory_full_info().pss)
    with contextlib.suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


def _seconds_waited(process: psutil.Process) -> float:
    """How long the process has been ready to run without having a core."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]) / 1e9
    return 0.0

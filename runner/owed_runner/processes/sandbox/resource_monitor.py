"""Watching a program from outside, for the limits that the kernel can't keep: time, output, and sums over processes."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from owed_runner.processes.sandbox.launcher import STARTED

MB = 1 << 20


@dataclass(frozen=True)
class Limits:
    seconds: float = 10.0
    memory_mb: int = 2048
    output_mb: float = 4.0
    processes: int = 64
    disk_mb: int = 256


@dataclass(frozen=True)
class ProgramResult:
    exit: int
    stdout: bytes
    stderr: bytes
    exceeded: str | None = None
    """The limit for which it was killed, in words."""


class SandboxError(Exception):
    """The program never started, so this says nothing about it."""


_ROUND = 0.1
_STARTUP = 60.0
_MOST_DELAY = 5
"""How many times its limit a program may take by the clock, on a machine so busy that it mostly waits for a core."""
_SANDBOXES_OWN = 3


def watch(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], stdin: bytes, limits: Limits
) -> ProgramResult:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
    ) as process:
        warden = _Warden(process, stdin, limits)
        try:
            # However this process dies, the read ends, and the program's group is killed.
            tether = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{process.pid} 2>/dev/null"]
            with subprocess.Popen(tether, stdin=pipe, env={}, start_new_session=True):
                exceeded = warden.wait()
                warden.end()
        except BaseException:
            warden.end()
            raise
        finally:
            warden.close()
    before, started, stderr = warden.stderr.partition(STARTED)
    if not started:
        words = before.decode(errors="replace").strip().splitlines()
        raise SandboxError(words[-1][-300:] if words else exceeded or f"it exited with code {process.returncode}")
    return ProgramResult(process.returncode, bytes(warden.stdout), bytes(stderr), exceeded)


class _Warden:
    def __init__(self, process: "subprocess.Popen[bytes]", stdin: bytes, limits: Limits) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self._process, self._unsent, self._limits = process, memoryview(stdin), limits
        self._began, self._started = time.monotonic(), False
        self._family: set[psutil.Process] = set()
        self._waited = 0.0
        self._pipes = selectors.DefaultSelector()
        for pipe, kept in ((process.stdin, None), (process.stdout, self.stdout), (process.stderr, self.stderr)):
            assert pipe is not None
            os.set_blocking(pipe.fileno(), False)
            self._pipes.register(pipe, selectors.EVENT_WRITE if kept is None else selectors.EVENT_READ, (pipe, kept))

    def wait(self) -> str | None:
        """Until it ends, or exceeds a limit. Its children can keep the pipes open after it has gone."""
        next_round = time.monotonic() + _ROUND
        while True:
            ended = self._process.poll() is not None
            moved = self._pump(0 if ended else _ROUND)
            if len(self.stdout) + len(self.stderr) > self._limits.output_mb * MB + len(STARTED):
                return f"it printed more than {self._limits.output_mb:g} MB"
            if ended and not moved:
                return self._crowding()
            if time.monotonic() > next_round:
                if exceeded := self._crowding() or self._lateness():
                    return exceeded
                next_round = time.monotonic() + _ROUND

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for member in self._family:  # Some may have left the group.
            with contextlib.suppress(psutil.Error):
                member.kill()

    def close(self) -> None:
        self._pipes.close()

    def _pump(self, patience: float) -> bool:
        """Move what is ready through the pipes, and say whether anything was."""
        if not self._pipes.get_map():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
            return False
        ready = self._pipes.select(patience)
        for key, _ in ready:
            pipe, kept = key.data
            if not (self._send(pipe) if kept is None else self._receive(pipe, kept)):
                self._pipes.unregister(pipe)
                pipe.close()
        if not self._started and STARTED in self.stderr:
            self._began, self._started = time.monotonic(), True
        return bool(ready)

    def _send(self, pipe: IO[bytes]) -> bool:
        with contextlib.suppress(BrokenPipeError):
            self._unsent = self._unsent[pipe.write(self._unsent) or 0 :]
            return bool(self._unsent)
        return False

    def _receive(self, pipe: IO[bytes], kept: bytearray) -> bool:
        kept += (data := os.read(pipe.fileno(), 1 << 16))
        return bool(data)

    def _crowding(self) -> str | None:
        limits = self._limits
        self._family = {member for member in self._family if member.is_running()} | _family_of(self._process)
        if len(self._family) > limits.processes + _SANDBOXES_OWN:
            return f"it ran more than {limits.processes} processes"
        # The exact figure is slow to get, and never above the rough one.
        if all(sum(_memory(each, exact) for each in self._family) > limits.memory_mb * MB for exact in (False, True)):
            return f"it used more than {limits.memory_mb} MB of memory"
        return None

    def _lateness(self) -> str | None:
        """A timeout is final, so time spent waiting for a core is not held against the program."""
        elapsed, limit = time.monotonic() - self._began, self._limits.seconds
        if not self._started:
            return f"it was not ready in {_STARTUP:g} s" if elapsed > _STARTUP else None
        self._waited = max([self._waited, *map(_seconds_waited, self._family)])
        is_late = elapsed - self._waited > limit or elapsed > _MOST_DELAY * limit
        return f"it timed out after {limit:g} s" if is_late else None


def _family_of(process: "subprocess.Popen[bytes]") -> set[psutil.Process]:
    """Its descendants, and the orphans that are still in its session."""
    family: set[psutil.Process] = set()
    if process.returncode is None:
        with contextlib.suppress(psutil.Error):
            family.update(psutil.Process(process.pid).children(recursive=True))
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == process.pid:
                family.add(psutil.Process(pid))
    return family


def _memory(process: psutil.Process, exact: bool) -> int:
    if exact:
        with contextlib.suppress(psutil.Error, AttributeError):
            return int(process.memory_full_info().pss)
    with contextlib.suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


def _seconds_waited(process: psutil.Process) -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]) / 1e9
    return 0.0

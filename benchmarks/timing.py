"""Timing whole commands."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

OWED = str(Path(sys.executable).with_name("owed"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float
    """The peak of the command's largest process, among those that it waited for. For `owed` that is the driver."""
    cpu: float
    """The seconds of its first process alone."""
    began: float
    finished: bool = True

    def __str__(self) -> str:
        return (
            f"{self.seconds:.2f} s"
            if self.seconds < 10
            else f"{self.seconds:.1f} s"
            if self.finished
            else f"over {self.seconds:.0f} s"
        )


def measure(
    command: Sequence[object],
    folder: Path,
    times: int = 1,
    before: Callable[[], object] = lambda: None,
    most: float | None = None,
    environment: Mapping[str, str] = {},
) -> Cost:
    """The run of median time. One that outlasts `most` seconds is stopped."""
    costs = []
    for _ in range(times):
        before()
        costs.append(_once(list(map(str, command)), folder, most, environment))
    return median(costs)


def median(costs: Sequence[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def _once(command: list[str], folder: Path, most: float | None, environment: Mapping[str, str]) -> Cost:
    with tempfile.TemporaryFile() as errors:
        began = time.monotonic()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **environment},
            stdout=subprocess.DEVNULL,
            stderr=errors,
            process_group=0,
        )
        alarm = threading.Timer(most or 86_400, os.killpg, [process.pid, signal.SIGKILL])
        alarm.start()
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            alarm.cancel()
        seconds, cpu = time.monotonic() - began, sum(psutil.Process(process.pid).cpu_times()[:2])
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode and not (most and seconds >= most):
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024, cpu, began, not process.returncode)

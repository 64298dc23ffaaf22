"""Timing whole commands, and printing them beside a yardstick as a Markdown table."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

OWED = str(Path(sys.executable).with_name("owed"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float
    """The peak of the command's largest process, among those that it waited for."""


def measure(command: Sequence[str], folder: Path, times: int, before: Callable[[], object] = lambda: None) -> Cost:
    """The median of several runs."""
    seconds, peaks = [], []
    for _ in range(times):
        before()
        with tempfile.TemporaryFile() as errors:
            started = time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            seconds.append(time.perf_counter() - started)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                errors.seek(0)
                sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()}")
        peaks.append(usage.ru_maxrss / 1024)
    return Cost(statistics.median(seconds), statistics.median(peaks))


def write_tasks(path: Path, count: int) -> None:
    with open(path, "w") as file:
        for n in range(count):
            file.write(json.dumps({"question": f"What is {n}+{n + 1}?", "answer": str(2 * n + 1)}) + "\n")


def print_heading() -> None:
    print("| work | time | peak memory | yardstick | ratio |\n| --- | --- | --- | --- | --- |")


def print_row(work: str, cost: Cost, yardstick: str, against: Cost) -> None:
    ratio = cost.seconds / against.seconds
    own = f"{cost.seconds:.2f} s | {cost.mebibytes:.0f} MiB"
    print(f"| {work} | {own} | {yardstick}, {against.seconds:.2f} s | {ratio:.1f}× |", flush=True)

"""A process that outlives the driver just long enough to end the embedded Ray and remove its files.

After a SIGKILL of the driver, Ray's own workers would stay for seconds and its agents for a minute.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import psutil


@contextlib.contextmanager
def reaper(folder: str) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the leader of a session. Those sessions and the folder go when this process does."""
    command = [sys.executable, "-P", __file__, folder]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        assert process.stdin is not None
        pipe = process.stdin.fileno()

        def watch(session: int) -> None:
            os.write(pipe, b"%d\n" % session)

        yield watch


def _members(sessions: set[int]) -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) in sessions and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                yield process


def _clean_up(folder: str) -> None:
    sessions = {int(line) for line in sys.stdin}
    deadline = time.monotonic() + 5
    while (left := list(_members(sessions))) and time.monotonic() < deadline:
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clean_up(sys.argv[1])

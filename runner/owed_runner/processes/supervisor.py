"""The supervisor: the parent of the process that runs one trial.

It reports that process's exit to the trial's owner, and when the trial is over it kills all that the trial started.
On Linux it adopts the trial's orphans, so even a daemon stays its descendant.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from typing import NoReturn

from owed_runner.processes.tree import ProcessTree, signal_group

DONE = b"."
"""What the owner sends on the control socket when the trial is over."""

_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)


def supervise(work: Callable[[], None], work_fd: int, control_fd: int, folder_fd: int) -> NoReturn:
    """Turn this process, a fresh fork, into a supervisor that runs `work` in a child.

    `work_fd` is left to the child. If the child exits, its exit code is written to the socket `control_fd`, which
    closes once no process of the trial is left. If the owner closes that socket without sending DONE, it has died, and
    the trial's folder, `folder_fd`, is removed too.
    """
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with contextlib.suppress(AttributeError):  # Only Linux hands orphans to an ancestor.
            _LIBC.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        own_folder = _enter_own_folder()
        if not (worker := os.fork()):
            os.setpgid(0, 0)
            os.close(control_fd)
            os.close(folder_fd)
            work()
            os._exit(0)
        with contextlib.suppress(OSError):  # Both set the group, so that it exists whichever of them runs first.
            os.setpgid(worker, worker)
        os.close(work_fd)
        reporter = threading.Thread(target=_report_exit, args=(worker, control_fd), daemon=True)
        reporter.start()
        try:
            message = os.read(control_fd, 1)
        except OSError:
            message = b""
        _kill_trial(worker, reporter)
        shutil.rmtree(own_folder, ignore_errors=True)
        if message != DONE:
            shutil.rmtree(os.readlink(f"/proc/self/fd/{folder_fd}"), ignore_errors=True)
    finally:
        os._exit(0)


def _enter_own_folder() -> str:
    """Move to a new folder beside the current one, with links to all that is in it.

    The current folder is the plug-in's copy, which all trials share. This way, what a trial writes by a relative path
    is its own.
    """
    copy = os.getcwd()
    os.chdir(own := tempfile.mkdtemp(prefix=".trial-", dir=os.path.dirname(copy)))
    for name in os.listdir(copy):
        os.symlink(os.path.join(copy, name), name)
    return own


def _report_exit(worker: int, control_fd: int) -> None:
    with contextlib.suppress(OSError):
        os.write(control_fd, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))


def _kill_trial(worker: int, reporter: threading.Thread) -> None:
    """Kill until this process has no child. Most trials end with the worker's group, and are spared the search."""
    signal_group(worker, signal.SIGKILL)
    reporter.join(1)
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                ProcessTree(os.getpid()).kill()

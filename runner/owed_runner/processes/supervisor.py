"""The parent of one trial's process. It ends that process and all that it started, however far they have run off."""

import contextlib
import ctypes
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from typing import NoReturn

import psutil

DONE = b"."
_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)


def supervise(work: Callable[[], None], link: int, leash: int, folder: int) -> NoReturn:
    """If the work dies, its exit code is written to `leash`. That is closed once nothing of it is left.

    The owner sends DONE down the leash. If the leash just closes, the owner has died, and the trial's folder goes too.
    """
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with contextlib.suppress(AttributeError):  # Only Linux hands orphans to an ancestor.
            _LIBC.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        own_folder = _enter_own_folder()
        if not (worker := os.fork()):
            os.setpgid(0, 0)
            os.close(leash)
            os.close(folder)
            work()
            os._exit(0)
        os.close(link)
        threading.Thread(target=_report_death, args=(worker, leash), daemon=True).start()
        try:
            word = os.read(leash, 1)
        except OSError:
            word = b""
        _end_all(worker)
        shutil.rmtree(own_folder, ignore_errors=True)
        if word != DONE:
            shutil.rmtree(os.readlink(f"/proc/self/fd/{folder}"), ignore_errors=True)
    finally:
        os._exit(0)


def _enter_own_folder() -> str:
    """Beside the copy, with links to all that is in it. What a trial writes by a relative path is then its own."""
    copy = os.getcwd()
    os.chdir(own := tempfile.mkdtemp(prefix=".trial-", dir=os.path.dirname(copy)))
    for name in os.listdir(copy):
        os.symlink(os.path.join(copy, name), name)
    return own


def _report_death(worker: int, leash: int) -> None:
    with contextlib.suppress(OSError):
        os.write(leash, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))


def _end_all(worker: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    with contextlib.suppress(OSError):
        # If it has not made its group yet. One that is reaped already is no child, and this raises first.
        if os.waitpid(worker, os.WNOHANG)[0] == 0:
            os.kill(worker, signal.SIGKILL)
            os.waitpid(worker, 0)
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for orphan in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        orphan.kill()

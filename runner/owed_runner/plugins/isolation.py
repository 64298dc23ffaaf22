"""Running a plug-in in a subprocess that can be killed, among only the files that its identity covers.

This is the owner's side of worker.py.
"""

import contextlib
import json
import shutil
import socket
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self

from owed_runner.plugins.code import Code
from owed_runner.plugins.files import lay_out
from owed_runner.plugins.loading import LEFT_OUT, PACKAGE
from owed_runner.plugins.resampling import Resampling
from owed_runner.plugins.worker import TIMED_OUT, PluginFailure, Role
from owed_runner.processes.child import SCRATCH, ChildProcess, inherited_environment, scratch_folder
from owed_runner.processes.clock import running_time

LOAD_TIMEOUT = 300.0
_MAX_PROCESSES = 16
_CALLS_TO_TIME = 5


def start_plugin(code: Code | str, server: str, role: str) -> tuple[ChildProcess, socket.socket, Path]:
    """Run `serve` of the module `server` in a copy of the code's files.

    Returns the process, a socket to it, and its scratch folder, which the caller must remove.
    """
    scratch = scratch_folder("plugin")
    root = scratch / PACKAGE
    folder = lay_out(code.files if isinstance(code, Code) else (), root)
    ours, theirs = socket.socketpair()
    with theirs:
        main = f"import sys; from {server} import serve; serve(*sys.argv[1:])"
        reference = code.reference if isinstance(code, Code) else code
        command = [sys.executable, "-P", "-B", "-c", main, str(theirs.fileno()), role, reference, str(root)]
        command += code.python_path if isinstance(code, Code) else ()
        environment = inherited_environment() | {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", SCRATCH: str(scratch)}
        environment[LEFT_OUT] = json.dumps(code.left_out if isinstance(code, Code) else ())
        return ChildProcess(command, folder, environment, scratch / "log", pass_fds=[theirs.fileno()]), ours, scratch


class PluginProcess:
    """One function in a process of its own, which is started when needed, and again after it dies.

    `code` is a user's function, or `module:function` for one of owed's.
    """

    def __init__(self, code: Code | str, role: Role, cancelled: Callable[[], bool]) -> None:
        self._code, self._cancelled = code, cancelled
        self._role = role
        self._running: tuple[ChildProcess, Connection, Path] | None = None

    def load(self) -> PluginFailure | None:
        """Start the process and import the function, unless that is done. Returns why, if it doesn't load."""
        if self._running:
            return None
        self._running = self._start()
        failure = self._receive(LOAD_TIMEOUT)
        if isinstance(failure, PluginFailure):
            self.close()
            return failure
        return None

    def map(self, arguments: Sequence[object], timeout: float) -> list[object]:
        """Return the function's result, or a PluginFailure, for each argument.

        `timeout` applies to each. An argument that hangs or kills the process costs no other its result.
        """
        results: list[object] = []
        while len(results) < len(arguments):
            if failure := self.load():
                return results + [failure] * (len(arguments) - len(results))
            assert self._running is not None
            try:
                self._running[1].send(arguments[len(results) :])
            except OSError:
                results.append(self._receive(timeout))
                continue
            while self._running and len(results) < len(arguments):
                results.append(self._receive(timeout))
        return results

    def resample(self, request: Resampling, timeout: float) -> list[object]:
        """Return a metric's results for the request. If there are too few, the last one says why.

        `timeout` applies to the call on all the tasks, and again to the samples together. Samples that would take
        longer are given up and never thinned out, so that no interval depends on the machine's speed.
        """
        if failure := self.load():
            return [failure]
        assert self._running is not None
        with contextlib.suppress(OSError):  # Receiving then says how the process ended.
            self._running[1].send(request)
        results, started = [self._receive(timeout)], running_time()
        while self._running and (done := len(results) - 1) < request.count:
            spent = running_time() - started
            is_hopeless = done >= _CALLS_TO_TIME and spent / done * request.count > 2 * timeout
            if self._cancelled() or spent > timeout or is_hopeless:
                self.close()
                slow = f"{request.count:,} samples take over {timeout:g} s. Lower its resamples, or raise its timeout"
                results.append(PluginFailure("it was interrupted" if self._cancelled() else slow))
            else:
                results.append(self._receive(timeout))
        return results

    def close(self) -> None:
        if self._running:
            process, connection, scratch = self._running
            self._running = None
            process.stop()
            connection.close()
            shutil.rmtree(scratch, ignore_errors=True)

    def _start(self) -> tuple[ChildProcess, Connection, Path]:
        process, connection, scratch = start_plugin(self._code, "owed_runner.plugins.worker", self._role)
        return process, Connection(connection.detach()), scratch

    def _receive(self, timeout: float) -> object:
        assert self._running is not None
        process, connection, _ = self._running
        deadline = running_time() + timeout
        try:
            # The process is polled as well, since its children can keep the connection open after it has died.
            while not connection.poll(min(0.1, timeout)):
                if process.exit_description() and not connection.poll():
                    raise EOFError
                if self._cancelled():
                    self.close()
                    return PluginFailure("it was interrupted")
                if running_time() > deadline:
                    self.close()
                    return PluginFailure(f"{TIMED_OUT} {timeout:g} s, and was killed", timed_out=True)
            return connection.recv()
        except (EOFError, OSError):
            process.stop()
            last_line = "".join(f": {line}" for line in process.log_tail(400).strip().splitlines()[-1:])
            self.close()
            return PluginFailure(f"its process {process.exit_description()}{last_line}")


class Processes:
    """A cache of plug-in processes, kept running between batches. When full, the least recently used is closed."""

    def __init__(self, cancelled: Callable[[], bool] = lambda: False) -> None:
        self._cancelled = cancelled
        self._open: dict[tuple[str, Role], PluginProcess] = {}

    def of(self, code: Code | str, role: Role) -> PluginProcess:
        """The process for this function."""
        key = (code.handle if isinstance(code, Code) else code, role)
        self._open[key] = self._open.pop(key) if key in self._open else PluginProcess(code, role, self._cancelled)
        if len(self._open) > _MAX_PROCESSES:
            self._open.pop(next(iter(self._open))).close()
        return self._open[key]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""Running users' code where it can be killed, among only the files that its identity covers."""

import json
import shutil
import socket
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self

from owed_runner.plugins.code import Code
from owed_runner.plugins.files import lay_out
from owed_runner.plugins.loading import PACKAGE
from owed_runner.plugins.tripwire import LEFT_OUT
from owed_runner.plugins.worker import PluginFailure, Role
from owed_runner.processes.child import SCRATCH, ChildProcess, inherited_environment, scratch_folder

LOAD_TIMEOUT = 300.0
_MOST_PROCESSES = 16


def start_plugin(code: Code | str, server: str, role: str) -> tuple[ChildProcess, socket.socket, Path]:
    """Run the module `server` in a copy of the code's files. Gives the process, a link to it, and its folder."""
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
        return ChildProcess(command, folder, environment, scratch / "log", keep=[theirs.fileno()]), ours, scratch


class Isolated:
    """One function in a process of its own. `code` is a user's, or `module:function` for one of ours."""

    def __init__(self, code: Code | str, role: Role, cancelled: Callable[[], bool]) -> None:
        self._code, self._cancelled = code, cancelled
        self._role = role
        self._running: tuple[ChildProcess, Connection, Path] | None = None

    def load(self) -> PluginFailure | None:
        """Start the process and import the function, unless that is done."""
        if self._running:
            return None
        self._running = self._start()
        broke = self._receive(LOAD_TIMEOUT)
        if isinstance(broke, PluginFailure):
            self.close()
            return broke
        return None

    def map(self, arguments: Sequence[object], timeout: float) -> list[object]:
        """The result for each argument, or Broke. One that hangs or kills the process costs no other its result."""
        results: list[object] = []
        while len(results) < len(arguments):
            if broke := self.load():
                return results + [broke] * (len(arguments) - len(results))
            assert self._running is not None
            try:
                self._running[1].send(arguments[len(results) :])
            except OSError:
                results.append(self._receive(timeout))
                continue
            while self._running and len(results) < len(arguments):
                results.append(self._receive(timeout))
        return results

    def close(self) -> None:
        if self._running:
            process, link, scratch = self._running
            self._running = None
            process.stop()
            link.close()
            shutil.rmtree(scratch, ignore_errors=True)

    def _start(self) -> tuple[ChildProcess, Connection, Path]:
        process, link, scratch = start_plugin(self._code, "owed_runner.plugins.worker", self._role)
        return process, Connection(link.detach()), scratch

    def _receive(self, timeout: float) -> object:
        assert self._running is not None
        process, link, _ = self._running
        deadline = time.monotonic() + timeout
        try:
            # The process is polled as well, since its children can keep the link open after it has died.
            while not link.poll(min(0.1, timeout)):
                if process.ending() and not link.poll():
                    raise EOFError
                if self._cancelled():
                    self.close()
                    return PluginFailure("it was interrupted")
                if time.monotonic() > deadline:
                    self.close()
                    return PluginFailure(f"it gave no result in {timeout:g} s, and was killed")
            return link.recv()
        except (EOFError, OSError):
            process.stop()
            last_words = "".join(f": {line}" for line in process.output(400).strip().splitlines()[-1:])
            self.close()
            return PluginFailure(f"its process {process.ending()}{last_words}")


class Processes:
    """The plug-in processes of one CPU actor, kept between batches. The least recently used make room."""

    def __init__(self, cancelled: Callable[[], bool] = lambda: False) -> None:
        self._cancelled = cancelled
        self._open: dict[tuple[str, Role], Isolated] = {}

    def of(self, code: Code | str, role: Role) -> Isolated:
        key = (code.handle if isinstance(code, Code) else code, role)
        self._open[key] = self._open.pop(key) if key in self._open else Isolated(code, role, self._cancelled)
        if len(self._open) > _MOST_PROCESSES:
            self._open.pop(next(iter(self._open))).close()
        return self._open[key]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

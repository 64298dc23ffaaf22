"""Running an engine as a subprocess on a loopback port: starting it, waiting until it is ready, and stopping it."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from owed_cluster.engine.ports import Listener, Port
from owed_loaders.errors import InputError
from owed_runner.display import markers
from owed_runner.models import weights
from owed_runner.models.client.http import try_get
from owed_runner.models.engines import ENGINES
from owed_runner.models.engines.base import PORT
from owed_runner.models.failures import EngineFailed
from owed_runner.models.serving import Launch
from owed_runner.plugins.files import lay_out
from owed_runner.processes.child import ChildProcess, inherited_environment, raise_open_file_limit, scratch_folder
from owed_runner.sweep.environment import redact

_GRACE = 3.0
_MAX_LOG_BYTES = 1 << 20
_QUOTED_LINES = 12
_PORT_TRIES = 4
_PORT_IN_USE = re.compile(r"address already in use|couldn't bind|port is already allocated", re.IGNORECASE)


@dataclass(frozen=True)
class EngineExit:
    """Why an engine is not running."""

    summary: str
    """One line, without the log."""
    message: str
    """The summary, followed by the end of the engine's log."""


class EngineProcess:
    """One engine's server. If another process takes its port while it starts, it starts again on a new one."""

    def __init__(self, launch: Launch, secrets: Mapping[str, str]) -> None:
        self._launch, self._secrets = launch, secrets
        self.launched = launch
        """The launch, with the command as this node has completed it once `start` has returned."""
        self._port = Port()
        self._scratch = scratch_folder("engine")
        self._process: ChildProcess | None = None
        self._unread = ""
        """Output not yet collected from a process that has been stopped, as when the engine moves to another port."""
        self._stopped = False
        # `stop` comes from another thread, perhaps in the middle of `start`.
        self._lock = threading.RLock()

    @property
    def root_url(self) -> str:
        """Where its routes outside the OpenAI protocol are, such as /health."""
        return f"http://127.0.0.1:{self._port.number}"

    @property
    def base_url(self) -> str:
        """The URL of the engine's API. It is final once `start` has returned."""
        return f"{self.root_url}/v1"

    async def start(self) -> None:
        """Start the engine, and return once the port is known to be its own and /health gives 200."""
        try:
            async with asyncio.timeout(self._launch.startup_timeout):
                await self._start()
        except TimeoutError:
            late = f"{self._launch.engine} was not ready in {self._launch.startup_timeout:g} s (startup_timeout)"
            raise EngineFailed(self._explain(late).message) from None

    async def version(self) -> str | None:
        """The version that the engine reports, if it has a route for that."""
        where = ENGINES[self._launch.engine].version_at
        if where and (response := await try_get(self.root_url, where[0].lstrip("/"), seconds=5)):
            with contextlib.suppress(ValueError, KeyError, TypeError):
                return str(json.loads(response.body)[where[1]])[:100]
        return None

    def exit(self) -> EngineExit | None:
        """How the engine ended, or None while it runs."""
        ending = self._process and self._process.exit_description()
        return self._explain(f"its engine {ending}") if ending else None

    def new_output(self) -> str:
        """What the engine has printed since the last call, with secrets redacted."""
        unread, self._unread = self._unread, ""
        return unread + (redact(self._process.new_lines(_MAX_LOG_BYTES), self._secrets) if self._process else "")

    def cpu_seconds(self) -> float:
        return self._process.cpu_seconds() if self._process else 0.0

    def stop(self) -> str:
        """Kill the engine's whole tree, and return the rest of what it printed."""
        with self._lock:
            self._stopped = True
            self._stop_process()
            self._port.release()
            shutil.rmtree(self._scratch, ignore_errors=True)
            return self.new_output()

    async def _start(self) -> None:
        command, folder = await asyncio.to_thread(self._prepare)
        self.launched = msgspec.structs.replace(self._launch, command=tuple(command))
        raise_open_file_limit()  # Each call in flight takes a socket here, and one in the engine.
        if withheld := self._withheld_variables():
            self._unread += f"owed: the engine is started without {', '.join(withheld)} from the environment\n"
        listener = None
        for tries in range(_PORT_TRIES):
            await asyncio.to_thread(self._spawn, command, folder, new_port=tries > 0)
            # An unknown listener that follows a container from one free port to the next must be that container's.
            listener = await self._wait_until_ready(trust_container=listener is Listener.MAYBE_CONTAINER)
            if listener is Listener.ENGINE:
                return
        failure = self.exit() or self._explain(
            f"on each of {_PORT_TRIES} ports, a process that {self._launch.engine} did not start was listening. "
            "Start the server as a descendant of the command, or in a container"
        )
        raise EngineFailed(failure.message)

    def _prepare(self) -> tuple[list[str], Path]:
        """Check the weights and copy the files. Returns the command, and the folder that it starts in."""
        launch = self._launch
        if launch.weights and (why := weights.mismatch(launch.weights)):
            raise EngineFailed(f"{why}.")
        with self._lock:
            self._refuse_if_stopped()
            folder = lay_out(launch.files, self._scratch / "files")
        command = [self._find_program(launch.command[0], folder), *launch.command[1:]]
        engine = ENGINES[launch.engine]
        command = engine.wrap(command, folder)
        if launch.likelihoods:
            command = engine.for_likelihoods(command, folder)
        try:
            return engine.prepare(command, launch.weights), folder
        except InputError as error:
            raise EngineFailed(str(error)) from None

    def _spawn(self, command: Sequence[str], folder: Path, new_port: bool) -> None:
        with self._lock:
            self._refuse_if_stopped()
            if new_port:
                self._stop_process()
                old, self._port = self._port, Port()
                old.release()
                self._unread += f"owed: port {old.number} may be another's, so it moves to {self._port.number}\n"
            words = [word.replace(PORT, str(self._port.number)) for word in command]
            log = self._scratch / f"{self._port.number}.log"
            self._process = ChildProcess(words, folder, self._environment(command[0]), log, marked=True)

    async def _wait_until_ready(self, trust_container: bool) -> Listener:
        """Wait until the engine is ready, or its port is another's. Not even /health is sent to another's listener."""
        listener = Listener.NOBODY
        while True:
            exited = self.exit()
            if exited or listener is Listener.NOBODY:
                listener = await self._listener(trust_container)
            if listener in (Listener.OTHER, Listener.MAYBE_CONTAINER):
                return listener
            if exited and _PORT_IN_USE.search(exited.message):
                return Listener.OTHER
            if exited:
                raise EngineFailed(exited.message)
            # The port can change hands while the engine loads, so a healthy listener is checked again.
            healthy = listener is Listener.ENGINE and await self._is_healthy()
            if healthy is None:
                listener = Listener.NOBODY
            elif healthy and (listener := await self._listener(trust_container)) is not Listener.NOBODY:
                return listener
            await asyncio.sleep(0.05)

    async def _listener(self, trust_container: bool) -> Listener:
        self._refuse_if_stopped()
        if (process := self._process) is None:
            return Listener.NOBODY
        listener = await asyncio.to_thread(self._port.listener, process.tree)
        return Listener.ENGINE if trust_container and listener is Listener.MAYBE_CONTAINER else listener

    def _refuse_if_stopped(self) -> None:
        if self._stopped:
            raise EngineFailed("it was stopped before it was ready.")

    def _stop_process(self) -> None:
        if self._process is None:
            return
        self._process.stop(_GRACE)
        self._unread, self._process = self.new_output(), None

    async def _is_healthy(self) -> bool | None:
        """Whether /health gives 200, or None if nothing answers."""
        response = await try_get(self.root_url, "health", seconds=10)
        return None if response is None else response.status == 200

    def _find_program(self, name: str, folder: Path) -> str:
        """Find the engine's program. owed's own environment is searched too, since it need not be activated."""
        if "/" in name or (folder / name).is_file():
            found = shutil.which(folder / name)
        else:
            own = os.path.dirname(sys.executable)
            path = os.environ.get("PATH", os.defpath)
            found = shutil.which(
                name, path=os.pathsep.join([path, own] if self._launch.engine == "command" else [own, path])
            )
        if found is None:
            raise EngineFailed(
                f"{name} is not a program on {socket.gethostname()}. {ENGINES[self._launch.engine].install}."
            )
        return os.fspath(found)

    def _environment(self, program: str) -> dict[str, str]:
        launch = self._launch
        environment = {"PYTHONUNBUFFERED": "1", **inherited_environment()}
        # Ray holds its workers to one thread, which would starve an engine on the CPU.
        environment.pop("OMP_NUM_THREADS", None)
        for name in self._withheld_variables():
            del environment[name]
        if launch.engine != "command":
            # An engine runs other programs of its environment, such as ninja to build kernels.
            folder, path = os.path.dirname(program), environment.get("PATH", os.defpath)
            if "/" in launch.command[0] or folder == os.path.dirname(sys.executable):
                environment["PATH"] = os.pathsep.join([folder, path])
            if not launch.gpus:  # Otherwise it may take a GPU that another replica holds.
                environment["CUDA_VISIBLE_DEVICES"] = ""
        return environment | dict(launch.environment)

    def _withheld_variables(self) -> list[str]:
        """The exported variables that would make an engine demand a key that owed doesn't send.

        A `command` may wrap any engine, so it keeps the variables that its section names, as with `api_key_env`.
        """
        named = self._secrets.values() if self._launch.engine == "command" else ()
        locks = [name for engine in ENGINES.values() for name in engine.lock_variables]
        return [name for name in locks if name in os.environ and name not in named]

    def _log(self, max_bytes: int) -> str:
        return redact(self._process.log_tail(max_bytes), self._secrets) if self._process else ""

    def _explain(self, what: str) -> EngineExit:
        """Add the end of the engine's log to `what`."""
        lines = self._log(8000).strip().splitlines()[-_QUOTED_LINES:]
        if not lines:
            silent = f"{what}, and printed nothing."
            return EngineExit(silent, silent)
        text = "\n".join([f"{what}. {markers.ENGINE_LOG_FOLLOWS}", *(f"    {line[:400]}" for line in lines)])
        if any(sign in text for sign in ("No such file", "not found", "No module named")):
            text += "\nAn engine starts among only the files that its identity covers: list any other in depends_on."
        return EngineExit(f"{what}.", text)

"""An engine as a subprocess on a loopback port."""

import asyncio
import contextlib
import os
import re
import shutil
import socket
import sys
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from owed_cluster.engine.ports import MARK, Holder, Port, family_of
from owed_loaders.errors import InputError
from owed_runner.models import weights
from owed_runner.models.engines import ENGINES
from owed_runner.models.engines.base import PORT
from owed_runner.models.failures import EngineFailed
from owed_runner.models.serving import Launch
from owed_runner.plugins.files import lay_out
from owed_runner.processes.child import ChildProcess, inherited_environment, scratch_folder
from owed_runner.sweep.environment import redact

_GRACE = 3.0
_KEPT_LOG = 1 << 20
_QUOTED_LINES = 12
_PORTS = 4
_PORT_IN_USE = re.compile(r"address already in use|couldn't bind|port is already allocated", re.IGNORECASE)


@dataclass(frozen=True)
class EngineExit:
    """Why an engine is not running."""

    summary: str
    """One line, without the log."""
    message: str
    """The summary, followed by the end of the engine's log."""


class EngineProcess:
    def __init__(self, launch: Launch, secrets: Mapping[str, str]) -> None:
        self._launch, self._secrets = launch, secrets
        self._port = Port()
        self._mark = uuid.uuid4().hex
        self._scratch = scratch_folder("engine")
        self._process: ChildProcess | None = None
        self._unread = ""
        """What it printed on ports that it has left."""
        self._stopped = False
        # `stop` comes from another thread, perhaps in the middle of `start`.
        self._lock = threading.RLock()

    @property
    def base_url(self) -> str:
        """It holds once `start` has returned."""
        return f"http://127.0.0.1:{self._port.number}/v1"

    async def start(self) -> None:
        """Returns once the port is known to be the engine's and /health gives 200."""
        try:
            async with asyncio.timeout(self._launch.startup_timeout):
                await self._start()
        except TimeoutError:
            late = f"{self._launch.engine} was not ready in {self._launch.startup_timeout:g} s (startup_timeout)"
            raise EngineFailed(self._explain(late).message) from None

    async def version(self) -> str | None:
        """If it tells."""
        if where := ENGINES[self._launch.engine].version_at:
            with contextlib.suppress(aiohttp.ClientError, OSError, ValueError, KeyError, TypeError):
                url, timeout = f"http://127.0.0.1:{self._port.number}{where[0]}", aiohttp.ClientTimeout(total=5)
                async with aiohttp.request("GET", url, timeout=timeout, allow_redirects=False) as response:
                    return str((await response.json())[where[1]])[:100]
        return None

    def exit(self) -> EngineExit | None:
        """How the engine ended, or None while it runs."""
        ending = self._process and self._process.ending()
        return self._explain(f"its engine {ending}") if ending else None

    def new_output(self) -> str:
        """What it has printed since the last call."""
        unread, self._unread = self._unread, ""
        return unread + (redact(self._process.new_lines(_KEPT_LOG), self._secrets) if self._process else "")

    def cpu_seconds(self) -> float:
        return self._process.cpu_seconds() if self._process else 0.0

    def stop(self) -> str:
        """End it, and give the rest of what it printed."""
        with self._lock:
            self._stopped = True
            self._end()
            self._port.release()
            shutil.rmtree(self._scratch, ignore_errors=True)
            return self.new_output()

    async def _start(self) -> None:
        command, folder = await asyncio.to_thread(self._prepare)
        holder = None
        for tries in range(_PORTS):
            await asyncio.to_thread(self._spawn, command, folder, moves=tries > 0)
            # A listener that follows a container from one free port to another is that container's.
            holder = await self._wait(trusted=holder is Holder.UNSEEN)
            if holder is Holder.ENGINE:
                return
        failure = self.exit() or self._explain(
            f"on each of {_PORTS} ports, a process that {self._launch.engine} did not start was listening. "
            "Start the server as a descendant of the command, or in a container"
        )
        raise EngineFailed(failure.message)

    def _prepare(self) -> tuple[list[str], Path]:
        """The command, and the folder that it starts in."""
        launch = self._launch
        if launch.weights and (why := weights.mismatch(launch.weights)):
            raise EngineFailed(f"{why}.")
        with self._lock:
            self._refuse_if_stopped()
            folder = lay_out(launch.files, self._scratch / "files")
        command = [self._program(launch.command[0], folder), *launch.command[1:]]
        try:
            return ENGINES[launch.engine].prepare(command, launch.weights), folder
        except InputError as error:
            raise EngineFailed(str(error)) from None

    def _spawn(self, command: Sequence[str], folder: Path, moves: bool) -> None:
        with self._lock:
            self._refuse_if_stopped()
            if moves:
                self._end()
                left, self._port = self._port, Port()
                left.release()
                self._unread += f"owed: port {left.number} may be another's, so it moves to {self._port.number}\n"
            words = [word.replace(PORT, str(self._port.number)) for word in command]
            log = self._scratch / f"{self._port.number}.log"
            self._process = ChildProcess(words, folder, self._environment(command[0]), log, mark=uuid.uuid4().hex)

    async def _wait(self, trusted: bool) -> Holder:
        """Until it is ready, or its port is another's. Not even /health is asked of a listener that is not its own."""
        holder = Holder.NOBODY
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
            while True:
                exited = self.exit()
                if exited or holder is Holder.NOBODY:
                    holder = await self._holder(trusted)
                if holder in (Holder.STRANGER, Holder.UNSEEN):
                    return holder
                if exited and _PORT_IN_USE.search(exited.message):
                    return Holder.STRANGER
                if exited:
                    raise EngineFailed(exited.message)
                # The port can change hands while the engine loads, so a healthy answer is traced again.
                healthy = holder is Holder.ENGINE and await self._is_healthy(session)
                if healthy is None:
                    holder = Holder.NOBODY
                elif healthy and (holder := await self._holder(trusted)) is not Holder.NOBODY:
                    return holder
                await asyncio.sleep(0.05)

    async def _holder(self, trusted: bool) -> Holder:
        self._refuse_if_stopped()
        if (process := self._process) is None:
            return Holder.NOBODY
        holder = await asyncio.to_thread(self._port.holder, process.pid, self._mark)
        return Holder.ENGINE if trusted and holder is Holder.UNSEEN else holder

    def _refuse_if_stopped(self) -> None:
        if self._stopped:
            raise EngineFailed("it was stopped before it was ready.")

    def _end(self) -> None:
        if self._process is None:
            return
        family = family_of(self._process.pid, self._mark)
        self._process.stop(_GRACE)
        for process in family:  # A server that made itself a daemon is in neither its group nor its tree.
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._unread, self._process = self.new_output(), None

    async def _is_healthy(self, session: aiohttp.ClientSession) -> bool | None:
        """None if nothing answers."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with session.get(f"http://127.0.0.1:{self._port.number}/health", allow_redirects=False) as response:
                return response.status == 200
        return None

    def _program(self, name: str, folder: Path) -> str:
        """Programs of owed's own environment are found too, since a run needs no activated environment."""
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
        environment = {"PYTHONUNBUFFERED": "1", **inherited_environment(), MARK: self._mark}
        # Ray holds its workers to one thread, which would starve an engine on the CPU.
        environment.pop("OMP_NUM_THREADS", None)
        if launch.engine != "command":
            # An engine runs other programs of its environment, such as ninja to build kernels.
            folder, path = os.path.dirname(program), environment.get("PATH", os.defpath)
            if "/" in launch.command[0] or folder == os.path.dirname(sys.executable):
                environment["PATH"] = os.pathsep.join([folder, path])
            if not launch.gpus:  # Otherwise it may take a GPU that another replica holds.
                environment["CUDA_VISIBLE_DEVICES"] = ""
        return environment | dict(launch.environment)

    def _log(self, most: int) -> str:
        return redact(self._process.output(most), self._secrets) if self._process else ""

    def _explain(self, what: str) -> EngineExit:
        lines = self._log(8000).strip().splitlines()[-_QUOTED_LINES:]
        if not lines:
            silent = f"{what}, and printed nothing."
            return EngineExit(silent, silent)
        text = "\n".join([f"{what}. The end of its log:", *(f"    {line[:400]}" for line in lines)])
        if any(sign in text for sign in ("No such file", "not found", "No module named")):
            text += "\nAn engine starts among only the files that its identity covers: list any other in depends_on."
        return EngineExit(f"{what}.", text)

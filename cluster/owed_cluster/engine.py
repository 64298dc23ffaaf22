"""An engine as a subprocess on a loopback port."""

import asyncio
import contextlib
import os
import shutil
import socket
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import aiohttp

from owed_runner.models import weights
from owed_runner.models.engines import ENGINES
from owed_runner.models.engines.base import PORT
from owed_runner.models.serving import Launch
from owed_runner.plugins.files import lay_out
from owed_runner.plugins.tether import Tethered, inherited_environment, scratch_folder
from owed_runner.sweep.environment import redact

_GRACE = 3.0
_KEPT_LOG = 1 << 20
_QUOTED_LINES = 12


class EngineFailed(Exception):
    """It will not serve, and starting it again would not help."""


class EngineProcess:
    def __init__(self, launch: Launch, secrets: Mapping[str, str]) -> None:
        self._launch, self._secrets = launch, secrets
        self._port = _free_port()
        self._scratch = scratch_folder("engine")
        self._process: Tethered | None = None

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self._port}/v1"

    async def start(self) -> None:
        """Returns once /health gives 200."""
        launch = self._launch
        if launch.weights and (why := await asyncio.to_thread(weights.mismatch, launch.weights)):
            raise EngineFailed(f"{why}.")
        folder = lay_out(launch.files, self._scratch / "files")
        command = [argument.replace(PORT, str(self._port)) for argument in launch.command]
        command[0] = self._program(command[0], folder)
        self._process = Tethered(command, folder, self._environment(), self._scratch / "log")
        deadline = time.monotonic() + launch.startup_timeout
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
            while not await self._is_healthy(session):
                if why := self.death():
                    raise EngineFailed(why)
                if time.monotonic() > deadline:
                    late = f"{launch.engine} was not ready in {launch.startup_timeout:g} s (startup_timeout)"
                    raise EngineFailed(self._with_log(late))
                await asyncio.sleep(0.05)

    def death(self) -> str | None:
        """How it ended, with its last words, or None while it runs."""
        ending = self._process and self._process.ending()
        return self._with_log(f"its engine {ending}") if ending else None

    def new_output(self) -> str:
        """What it has printed since the last call."""
        return redact(self._process.new_lines(_KEPT_LOG), self._secrets) if self._process else ""

    def cpu_seconds(self) -> float:
        return self._process.cpu_seconds() if self._process else 0.0

    def stop(self) -> str:
        """End it, and give the rest of what it printed."""
        if self._process:
            self._process.stop(_GRACE)
        log = self.new_output()
        self._process = None
        shutil.rmtree(self._scratch, ignore_errors=True)
        return log

    async def _is_healthy(self, session: aiohttp.ClientSession) -> bool:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with session.get(f"http://127.0.0.1:{self._port}/health", allow_redirects=False) as response:
                return response.status == 200
        return False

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

    def _environment(self) -> dict[str, str]:
        environment = {"PYTHONUNBUFFERED": "1", **inherited_environment()}
        # Ray holds its workers to one thread, which would starve an engine on the CPU.
        environment.pop("OMP_NUM_THREADS", None)
        return environment | dict(self._launch.environment)

    def _log(self, most: int) -> str:
        return redact(self._process.output(most), self._secrets) if self._process else ""

    def _with_log(self, what: str) -> str:
        lines = self._log(8000).strip().splitlines()[-_QUOTED_LINES:]
        if not lines:
            return f"{what}, and printed nothing."
        text = "\n".join([f"{what}. The end of its log:", *(f"    {line[:400]}" for line in lines)])
        if any(sign in text for sign in ("No such file", "not found", "No module named")):
            text += "\nAn engine starts among only the files that its identity covers: list any other in depends_on."
        return text


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port

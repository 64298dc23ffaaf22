"""The owner's side of plugins/forking.py: start a trial's process, talk with it, and end it."""

import asyncio
import contextlib
import pickle
import shutil
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass

from owed_runner.plugins.code import Code
from owed_runner.plugins.fork_server import ForkRole, Raised
from owed_runner.plugins.isolation import LOAD_TIMEOUT, start_plugin
from owed_runner.processes.supervisor import DONE

_END_SECONDS = 10
_KEPT_LOG = 1 << 20


@dataclass(frozen=True)
class Died:
    code: int | None
    """Negative for a signal, and None if even its supervisor is gone."""

    def __str__(self) -> str:
        if self.code is None:
            return "its process was lost"
        return (
            f"its process exited with code {self.code}"
            if self.code >= 0
            else f"its process was killed by signal {-self.code}"
        )


class Fork:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self.inbox: asyncio.Queue[object] = asyncio.Queue()
        """What it says, and in the end Returned, Raised or Died."""

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(4) + data)  # As multiprocessing frames it.


class ForkServer:
    def __init__(self, code: Code, duty: ForkRole) -> None:
        self._process, self._link, self._scratch = start_plugin(code, "owed_runner.plugins.fork_server", duty)
        self._loading = asyncio.create_task(self._load())

    @property
    def has_died(self) -> bool:
        return self._loading.done() and self._process.ending() is not None

    def new_output(self) -> str:
        return self._process.new_lines(_KEPT_LOG)

    def close(self) -> None:
        self._loading.cancel()
        self._process.stop()
        self._link.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    @contextlib.asynccontextmanager
    async def fork(self, argument: object, folder: int, has_model: bool = False) -> AsyncIterator[Fork]:
        """On leaving, it and all that it started are gone. `folder` is a descriptor of the trial's."""
        failure = await asyncio.shield(self._loading)
        (link, its_link), (leash, its_leash) = socket.socketpair(), socket.socketpair()
        with its_link, its_leash, contextlib.suppress(OSError):  # The leash then closes, which says so.
            if not failure:
                socket.send_fds(self._link, [b"."], [its_link.fileno(), its_leash.fileno(), folder])
        reader, writer = await asyncio.open_connection(sock=link)
        deaths, rein = await asyncio.open_connection(sock=leash)
        fork = Fork(writer)
        if failure:
            fork.inbox.put_nowait(failure)
        fork.send((argument, has_model))
        listening, watching = asyncio.create_task(_listen(reader, fork)), asyncio.create_task(_watch(deaths, fork))
        try:
            yield fork
        finally:
            if not rein.is_closing():
                rein.write(DONE)
            await asyncio.wait([watching], timeout=_END_SECONDS)
            for task, stream in ((listening, writer), (watching, rein)):
                task.cancel()
                stream.transport.abort()

    async def _load(self) -> Raised | None:
        reader, writer = await asyncio.open_connection(sock=self._link.dup())
        try:
            failure = await asyncio.wait_for(_read(reader), LOAD_TIMEOUT)
            return failure if isinstance(failure, Raised) else None
        except (TimeoutError, EOFError, OSError):
            return Raised(
                f"it doesn't load: {self._process.output(400).strip() or 'it never finished'}", every_time=True
            )
        finally:
            writer.close()
            self._link.setblocking(True)


async def _read(reader: asyncio.StreamReader) -> object:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))


async def _listen(reader: asyncio.StreamReader, fork: Fork) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            fork.inbox.put_nowait(await _read(reader))


async def _watch(deaths: asyncio.StreamReader, fork: Fork) -> None:
    """Ends when the supervisor has."""
    with contextlib.suppress(OSError):
        if line := await deaths.readline():
            fork.inbox.put_nowait(Died(int(line)))
            await deaths.read()
    fork.inbox.put_nowait(Died(None))

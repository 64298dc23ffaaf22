"""The owner's side of fork_server.py: starting a trial's process, exchanging messages with it, and ending it."""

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
from owed_runner.processes import clock
from owed_runner.processes.child import describe_exit
from owed_runner.processes.supervisor import DONE

_KILL_TIMEOUT = 10
_MAX_LOG_BYTES = 1 << 20


@dataclass(frozen=True)
class Died:
    """The trial's process ended without giving a result."""

    code: int | None
    """Negative for a signal, and None if even its supervisor is gone."""

    def __str__(self) -> str:
        if self.code is None:
            return "its process was lost"
        return f"its process {describe_exit(self.code)}"


class Fork:
    """The owner's connection to one running call of the function."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self.inbox: asyncio.Queue[object] = asyncio.Queue()
        """The agent's questions for its model, and in the end Returned, Raised or Died."""

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(4) + data)  # As multiprocessing frames it.


class ForkServer:
    """A running fork server for one function."""

    def __init__(self, code: Code, role: ForkRole) -> None:
        self._process, self._socket, self._scratch = start_plugin(code, "owed_runner.plugins.fork_server", role)
        self._loading = asyncio.create_task(self._load())

    @property
    def has_died(self) -> bool:
        return self._loading.done() and self._process.exit_description() is not None

    def new_output(self) -> str:
        """What the server and its forks have printed since the last call."""
        return self._process.new_lines(_MAX_LOG_BYTES)

    def close(self) -> None:
        self._loading.cancel()
        self._process.stop()
        self._socket.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    @contextlib.asynccontextmanager
    async def fork(self, argument: object, folder: int, has_model: bool = False) -> AsyncIterator[Fork]:
        """Call the function in a new fork. On leaving the block, the fork and all that it started are gone.

        `folder` is a descriptor of the trial's folder, which the supervisor removes if this process dies.
        """
        failure = await asyncio.shield(self._loading)
        (our_socket, its_socket), (control, its_control) = socket.socketpair(), socket.socketpair()
        # If the server is gone, the control socket closes, and the fork is reported as Died.
        with its_socket, its_control, contextlib.suppress(OSError):
            if not failure:
                socket.send_fds(self._socket, [b"."], [its_socket.fileno(), its_control.fileno(), folder])
        reader, writer = await asyncio.open_connection(sock=our_socket)
        control_reader, control_writer = await asyncio.open_connection(sock=control)
        fork = Fork(writer)
        if failure:
            fork.inbox.put_nowait(failure)
        fork.send((argument, has_model))
        listening, watching = (
            asyncio.create_task(_listen(reader, fork)),
            asyncio.create_task(_watch_supervisor(control_reader, fork)),
        )
        try:
            yield fork
        finally:
            if not control_writer.is_closing():
                control_writer.write(DONE)
            await asyncio.wait([watching], timeout=_KILL_TIMEOUT)
            for task, stream in ((listening, writer), (watching, control_writer)):
                task.cancel()
                stream.transport.abort()

    async def _load(self) -> Raised | None:
        reader, writer = await asyncio.open_connection(sock=self._socket.dup())
        try:
            failure = await clock.wait_for(_read(reader), LOAD_TIMEOUT)
            return failure if isinstance(failure, Raised) else None
        except (TimeoutError, EOFError, OSError):
            return Raised(
                f"it doesn't load: {self._process.log_tail(400).strip() or 'it never finished'}", every_time=True
            )
        finally:
            writer.close()
            self._socket.setblocking(True)


async def _read(reader: asyncio.StreamReader) -> object:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))


async def _listen(reader: asyncio.StreamReader, fork: Fork) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            fork.inbox.put_nowait(await _read(reader))


async def _watch_supervisor(control_reader: asyncio.StreamReader, fork: Fork) -> None:
    """Pass on the worker's exit code. Returns when the supervisor has exited, and so has killed the whole trial."""
    with contextlib.suppress(OSError):
        if line := await control_reader.readline():
            fork.inbox.put_nowait(Died(int(line)))
            await control_reader.read()
    fork.inbox.put_nowait(Died(None))

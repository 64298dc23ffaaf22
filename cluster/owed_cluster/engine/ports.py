"""Choosing a loopback port for an engine, and checking that what listens on it is that engine."""

import contextlib
import os
import re
import socket
from enum import Enum, auto

import psutil

from owed_runner.processes.tree import ProcessTree

_HOST = "127.0.0.1"
# A listener on any of these addresses takes connections to _HOST.
_LOOPBACK_ADDRESSES = (_HOST, "0.0.0.0", "::", f"::ffff:{_HOST}")
_CONTAINER_CLIENTS = frozenset({"docker", "podman", "podman-remote", "nerdctl"})


class Listener(Enum):
    """Who listens on an engine's port."""

    NOBODY = auto()
    ENGINE = auto()
    OTHER = auto()
    MAYBE_CONTAINER = auto()
    """The command runs a container on this port, and nothing shows whether the listener is that container."""


class Port:
    """A free TCP port. The UDP port of the same number is held, so that no other replica on this node picks it."""

    def __init__(self) -> None:
        while True:
            self._reservation = socket.socket(type=socket.SOCK_DGRAM)
            with socket.socket() as probe:
                probe.bind((_HOST, 0))
                self.number: int = probe.getsockname()[1]
                try:
                    self._reservation.bind((_HOST, self.number))
                    return
                except OSError:
                    self._reservation.close()

    def release(self) -> None:
        self._reservation.close()

    def listener(self, engine: ProcessTree) -> Listener:
        """Find out who listens on the port, without sending it a request."""
        listener = self._look(engine)
        # A process that forks or exits between two of the listings can look like another's, so look again.
        return self._look(engine) if listener is Listener.OTHER else listener

    def _look(self, engine: ProcessTree) -> Listener:
        if not self._accepts():
            return Listener.NOBODY
        members = engine.members()
        listeners = self._listening_pids(members)
        if listeners and listeners <= {process.pid for process in members}:
            return Listener.ENGINE
        if not listeners and not self._accepts():
            return Listener.NOBODY
        if not any(self._runs_container(process) for process in members):
            return Listener.OTHER
        return Listener.ENGINE if self._is_published(members, listeners) else Listener.MAYBE_CONTAINER

    def _accepts(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            # A connection to a free port of the ephemeral range can meet itself.
            return probe.connect_ex((_HOST, self.number)) == 0 and probe.getsockname()[1] != self.number

    def _listening_pids(self, members: set[psutil.Process]) -> set[int | None]:
        """The listeners' ids, with None for another user's. Several can listen at once, and share the requests."""
        try:
            sockets = [(each.pid, each.status, each.laddr) for each in psutil.net_connections("tcp")]
        except psutil.AccessDenied:  # macOS shows a user only the sockets of a named process.
            sockets = []
            for process in members:
                with contextlib.suppress(psutil.Error):
                    sockets += [(process.pid, each.status, each.laddr) for each in process.net_connections("tcp")]
        return {
            pid
            for pid, status, address in sockets
            if status == psutil.CONN_LISTEN
            and address
            and address.port == self.number
            and address.ip in _LOOPBACK_ADDRESSES
        }

    def _runs_container(self, process: psutil.Process) -> bool:
        """Whether the process is a container client, such as docker, whose command line names this port."""
        words = _command_line(process)
        return any(os.path.basename(word) in _CONTAINER_CLIENTS for word in words[:2]) and self._is_named_in(words)

    def _is_published(self, members: set[psutil.Process], listeners: set[int | None]) -> bool:
        """Whether the listener is the engine's container, or a proxy to it.

        The container daemon starts those, so they are not in the engine's tree. But they are newer than the engine, and
        their command line names the port.
        """
        with contextlib.suppress(psutil.Error):
            since = min(process.create_time() for process in members)
            return any(
                process not in members
                and listeners <= {None, process.pid}
                and (process.info["create_time"] or 0) >= since
                and self._is_named_in(_command_line(process))
                for process in psutil.process_iter(["create_time"])
            )
        return False

    def _is_named_in(self, words: list[str]) -> bool:
        return any(re.search(rf"(?<!\w){self.number}(?!\w)", word) for word in words)


def _command_line(process: psutil.Process) -> list[str]:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []

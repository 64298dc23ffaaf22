"""A loopback port for an engine, and proof that what listens on it is that engine."""

import contextlib
import os
import re
import socket
from enum import Enum, auto

import psutil

MARK = "OWED_ENGINE"
"""The environment variable that tells an engine's processes from all others, also once they have left its tree."""

_HOST = "127.0.0.1"
_REACHED = (_HOST, "0.0.0.0", "::", f"::ffff:{_HOST}")
_CONTAINER_CLIENTS = frozenset({"docker", "podman", "podman-remote", "nerdctl"})


class Holder(Enum):
    NOBODY = auto()
    ENGINE = auto()
    STRANGER = auto()
    UNSEEN = auto()
    """The command runs a container on this port, and nothing shows whether the listener is that container."""


class Port:
    """A free TCP port. The UDP port of the same number is held, so no other replica on this node picks it."""

    def __init__(self) -> None:
        while True:
            self._claim = socket.socket(type=socket.SOCK_DGRAM)
            with socket.socket() as probe:
                probe.bind((_HOST, 0))
                self.number: int = probe.getsockname()[1]
                try:
                    self._claim.bind((_HOST, self.number))
                    return
                except OSError:
                    self._claim.close()

    def release(self) -> None:
        self._claim.close()

    def holder(self, leader: int, mark: str) -> Holder:
        """`leader` is the engine's first process, which leads its session."""
        holder = self._look(leader, mark)
        # A process that forks or exits between two of the listings looks like a stranger, once.
        return self._look(leader, mark) if holder is Holder.STRANGER else holder

    def _look(self, leader: int, mark: str) -> Holder:
        if not self._accepts():
            return Holder.NOBODY
        family = family_of(leader, mark)
        listeners = self._listeners(family)
        if listeners and listeners <= {process.pid for process in family}:
            return Holder.ENGINE
        if not listeners and not self._accepts():
            return Holder.NOBODY
        if not any(self._runs_container(process) for process in family):
            return Holder.STRANGER
        return Holder.ENGINE if self._is_published(family, listeners) else Holder.UNSEEN

    def _accepts(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            # A connection to a free port of the ephemeral range can meet itself.
            return probe.connect_ex((_HOST, self.number)) == 0 and probe.getsockname()[1] != self.number

    def _listeners(self, family: list[psutil.Process]) -> set[int | None]:
        """None stands for another user's process. Several can listen at once, and would share the requests."""
        try:
            sockets = [(each.pid, each.status, each.laddr) for each in psutil.net_connections("tcp")]
        except psutil.AccessDenied:  # macOS shows a user only the sockets of a named process.
            sockets = []
            for process in family:
                with contextlib.suppress(psutil.Error):
                    sockets += [(process.pid, each.status, each.laddr) for each in process.net_connections("tcp")]
        return {
            pid
            for pid, status, address in sockets
            if status == psutil.CONN_LISTEN and address and address.port == self.number and address.ip in _REACHED
        }

    def _runs_container(self, process: psutil.Process) -> bool:
        words = _command_line(process)
        return any(os.path.basename(word) in _CONTAINER_CLIENTS for word in words[:2]) and self._is_named_in(words)

    def _is_published(self, family: list[psutil.Process], listeners: set[int | None]) -> bool:
        """A daemon starts a container's server or proxy, so it is no descendant. But it is new, and told the port."""
        with contextlib.suppress(psutil.Error):
            since = min(process.create_time() for process in family)
            return any(
                process not in family
                and listeners <= {None, process.pid}
                and (process.info["create_time"] or 0) >= since
                and self._is_named_in(_command_line(process))
                for process in psutil.process_iter(["create_time"])
            )
        return False

    def _is_named_in(self, words: list[str]) -> bool:
        return any(re.search(rf"(?<!\w){self.number}(?!\w)", word) for word in words)


def family_of(leader: int, mark: str) -> list[psutil.Process]:
    """The processes in the leader's session or below it, and those that inherited its mark."""
    below: list[psutil.Process] = []
    with contextlib.suppress(psutil.Error):
        below = psutil.Process(leader).children(recursive=True)
    family = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process in below or os.getsid(process.pid) == leader or process.environ().get(MARK) == mark:
                family.append(process)
    return family


def _command_line(process: psutil.Process) -> list[str]:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []

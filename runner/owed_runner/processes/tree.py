"""Finding and killing a process tree: a command, and every process that it has started.

The command is started as the leader of a new session. No single test finds all that it goes on to start, so a process
belongs to the tree if any of these holds:

- It is in the leader's session. This finds orphans.
- It has the tree's mark in its environment. This finds daemons, which leave both the session and their parent.
- It descends from a member. This finds a child that has started a session of its own.
- It was a member at an earlier look, so killing a parent does not hide its children.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence

import psutil

MARK = "OWED_PROCESS_TREE"
"""The environment variable that holds a tree's mark."""

_KILL_SECONDS = 5.0


class ProcessTree:
    """The processes of one command. The process that asks is never a member, so a leader can kill the rest."""

    def __init__(self, leader: int | None, mark: str | None = None, started: float | None = None) -> None:
        """Create it before the leader is waited for, or give `started` from a tree that was.

        `leader` is the id of the session's leader, or None if the tree is known only by its mark.
        """
        self.leader, self.mark = leader, mark
        self.started = _start_time(leader) if started is None and leader else started
        """When the leader started. It tells the leader from a later process that is given the same id."""
        self._seen: set[psutil.Process] = set()

    def members(self) -> set[psutil.Process]:
        """Look for the members, counting those that have exited and not been waited for."""
        found = self._roots() | {process for process in self._seen if process.is_running()}
        is_leader = self.leader == os.getpid()
        self._seen = found = found | _descendants((found | {psutil.Process()}) if is_leader else found)
        return found

    def terminate(self) -> None:
        """Ask the leader's process group to exit, after noting the members for a later `kill`."""
        self.members()
        self._signal_leaders_group(signal.SIGTERM)

    def kill(self) -> None:
        """Send SIGKILL to every member. They may take a moment to go."""
        self._kill(self.members)

    def _kill(self, find: Callable[[], set[psutil.Process]]) -> None:
        # A signal to a group reaches all of it at once, so a fork bomb can't outrun it. The group is stopped for the
        # search, and killed only afterwards, because the search follows links from parent to child.
        self._signal_leaders_group(signal.SIGSTOP)
        try:
            found = find()
        finally:
            self._signal_leaders_group(signal.SIGKILL)
        killed: set[psutil.Process] = set()
        deadline = time.monotonic() + _KILL_SECONDS
        while found:
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            killed |= found
            # A member outside the group may have forked in the meantime.
            found = find() - killed if time.monotonic() < deadline else set()

    def _roots(self) -> set[psutil.Process]:
        """The processes that are in the session or have the mark."""
        session, found = self._session(), set()
        for pid, its_session in _candidates(session):
            with contextlib.suppress(psutil.Error, OSError):
                if its_session == session or (self.mark and psutil.Process(pid).environ().get(MARK) == self.mark):
                    found.add(psutil.Process(pid))
        return found

    def _session(self) -> int | None:
        """The id of the session and of the leader's group, or None if another process has since been given it."""
        if self.leader is None or (started := _start_time(self.leader)) is None:
            return self.leader
        return self.leader if self.started is not None and abs(started - self.started) < 1 else None

    def _signal_leaders_group(self, number: int) -> None:
        if (group := self._session()) and group != os.getpgrp():
            signal_group(group, number)


def kill_in_order(trees: Sequence[ProcessTree], grace: float) -> None:
    """Kill the trees and wait until they are gone, letting nested owners clean up first.

    Each tree's session and marked processes are killed at once. The other members get `grace` seconds to exit by
    themselves, since one may be a trial's supervisor, which removes the trial's folder when its owner dies.
    """
    for tree in trees:
        tree.members()
        tree._kill(tree._roots)
    _wait_until_gone(trees, grace)
    for tree in trees:
        tree.kill()
    _wait_until_gone(trees, _KILL_SECONDS)


def signal_group(group: int, number: int) -> None:
    """Signal a process group, unless it is gone or is another user's."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _wait_until_gone(trees: Sequence[ProcessTree], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for tree in trees:
        for process in tree.members():
            while _is_alive(process) and time.monotonic() < deadline:
                time.sleep(0.01)


def _candidates(session: int | None = None) -> Iterable[tuple[int, int]]:
    """The id and session of every process that could be a member. This look is cheap, and spares slower ones.

    A process can leave its session only for a new one, so no member is in the kernel's session (0), nor in ours unless
    ours is the tree's `session`.
    """
    me, excluded = os.getpid(), {0, os.getsid(0)} - {session}
    for pid in psutil.pids():
        try:
            if (its_session := os.getsid(pid)) not in excluded and pid != me:
                yield pid, its_session
        except OSError:
            continue


def _descendants(ancestors: set[psutil.Process]) -> set[psutil.Process]:
    """Find them all in one pass, where psutil's `children` would read every process again for each ancestor."""
    if not any(map(_is_alive, ancestors)):
        return set()
    known = {process.pid for process in ancestors}
    children: dict[int, list[psutil.Process]] = {}
    for pid, _ in _candidates():
        if pid not in known:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                children.setdefault(process.ppid(), []).append(process)
    found, parents = set(), list(known)
    while parents:
        for child in children.pop(parents.pop(), ()):
            found.add(child)
            parents.append(child.pid)
    return found


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _start_time(pid: int) -> float | None:
    """Seconds from boot to the process's start, which setting the clock does not change. None if there is none."""
    with contextlib.suppress(psutil.Error):
        booted = psutil.boot_time()
        return float(psutil.Process(pid).create_time() - booted)
    return None

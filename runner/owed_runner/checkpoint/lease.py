"""lease.json: a lock with a heartbeat, which keeps a second driver from paying for the same answers.

Correctness never depends on it. Two drivers at once could repeat a call, but can't damage a run.
"""

import contextlib
import getpass
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgspec
import psutil

from owed_loaders.errors import InputError, StoreError
from owed_loaders.store import Store

NAME = "lease.json"
HEARTBEAT = 2.5
"""Seconds between renewals."""
STALE_AFTER = 30.0
"""A lease that is not renewed for this many seconds may be taken over."""
_POLL_SECONDS = 0.25
log = logging.getLogger("owed")


class Holder(msgspec.Struct, frozen=True):
    """The contents of lease.json: the process that holds the lease, and its latest heartbeat."""

    token: str
    user: str
    host: str
    pid: int
    pid_space: str
    """Equal for two processes only if they share a pid namespace. In containers, a host name doesn't show that."""
    process_age: float
    """When the process started, in seconds from boot. It tells the holder from a later process with the same pid."""
    since: str
    beat: int = 0
    beat_at: float = 0.0
    """The time of the last heartbeat. It is by the holder's clock, so no takeover is ever decided by it."""

    def __str__(self) -> str:
        return f"{self.user} on {self.host} (pid {self.pid}, since {self.since})"

    def is_dead_here(self) -> bool:
        """Whether the holder ran on this machine and has ended. False if that can't be told from here."""
        if self.pid_space != _pid_space():
            return False
        try:
            process = psutil.Process(self.pid)
            return process.status() == psutil.STATUS_ZOMBIE or abs(_age(process) - self.process_age) > 2
        except psutil.NoSuchProcess:
            return True
        except psutil.Error:
            return False


class Lease:
    """A context manager that takes a run's lease, and renews it from a thread.

    Entering raises InputError if a live driver holds it, and setting `cancelled` ends the wait to find that out.
    `on_lost` is called, from the thread, if another driver takes the lease.
    """

    def __init__(self, store: Store, on_lost: Callable[[str], None], cancelled: threading.Event) -> None:
        self._store, self._on_lost, self._cancelled = store, on_lost, cancelled
        self._holder = _this_process()
        self._version: str | None = None
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, name="owed-lease", daemon=True)

    @property
    def held(self) -> bool:
        """False if the wait for it was cancelled, or it has been lost."""
        return self._version is not None

    def __enter__(self) -> Self:
        while not self.held and not self._cancelled.is_set():
            found = self._store.get_versioned(NAME)
            if found is None or self._is_abandoned(*found):
                self._version = self._store.swap(NAME, msgspec.json.encode(self._holder), found[1] if found else None)
        if self.held:
            self._heartbeat_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        if self._heartbeat_thread.is_alive():
            self._heartbeat_thread.join()
        with contextlib.suppress(StoreError):  # It then lapses by itself.
            if self.held and (holder := _parsed(self._store.get(NAME))) and holder.token == self._holder.token:
                self._store.delete(NAME)

    def _is_abandoned(self, data: bytes, version: str) -> bool:
        """Watch the holder's heartbeat, and return True if it has stopped. Raises InputError if it goes on.

        Only this machine's clock is used, so clocks need not agree.
        """
        holder = _parsed(data)
        if holder is None or holder.is_dead_here():
            return True
        log.info("The run is leased to %s. Watching for up to %.0f s to see if it is alive.", holder, STALE_AFTER)
        deadline = time.monotonic() + STALE_AFTER
        while time.monotonic() < deadline and not holder.is_dead_here():
            if self._cancelled.wait(_POLL_SECONDS) or (now := self._store.get_versioned(NAME)) is None:
                return False
            if now[1] != version:
                raise InputError(
                    f"{self._store.location} is being run by {_parsed(now[0]) or holder}. "
                    "Wait for it to end, or stop it, and run again."
                )
        log.info("It is not. Taking over.")
        return True

    def _send_heartbeats(self) -> None:
        while self.held and not self._released.wait(HEARTBEAT):
            self._holder = msgspec.structs.replace(self._holder, beat=self._holder.beat + 1, beat_at=time.time())
            with contextlib.suppress(StoreError):  # The writer reports a store that is down.
                self._renew()

    def _renew(self) -> None:
        if version := self._store.swap(NAME, msgspec.json.encode(self._holder), self._version):
            self._version = version
            return
        found = self._store.get_versioned(NAME)
        other = _parsed(found[0]) if found else None
        if other is None or other.token == self._holder.token:
            # It was deleted, or a renewal that seemed to fail was stored after all.
            version = self._store.swap(NAME, msgspec.json.encode(self._holder), found[1] if found else None)
            self._version = version or self._version
        else:
            self._version = None
            self._on_lost(f"the lease was taken by {other}")


def live_holder(store: Store) -> Holder | None:
    """Return who seems to be working on a run. It doesn't wait for a heartbeat, so it trusts the holder's clock."""
    holder = _parsed(store.get(NAME))
    return holder if holder and not holder.is_dead_here() and time.time() - holder.beat_at < STALE_AFTER else None


def _parsed(data: bytes | None) -> Holder | None:
    try:
        return msgspec.json.decode(data or b"", type=Holder)
    except (msgspec.DecodeError, UnicodeError):
        return None


def _this_process() -> Holder:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    since = datetime.now(UTC).isoformat(timespec="seconds")
    age = _age(psutil.Process())
    return Holder(
        os.urandom(8).hex(), user, socket.gethostname(), os.getpid(), _pid_space(), age, since, 0, time.time()
    )


def _age(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _pid_space() -> str:
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()

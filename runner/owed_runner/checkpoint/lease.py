"""lease.json: a lock with a heartbeat, which keeps a second driver from paying for the same answers.

A newcomer takes a lease that has not been renewed for `STALE_AFTER` seconds. A holder can miss that, if it is paused or
cut off from the store. So once a heartbeat is overdue, it buys nothing and writes no shared file until it has renewed
the lease again. The records never depend on the lease: two drivers at once could repeat a call, but can't lose an
answer.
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
from typing import NoReturn, Self

import msgspec
import psutil

from owed_loaders.errors import InputError, StoreError
from owed_loaders.store import Store
from owed_runner.checkpoint.guarded_store import LeaseLost
from owed_runner.checkpoint.retry import WRITE_RETRY_SECONDS

NAME = "lease.json"
HEARTBEAT = 2.5
"""Seconds between renewals."""
STALE_AFTER = 30.0
"""A lease that is not renewed for this many seconds may be taken over."""
_OVERDUE_AFTER = 1.5
"""How many seconds late a heartbeat may be."""
_POLL_SECONDS = 0.25
_TRIES_TO_TAKE, _TRIES_TO_CONFIRM = 8, 3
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
    `on_lost` is called, from any thread, if the lease is taken or deleted, or can't be renewed for minutes.
    `is_superseded` says whether another driver has begun an attempt since this one read the run.
    """

    def __init__(
        self,
        store: Store,
        on_lost: Callable[[str], None],
        cancelled: threading.Event,
        is_superseded: Callable[[], bool] = lambda: False,
    ) -> None:
        self._store, self._on_lost, self._cancelled, self._is_superseded = store, on_lost, cancelled, is_superseded
        self._holder = _this_process()
        self._taken = False
        self.why_lost: str | None = None
        self._renewal_began = self._renewal_ended = _clocks()
        """When the last successful renewal began and ended."""
        self._renewing = threading.Lock()
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, name="owed-lease", daemon=True)

    @property
    def held(self) -> bool:
        """False if the wait for it was cancelled, or it is known to be lost."""
        return self._taken and self.why_lost is None

    @property
    def is_confirmed(self) -> bool:
        """Whether the heartbeat is on time, so that this driver may rely on the lease. This never blocks."""
        return self.held and not self._may_be_stale and _since(self._renewal_ended) < HEARTBEAT + _OVERDUE_AFTER

    @property
    def _may_be_stale(self) -> bool:
        """Whether another driver could soon take the lease. The margin is for a write that is under way."""
        return _since(self._renewal_began) >= STALE_AFTER / 2

    def confirm(self) -> None:
        """Renew the lease unless it is confirmed. Raises LeaseLost, or StoreError if the store can't say."""
        for _ in range(_TRIES_TO_CONFIRM):
            if self.is_confirmed:
                return
            self.renew()
        if not self.is_confirmed:
            raise self._too_slow()

    def renew(self) -> None:
        """Send a heartbeat now. Raises LeaseLost, or StoreError if the store can't say."""
        with self._renewing:
            began = _clocks()
            if not self._write(self._own_version()):
                self._own_version()
                raise StoreError(f"{self._store.location}/{NAME} changed while it was being renewed.")
            # A pause between that read and that write can hide a driver that came and went.
            if self._may_be_stale and self._is_superseded():
                self._lose("the lease was taken by another driver")
            self._renewal_began, self._renewal_ended = began, _clocks()

    def __enter__(self) -> Self:
        if version := self._take():
            self._taken = True
            try:
                self._check_conditional_writes(version)
            except BaseException:
                self.__exit__()
                raise
            self._heartbeat_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        if self._heartbeat_thread.is_alive():
            self._heartbeat_thread.join()
        with contextlib.suppress(StoreError):  # It then lapses by itself.
            if self._taken and (holder := _parsed(self._store.get(NAME))) and holder.token == self._holder.token:
                self._store.delete(NAME)

    def _take(self) -> str | None:
        """Return the version of the lease that it wrote, or None if it was cancelled."""
        for _ in range(_TRIES_TO_TAKE):
            found = self._store.get_versioned(NAME)
            if not self._cancelled.is_set() and (found is None or self._is_abandoned(*found)):
                self._renewal_began = _clocks()
                if version := self._write(found[1] if found else None):
                    return version
            if self._cancelled.wait(_POLL_SECONDS):
                return None
        raise StoreError(
            f"can't take the lease of {self._store.location}: {NAME} changed under each of {_TRIES_TO_TAKE} tries. "
            "Check that nothing else writes it, and that no cache stands before the store."
        )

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

    def _check_conditional_writes(self, first_version: str) -> None:
        """Renew the lease, and then try two writes that the store must refuse.

        If the store accepts one, that write is only an extra heartbeat.
        """
        self.renew()
        false_conditions = {"If-None-Match": None, "If-Match": first_version}
        if ignored := [header for header, version in false_conditions.items() if self._write(version)]:
            log.warning(
                "The store %s ignores conditional writes (%s), so two drivers that start together can both take the "
                "lease and pay for the same answers. Start one at a time.",
                self._store.location,
                " and ".join(ignored),
            )

    def _send_heartbeats(self) -> None:
        failing_since, has_warned = None, False
        with contextlib.suppress(LeaseLost):
            while not self._released.wait(HEARTBEAT):
                try:
                    self.renew()
                    if self._may_be_stale:
                        raise self._too_slow()
                    failing_since, has_warned = None, False
                except LeaseLost:
                    raise
                except StoreError as error:
                    if failing_since is None:
                        failing_since = time.monotonic()
                    elif time.monotonic() - failing_since > WRITE_RETRY_SECONDS:
                        self._lose(f"the lease could not be renewed for {WRITE_RETRY_SECONDS:.0f} s: {error}")
                    elif not (self.is_confirmed or has_warned):
                        log.warning("Nothing is bought until the lease is renewed: %s", error)
                        has_warned = True

    def _own_version(self) -> str:
        """Read the lease, and raise LeaseLost unless it is still this driver's.

        A conditional write alone can't tell: MinIO takes an If-Match for an object that is gone.
        """
        if self.why_lost:
            raise LeaseLost(self.why_lost)
        if (found := self._store.get_versioned(NAME)) is None:
            self._lose(f"the lease is gone: another driver took over and has ended, or {NAME} was deleted")
        if (holder := _parsed(found[0])) and holder.token != self._holder.token:
            self._lose(f"the lease was taken by {holder}")
        return found[1]

    def _write(self, version: str | None) -> str | None:
        self._holder = msgspec.structs.replace(self._holder, beat=self._holder.beat + 1, beat_at=time.time())
        return self._store.swap(NAME, msgspec.json.encode(self._holder), version)

    def _lose(self, why: str) -> NoReturn:
        self.why_lost = why
        self._on_lost(why)
        raise LeaseLost(why)

    def _too_slow(self) -> StoreError:
        return StoreError(
            f"the store {self._store.location} takes over {STALE_AFTER / 2:.0f} s to renew {NAME}. Check its server."
        )


def live_holder(store: Store) -> Holder | None:
    """Return who seems to be working on a run. It doesn't wait for a heartbeat, so it trusts the holder's clock."""
    holder = _parsed(store.get(NAME))
    return holder if holder and not holder.is_dead_here() and time.time() - holder.beat_at < STALE_AFTER else None


def _clocks() -> tuple[float, float]:
    """The monotonic clock stands still while a machine sleeps, and the wall clock can be set back, so both are read."""
    return time.monotonic(), time.time()


def _since(then: tuple[float, float]) -> float:
    return max(now - before for now, before in zip(_clocks(), then, strict=True))


def _parsed(data: bytes | None) -> Holder | None:
    try:
        return msgspec.json.decode(data or b"", type=Holder)
    except (msgspec.DecodeError, UnicodeError):
        return None


def user_name() -> str:
    """The login name of whoever runs this. A container's user may have none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def _this_process() -> Holder:
    since = datetime.now(UTC).isoformat(timespec="seconds")
    age = _age(psutil.Process())
    return Holder(
        os.urandom(8).hex(), user_name(), socket.gethostname(), os.getpid(), _pid_space(), age, since, 0, time.time()
    )


def _age(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _pid_space() -> str:
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()

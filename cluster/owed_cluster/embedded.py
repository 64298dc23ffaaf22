"""Connecting to Ray: a cluster by address, or one started here that listens on loopback and contacts nothing."""

import contextlib
import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from owed_loaders.errors import InputError
from owed_runner.processes.child import SCRATCH
from owed_runner.processes.reaper import reaper

# Ray reads this when it is imported. Under `uv run` it would upload the current folder and start workers through uv.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
# Its handler would abort the driver three seconds after a SIGTERM, in the middle of saving.
os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")

import ray
from ray._private import ray_constants, services, worker
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.job_config import JobConfig

from owed_cluster.idle_agents import without_agents

_OBJECT_STORE_BYTES = 512 << 20
_SYSTEM = {
    "enable_metrics_collection": False,
    # A batch is read once, so the object store would only keep its pages.
    "max_direct_call_object_size": 8 << 20,
}
_LONGEST_TEMP_PATH = 20
"""Ray names its sockets with some 85 bytes more than this, and a socket's path may have 107."""


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Must be entered and left on one thread: Ray's processes die with the thread that started them."""
    if ray.is_initialized():
        if address:
            raise InputError(f"--address {address}: this process is already connected to a Ray cluster. Drop it.")
        yield
        return
    with _cluster_at(address) if address else _embedded():
        yield


@contextlib.contextmanager
def _cluster_at(address: str) -> Iterator[None]:
    try:
        if address != "auto":  # Ray itself would try for many minutes.
            parts = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 6379), timeout=10).close()
        _init(address)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"--address {address}: can't join that Ray cluster ({cause}). Give its head's host:port."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _embedded() -> Iterator[None]:
    parent = tempfile.gettempdir()
    scratch = tempfile.mkdtemp(prefix="owed-", dir=parent if len(parent) <= _LONGEST_TEMP_PATH else "/tmp")
    settings = {
        # Despite its name, this is Ray's switch for binding to loopback, on any system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Loopback is shared with this machine's other users.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        # An engine inherits its actor's priority, and its memory is not Ray's to police.
        "RAY_worker_niceness": "0",
        "RAY_memory_monitor_refresh_ms": "0",
        SCRATCH: scratch,
    }
    forget_token = AuthenticationTokenLoader.instance().reset_cache
    with (
        reaper(scratch) as watch,
        _environment(settings),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        try:
            forget_token()
            with _only_what_is_needed(), _in_watched_sessions(watch):
                options = {"object_store_memory": _OBJECT_STORE_BYTES, "include_dashboard": False}
                _init("local", _temp_dir=scratch, _system_config=_SYSTEM, **options)
            yield
        finally:
            ray.shutdown()
            forget_token()


def _only_what_is_needed() -> contextlib.AbstractContextManager[object]:
    """The API server asks cloud metadata addresses which cloud it is on, and no setting stops that.

    Nothing here needs it, nor the autoscaler or the log relay, and leaving them out saves a second. If a later Ray
    renames one, this raises and nothing starts.
    """
    skipped = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), lambda *_, **__: None)
    return mock.patch.multiple(Node, **skipped)  # type: ignore[call-overload,no-any-return,unused-ignore]


def _in_watched_sessions(watch: Callable[[int], None]) -> contextlib.AbstractContextManager[object]:
    """In sessions of their own, Ray's processes can all be found, and a signal to the driver's group spares them."""
    popen = services.ConsolePopen

    def start(command: list[str], **options: Any) -> object:
        process = popen(without_agents(command), start_new_session=True, **options)
        watch(process.pid)
        return process

    return mock.patch.object(services, "ConsolePopen", start)


def _init(address: str, **options: object) -> None:
    logging.getLogger("ray").setLevel(logging.ERROR)
    # Ray would tell of a dead actor on standard output, which is for the command's result.
    worker._worker_logs_enabled = False
    ray.init(address, job_config=_JobConfig(), log_to_driver=False, configure_logging=False, **options)  # type: ignore[arg-type]


class _JobConfig(JobConfig):
    def _serialize(self) -> str:
        """Ray puts the current folder first on its workers' path, where a user's numbers.py would hide Python's."""
        self._py_driver_sys_path = []
        return super()._serialize()


@contextlib.contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)

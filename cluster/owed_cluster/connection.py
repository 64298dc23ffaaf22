"""Importing Ray and connecting this process to a cluster, through Ray's public API.

Import this module before Ray, which reads several settings only when it is imported.
"""

import contextlib
import logging
import os
import socket
import sys
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from owed_loaders.errors import InputError


@contextlib.contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Sets these environment variables and then restores them. Changes to any others are kept."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)


# Under `uv run`, Ray would upload the current folder and start its workers through uv. It is too late to stop that
# if the program has already imported Ray.
if "ray" not in sys.modules:
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
# Ray's handler would abort the driver three seconds after a SIGTERM, in the middle of saving.
os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")

# Even with log_to_driver=False, Ray reports dead actors and nodes on standard output, which is for the command's
# result. Those reports pass through its log deduplication, which is told here to skip every line.
with environment({"RAY_DEDUP_LOGS": "1", "RAY_DEDUP_LOGS_SKIP_REGEX": "^"}):
    import ray
    from ray.job_config import JobConfig


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Connects to the cluster at `address`, or else to an embedded one. A connection that already exists is kept.

    It must be entered and left on one thread, since the embedded Ray's processes die with the thread that started them.
    """
    if ray.is_initialized():
        if address:
            raise InputError(f"--address {address}: this process is already connected to a Ray cluster. Drop it.")
        yield
    elif address:
        with _cluster_at(address):
            yield
    else:
        from owed_cluster.embedded import embedded_ray  # Only this branch may depend on Ray's internals.

        with embedded_ray():
            yield


@contextlib.contextmanager
def _cluster_at(address: str) -> Iterator[None]:
    try:
        if address != "auto":  # Ray itself would retry a closed port for many minutes.
            parts = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 6379), timeout=10).close()
        init_ray(address)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"--address {address}: can't join that Ray cluster ({cause}). Give its head's host:port."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def init_ray(address: str, **options: Any) -> None:
    """Calls `ray.init` so that Ray logs only its errors, and relays nothing that its workers print."""
    logging.getLogger("ray").setLevel(logging.ERROR)
    ray.init(address, job_config=_job_config(), log_to_driver=False, configure_logging=False, **options)


def _job_config() -> JobConfig:
    """A job whose workers don't import from the current folder, where a user's numbers.py would hide Python's.

    Ray puts that folder first on the workers' path, except in a job that is marked as a client's. It also uploads
    nothing for such a job, so the mark is left off where a hook of Ray's may name a folder to upload.
    """
    uses_uv_hook = "UV" in os.environ and os.environ.get("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1").lower() in ("1", "true")
    return JobConfig.from_json({"client_job": not (uses_uv_hook or "RAY_RUNTIME_ENV_HOOK" in os.environ)})

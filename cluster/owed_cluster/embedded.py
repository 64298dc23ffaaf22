"""The embedded Ray: a cluster of one node, started for one attempt, that listens on loopback and contacts nothing.

A Slurm job's nodes are started in the same way, and listen on the addresses that they are given.

This is the only file that uses private names of Ray's, each for something that has no public setting. They are looked
up when the cluster starts, so that a Ray without them is refused before it has started a process.
"""

import contextlib
import os
import pkgutil
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from owed_cluster.connection import environment, init_ray  # isort: skip (it must be imported before Ray)

import ray

from owed_loaders.errors import InputError
from owed_runner.processes.child import SCRATCH, sigterm_blocked
from owed_runner.processes.reaper import reaper

TESTED_VERSIONS = ("2.58", "2.59", "2.60", "2.61")
"""The versions of Ray on which tests/e2e/test_network.py has passed. pyproject.toml allows the same ones."""

_START_API_SERVER = "ray._private.node.Node.start_api_server"
"""The API server asks cloud metadata addresses which cloud it is on, even without a dashboard or usage statistics."""
_START_LOG_MONITOR = "ray._private.node.Node.start_log_monitor"
"""It relays what workers print to the driver, which drops that. Its start takes a tenth of a short run's CPU time."""
_START_MONITOR = "ray._private.node.Node.start_monitor"
_MISSING_EXTRAS = "ray._private.utils.get_dashboard_dependency_error"
"""The autoscaler's monitor and the extras of the node's agent open servers for metrics, jobs and logs. None is used."""
_LISTENS_ON_NETWORK = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"
"""What Ray read from RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when this process imported it."""
_LOAD_CONFIG = "ray._raylet.Config.initialize"
_TOKEN_LOADER = "ray._raylet.AuthenticationTokenLoader"
_POPEN = "ray._private.services.ConsolePopen"
_GET_NODE, _GCS_CLIENT = "ray._private.services.get_node", "ray._raylet.GcsClient"
_NODE, _NODE_SETTINGS = "ray._private.node.Node", "ray._private.parameter.RayParams"
_PRIVATE_NAMES = (
    _NODE_SETTINGS,
    _GET_NODE,
    _GCS_CLIENT,
    _START_API_SERVER,
    _START_LOG_MONITOR,
    _START_MONITOR,
    _MISSING_EXTRAS,
    _LISTENS_ON_NETWORK,
    _LOAD_CONFIG,
    f"{_TOKEN_LOADER}.reset_cache",
    _POPEN,
)

_NO_AGENT_SERVERS = ("--dashboard_agent_listen_port=-1", "--metrics_agent_port=-1", "--metrics_export_port=-1")
"""Tells the raylet that its dashboard agent opens no port. Otherwise it waits to hear that, and aborts after 15 s."""

_OBJECT_STORE_BYTES = 512 << 20
_MOST_NODE_POLLS, _NODE_POLL_SECONDS = 500, 0.02
_LONGEST_TEMP_PATH = 16
"""The paths of Ray's sockets are some 90 bytes longer than this, and a socket's path may have 107."""


@contextlib.contextmanager
def embedded_ray() -> Iterator[None]:
    """Starts the cluster and connects to it. Its processes and files are removed even if this process is killed."""
    with _confined() as (_, watch):
        try:
            with _minimal_processes(watch), mock.patch(_GET_NODE, _prompt_get_node()):
                init_ray("local", object_store_memory=_OBJECT_STORE_BYTES, include_dashboard=False)
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def cluster_node(ip: str, gpus: int, cpus: int, head: str | None = None) -> Iterator[str]:
    """Starts a node on free ports, and gives its cluster's address. This process does not connect to it.

    With `head`, it joins that cluster, whose token must be in the environment. Otherwise it is the head of a new one,
    and puts a new token there.

    Slurm sends SIGTERM to all of a job's processes at once, and a driver can't save without its Ray. So the node's
    processes have that signal blocked, and end with this block. Engines, plug-ins and graded programs still get it.
    """
    with _confined(os.environ["RAY_AUTH_TOKEN"] if head else None) as (scratch, watch):
        sizes = {"num_gpus": gpus, "num_cpus": cpus, "object_store_memory": _OBJECT_STORE_BYTES}
        places = {"node_ip_address": ip, "gcs_address": head, "temp_dir": os.path.join(scratch, "ray")}
        settings = pkgutil.resolve_name(_NODE_SETTINGS)(
            **sizes, **places, dashboard_agent_listen_port=0, include_dashboard=False
        )
        with _minimal_processes(watch, block_sigterm=True):
            node = pkgutil.resolve_name(_NODE)(settings, head=head is None, shutdown_at_exit=False)
        yield node.gcs_address


@contextlib.contextmanager
def _confined(token: str | None = None) -> Iterator[tuple[str, Callable[[int], None]]]:
    """Sets this process up to start a node. It gives the node's folder, and a function that watches a process."""
    _check_ray()
    parent = tempfile.gettempdir()
    scratch = tempfile.mkdtemp(prefix="owed-", dir=parent if len(parent) <= _LONGEST_TEMP_PATH else "/tmp")
    with contextlib.ExitStack() as stack:
        watch = stack.enter_context(reaper(scratch))
        stack.callback(_reload_authentication)  # It runs once the environment has been restored.
        stack.enter_context(environment(_settings(scratch, token or secrets.token_hex(16))))
        stack.enter_context(mock.patch(_LISTENS_ON_NETWORK, False))
        _reload_authentication()
        yield scratch, watch


def _check_ray() -> None:
    """Refuses a Ray that might contact a cloud's metadata service, or listen on the network."""
    if ".".join(ray.__version__.split(".")[:2]) not in TESTED_VERSIONS:
        raise _refusal("this version has not been tested")
    for name in _PRIVATE_NAMES:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            raise _refusal(f"it has no {name}") from None


def _refusal(reason: str) -> InputError:
    return InputError(
        f"owed won't start Ray {ray.__version__} here, since it can't be sure of keeping it on loopback and away from "
        f"cloud metadata addresses: {reason}. Start a cluster yourself and give --address, or install a release of "
        f"Ray from {TESTED_VERSIONS[0]} to {TESTED_VERSIONS[-1]}."
    )


def _settings(scratch: str, token: str) -> dict[str, str]:
    return {
        # Despite its name, this is Ray's switch for binding to loopback unless it is given an address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_metrics_collection": "0",
        # Loopback is shared with this machine's other users.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        # In a KubeRay pod, this would label the node as part of a cluster that can grow.
        "RAY_NODE_TYPE_NAME": "",
        # An engine inherits its actor's priority, and its memory is not Ray's to police.
        "RAY_worker_niceness": "0",
        "RAY_memory_monitor_refresh_ms": "0",
        # A batch is read once, so it is sent with its call. The object store would only keep its pages in memory.
        "RAY_max_direct_call_object_size": str(8 << 20),
        "RAY_TMPDIR": scratch,
        SCRATCH: scratch,
    }


def _reload_authentication() -> None:
    """Ray keeps the first mode and token that it reads, but one process may use several clusters in turn."""
    pkgutil.resolve_name(_LOAD_CONFIG)("")
    pkgutil.resolve_name(_TOKEN_LOADER).instance().reset_cache()


@contextlib.contextmanager
def _minimal_processes(watch: Callable[[int], None], block_sigterm: bool = False) -> Iterator[None]:
    """Ray starts only the processes that are needed, each in a session of its own, which `watch` hands to the reaper.

    The reaper can then find all of their descendants, and a signal to the driver's process group spares them, so the
    driver can still save its work.
    """
    popen = pkgutil.resolve_name(_POPEN)

    def popen_in_session(command: list[str], **options: Any) -> object:
        if os.path.basename(command[0]) == "raylet":
            command = [*command, *_NO_AGENT_SERVERS]
        with sigterm_blocked(block_sigterm):
            process = popen(command, start_new_session=True, **options)
        watch(process.pid)
        process.terminate = process.kill  # They have nothing to save, and Ray would wait a second before killing them.
        return process

    with (
        mock.patch(_POPEN, popen_in_session),
        mock.patch(_START_API_SERVER),
        mock.patch(_START_LOG_MONITOR),
        mock.patch(_START_MONITOR),
        mock.patch(_MISSING_EXTRAS, return_value=ImportError("owed starts a minimal Ray")),
    ):
        yield


def _prompt_get_node() -> Callable[[str, str], object]:
    """Ray itself looks only once a second for the node that is starting."""
    get_node = pkgutil.resolve_name(_GET_NODE)

    def get_node_promptly(gcs_address: str, node_id: str) -> object:
        gcs = pkgutil.resolve_name(_GCS_CLIENT)(address=gcs_address)
        for _ in range(_MOST_NODE_POLLS):
            if gcs.get_all_node_info():
                break
            time.sleep(_NODE_POLL_SECONDS)
        return get_node(gcs_address, node_id)

    return get_node_promptly

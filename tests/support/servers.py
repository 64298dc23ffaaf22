"""Starting and awaiting processes."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(command, port, **environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=os.environ | environment, **quiet) as process:
        try:
            wait_until(lambda: listens(port) or process.poll() is not None, f"{command[0]} listens")
            assert process.poll() is None
            yield process
        finally:
            process.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_running(pid):
    try:
        return is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


def require(present, why):
    """Skip a test whose part is missing, except in CI, where nothing may be."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        # CI on a public host has no such folder. Where the folder is there, its files must be.
        (pytest.fail if (ROOT.parent / "shared").exists() else pytest.skip)(f"../shared/data/{name} is not here")
    return path

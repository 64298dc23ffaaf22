"""An engine is ready only when the listener on its port is its own."""

import asyncio
import contextlib
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from owed_cluster.engine.process import EngineFailed
from owed_runner.sweep.model_section import ModelSection
from support.endpoint import Endpoint
from support.servers import is_alive, server, wait_until

SERVE = shlex.join([sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory"])


class Stranger(Endpoint):
    """Healthy, and it notes each request. A connection that sends nothing is none."""

    def __init__(self, port):
        super().__init__(port)
        heard = self.heard = []

        class Handler(self.RequestHandlerClass):
            def parse_request(self):
                heard.append(self.raw_requestline)
                return super().parse_request()

        self.RequestHandlerClass = Handler


@pytest.fixture
def scene(tmp_path, engine_process):
    """Runs a shell script as the engine. It has the port in $1, and `serve PORT` serves /health and no /v1/models."""
    (tmp_path / "health").touch()

    @contextlib.contextmanager
    def run(script, name="wrapper", **keys):
        program = tmp_path / name
        program.write_text(f'#!/bin/sh\ncd {tmp_path}\nserve="{SERVE} ."\necho "$1" >> ports\n{script}\n')
        program.chmod(0o755)
        section = ModelSection(model="m", engine="command", command=[str(program), "{port}"], **keys)
        with ThreadPoolExecutor(1) as pool, engine_process(section, started=False) as process:
            yield process, pool.submit(asyncio.run, process.start())

    return run


@pytest.fixture
def port(tmp_path):
    """The port of the engine's nth start, once there is one."""

    def ports():
        return (tmp_path / "ports").read_text().split("\n")[:-1] if (tmp_path / "ports").exists() else []

    return lambda index: int(wait_until(lambda: ports()[index:], f"start {index}")[0])


def listener(port):
    (pid,) = {each.pid for each in psutil.net_connections() if each.status == "LISTEN" and each.laddr.port == port}
    return psutil.Process(pid)


@pytest.mark.parametrize(
    "script",
    [
        "exec $serve $1",
        "$serve $1 & wait",
        "env -i setsid $serve $1 & wait",
        "(env -i $serve $1 &); sleep 600",
        "(setsid $serve $1 &); sleep 600",
    ],
    ids=["itself", "child", "other session", "orphan", "daemon"],
)
def test_a_server_behind_a_wrapper_is_the_engine_and_ends_with_it(scene, port, script):
    with scene(script) as (process, start):
        start.result()
        assert process.base_url == f"http://127.0.0.1:{port(0)}/v1"
        running = listener(port(0))

    wait_until(lambda: not is_alive(running), "the server is gone")


@pytest.mark.parametrize(
    "first", ["sleep 600", "until [ -e taken ]; do sleep 0.01; done; exit 1"], ids=["loads", "dies"]
)
def test_a_stranger_on_the_port_is_asked_nothing_and_the_engine_moves(scene, port, tmp_path, first):
    script = f'echo "on $1"\nif [ $(wc -l < ports) = 1 ]; then {first}; fi\nexec $serve $1'
    with scene(script) as (process, start), Stranger(port(0)) as stranger:
        (tmp_path / "taken").touch()
        start.result()

        assert process.base_url == f"http://127.0.0.1:{port(1)}/v1" != stranger.url
        assert stranger.heard == []
        log = process.stop()
    assert (log.count(f"moves to {port(1)}"), log.count(f"on {port(1)}")) == (1, 1)


def test_an_engine_that_found_its_port_taken_gets_another_even_if_the_stranger_has_gone(scene, port):
    with scene('[ $(wc -l < ports) = 1 ] && echo "Address already in use" && exit 1\n$serve $1') as (process, start):
        start.result()
        assert process.base_url == f"http://127.0.0.1:{port(1)}/v1"


def test_strangers_on_every_port_stop_the_model(scene, port):
    with scene("sleep 600") as (_, start), contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(Stranger(port(index))) for index in range(4)]

        with pytest.raises(EngineFailed, match="a process that command did not start was listening"):
            start.result()
        assert [stranger.heard for stranger in strangers] == [[]] * 4


def test_a_server_that_a_container_daemon_starts_for_the_command_is_the_engine(scene, port, tmp_path):
    with (
        scene("sleep 600", name="docker") as (process, start),
        server([*shlex.split(SERVE), tmp_path, port(0)], port(0)),
    ):
        start.result()
        assert process.base_url == f"http://127.0.0.1:{port(0)}/v1"


def test_an_older_process_is_believed_to_forward_to_a_container_only_once_it_follows_it(scene, port):
    with scene("sleep 600", name="docker") as (process, start), Stranger(port(0)) as first, Stranger(port(1)) as second:
        start.result()
        assert (process.base_url, first.heard) == (second.url, [])


def test_a_server_that_is_not_healthy_is_not_ready(scene, tmp_path):
    (tmp_path / "health").unlink()
    with scene("exec $serve $1", startup_timeout=1) as (_, start), pytest.raises(EngineFailed, match="startup_timeout"):
        start.result()


def test_a_stop_ends_a_start_that_is_waiting(scene, port):
    with scene("sleep 600") as (process, start):
        port(0)
        process.stop()
        with pytest.raises(EngineFailed):
            start.result()

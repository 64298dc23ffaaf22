import os
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from owed_runner.processes.child import ChildProcess, sigterm_blocked
from owed_runner.processes.sandbox import Limits, Sandbox, SandboxError
from support.servers import wait_until

CHILDREN = """
import os, time
for made in range(40):
    if os.fork() == 0:
        {child}
        time.sleep(20)
        os._exit(0)
    if made + 1 == {count}:
        break
"""


@pytest.fixture(params=["bubblewrap", "none", "wrapper"])
def sandbox(request):
    if request.param == "bubblewrap":
        return request.getfixturevalue("bubblewrap")
    return Sandbox(() if request.param == "none" else ("env", "WRAPPED=1"))


def alive(mark):
    return [each for each in psutil.process_iter(["cmdline"]) if mark in (each.info["cmdline"] or ())]


def sleeper(mark):
    return (
        f"import subprocess, sys\nsubprocess.Popen([sys.executable, '-c', 'import time; time.sleep(30)', '{mark}'])\n"
    )


def test_input_and_files_go_in_and_output_and_the_exit_come_out(sandbox):
    program = "import sys\nprint(len(sys.stdin.read()), open('a/b.txt').read())\nsys.stderr.write('hm')\nsys.exit(3)"

    ran = sandbox.run(program, Limits(), b"x" * 1_000_000, {"a/b.txt": "é".encode()})

    assert (ran.exit, ran.stdout.decode(), ran.stderr, ran.exceeded) == (3, "1000000 é\n", b"hm", None)


def test_programs_and_children_receive_sigterm_even_where_their_owner_has_it_blocked(sandbox, tmp_path):
    program = "import signal\nprint(signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []))"

    with sigterm_blocked(True):
        ran = sandbox.run(program, Limits())
        child = ChildProcess([sys.executable, "-c", program], tmp_path, os.environ, tmp_path / "log")

    wait_until(child.exit_description, "the child has ended")
    child.stop()
    assert (ran.stdout, child.log_tail(100)) == (b"False\n", "False\n")


def test_a_program_that_a_scheduler_terminates_is_run_again(sandbox):
    mark = f"terminated-{uuid.uuid4().hex}"
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(sandbox.run, sleeper(mark) + "import time\ntime.sleep(2)", Limits())
        wait_until(lambda: alive(mark), "the program runs")
        alive(mark)[0].parent().terminate()

    assert running.result().exit == 0


def test_a_program_that_terminates_itself_has_failed(sandbox):
    assert sandbox.run("import os\nos.kill(os.getpid(), 15)", Limits()).exit in (-15, 143)


def test_each_program_has_a_fresh_folder_and_no_secrets(sandbox, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    program = "import os\nprint(os.listdir(), 'hunter2' in str(os.environ))\nopen('left', 'w').close()"

    assert [sandbox.run(program, Limits(), b"unread" * 50_000).stdout for _ in range(2)] == [b"['main.py'] False\n"] * 2


@pytest.mark.parametrize(
    ("program", "limits", "words"),
    [
        ("while True: pass", Limits(seconds=0.3), "timed out after 0.3 s"),
        ("import os, time\nos.close(1)\nos.close(2)\ntime.sleep(30)", Limits(seconds=0.3), "timed out"),
        ("while True: print('x' * 1000)", Limits(output_mb=1), "more than 1 MB"),
        ("x = bytearray(10 * 2**30)", Limits(), "MemoryError"),
        (CHILDREN.format(child="x = b'x' * (50 << 20)", count=6) + "time.sleep(20)", Limits(memory_mb=128), "128 MB"),
        ("open('big', 'wb').write(bytes(3 << 20))", Limits(disk_mb=1), "OSError"),
    ],
)
def test_a_program_that_exceeds_a_limit_is_stopped(sandbox, program, limits, words):
    ran = sandbox.run(program, limits)

    assert ran.exit != 0
    assert words in (ran.exceeded or ran.stderr.decode())


def test_processes_are_limited_also_for_root(sandbox):
    few, many = (sandbox.run(CHILDREN.format(child="", count=count), Limits(processes=8)) for count in (7, 40))

    assert (few.exit, few.exceeded) == (0, None)
    if sandbox.wrapper is None:
        assert b"BlockingIOError" in many.stderr
    else:
        assert many.exceeded == "it ran more than 8 processes"


def test_no_child_outlives_its_program(sandbox):
    mark = uuid.uuid4().hex

    assert sandbox.run(sleeper(mark), Limits()).exit == 0
    wait_until(lambda: not alive(mark), "the child is gone", 10)


def test_a_program_dies_with_its_owner(sandbox):
    mark = uuid.uuid4().hex
    program = sleeper(mark) + "import time\ntime.sleep(30)"
    owner = f"from owed_runner.processes.sandbox import *\nSandbox({sandbox.wrapper}).run({program!r}, Limits(30))"
    with subprocess.Popen([sys.executable, "-c", owner]) as process:
        wait_until(lambda: alive(mark), "the program runs", 30)
        process.kill()

    wait_until(lambda: not alive(mark), "the program is gone", 10)


def test_bubblewrap_has_no_network(bubblewrap):
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = f"import socket\nsocket.create_connection({server.getsockname()})"

        assert Sandbox(()).run(program, Limits()).exit == 0
        assert b"ConnectionRefusedError" in bubblewrap.run(program, Limits()).stderr


def test_bubblewrap_hides_the_hosts_files_and_processes(bubblewrap, tmp_path):
    (tmp_path / "targets.txt").write_text("42")
    paths = [str(tmp_path / "targets.txt"), __file__, f"/proc/{os.getpid()}/environ"]

    ran = bubblewrap.run(f"import os\nprint(list(map(os.path.exists, {paths})))", Limits())

    assert ran.stdout == b"[False, False, False]\n"


def test_bubblewrap_allows_no_write_outside_the_folder(bubblewrap, tmp_path):
    ran = bubblewrap.run(f"import os\nos.makedirs({str(tmp_path)!r}, exist_ok=True)", Limits())
    assert b"Read-only file system" in ran.stderr

    folders = ["/", "..", "/dev", "/usr/lib", str(Path(sys.executable).parent), "."]
    ran = bubblewrap.run(f"import os\nprint([each for each in {folders} if os.access(each, os.W_OK)])", Limits())
    assert ran.stdout == b"['.']\n"


def test_ordinary_programs_work_under_bubblewrap(bubblewrap):
    program = """
import multiprocessing, subprocess, tempfile, numpy
tempfile.TemporaryFile().write(b"x")
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(numpy.sum(pool.map(abs, [-1, -2])), subprocess.getoutput("python -c 'print(4)' 2>/dev/null"))
"""
    assert bubblewrap.run(program, Limits()).stdout == b"3 4\n"


@pytest.mark.parametrize("wrapper", [("no-such-wrapper",), ("false",), ("true",)])
def test_a_wrapper_that_never_starts_the_program_is_an_error_and_no_result(wrapper):
    with pytest.raises(SandboxError):
        Sandbox(wrapper).run("pass", Limits())

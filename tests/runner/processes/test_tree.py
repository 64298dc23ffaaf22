"""Every process of a tree dies when it is stopped or when its owner is killed, and no other process does."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from owed_runner.processes.child import ChildProcess
from owed_runner.processes.reaper import reaper
from owed_runner.processes.tree import MARK, ProcessTree
from support.servers import is_alive, wait_until

# Each script starts `sh target`, which writes its id to a file and sleeps. `env -i` drops the mark.
SCRIPTS = {
    "leader": "exec env -i sh target",
    "child": "env -i sh target & wait",
    "grandchild": "env -i sh -c 'sh target & wait' & wait",
    "orphan": "(env -i sh target &); sleep 60",
    "orphan in another group": "env -i bash -c 'set -m; sh target &'; sleep 60",
    "other session": "env -i setsid sh target & wait",
    "daemon": "(setsid sh target &); sleep 60",
    "daemon's child": "(setsid sh -c 'env -i sh target & wait' &); sleep 60",
}
OWNER = """
import os, sys, time
from pathlib import Path
from owed_runner.processes.child import ChildProcess
from owed_runner.processes.reaper import reaper

def start(script):
    return ChildProcess(["sh", "-c", script], Path(), os.environ, Path("log"), marked=True)
"""


@pytest.fixture
def target(tmp_path):
    """Waits for `sh target` to run, and gives its process."""
    (tmp_path / "target").write_text("echo $$ > pid.new; mv pid.new pid; exec sleep 60")
    found = []

    def wait():
        wait_until((tmp_path / "pid").exists, "the target runs")
        found.append(psutil.Process(int((tmp_path / "pid").read_text())))
        return found[-1]

    yield wait
    for process in found:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def bystander():
    """The leader of another tree."""
    with subprocess.Popen(["sleep", "60"], env=os.environ | {MARK: "another"}, start_new_session=True) as process:
        yield psutil.Process(process.pid)
        process.kill()


@pytest.fixture
def owner(tmp_path):
    """Runs some lines in a process that then waits to be killed."""
    with contextlib.ExitStack() as stack:

        def run(lines):
            command = [sys.executable, "-c", f"{OWNER}\n{lines}\nprint('ready', flush=True)\ntime.sleep(60)"]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True)
            )
            stack.callback(process.kill)
            assert process.stdout.readline() == b"ready\n"
            return process

        yield run


def start(script, folder):
    return ChildProcess(["sh", "-c", script], folder, os.environ, folder / "log", marked=True)


def assert_dies(process):
    wait_until(lambda: not is_alive(process), "the process is gone", 15)


def assert_untouched(process):
    assert is_alive(process)
    assert process.status() != psutil.STATUS_STOPPED


@pytest.mark.parametrize("grace", [0, 5])
@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_stop_kills_the_whole_tree_and_no_bystander(tmp_path, target, bystander, kind, grace):
    child = start(SCRIPTS[kind], tmp_path)
    process = target()

    child.stop(grace)

    assert_dies(process)
    assert_untouched(bystander)


@pytest.mark.parametrize("kind", ["grandchild", "orphan", "other session", "daemon"])
def test_the_tree_dies_when_its_owners_group_is_killed(owner, target, bystander, kind):
    running = owner(f"start({SCRIPTS[kind]!r})")
    process = target()

    os.killpg(running.pid, signal.SIGKILL)

    assert_dies(process)
    assert_untouched(bystander)


def test_a_grace_lets_the_command_exit_by_itself(tmp_path, target):
    child = start("trap 'exit 7' TERM; sh target & wait", tmp_path)
    target()

    child.stop(10)

    assert child.exit_description() == "exited with code 7"


def test_a_later_process_with_the_leaders_id_is_not_killed(bystander):
    earlier = ProcessTree(bystander.pid, started=ProcessTree(bystander.pid).started - 60)

    assert earlier.members() == set()
    earlier.kill()
    with pytest.raises(psutil.TimeoutExpired):
        bystander.wait(0.2)
    assert_untouched(bystander)


def test_a_fork_of_the_owner_does_not_hide_its_death(owner, target, tmp_path):
    running = owner("start('sh target')\nif not os.fork():\n    time.sleep(60)\n    os._exit(0)")
    process = target()

    running.kill()

    try:
        assert_dies(process)
    finally:
        os.killpg(running.pid, signal.SIGKILL)


def test_a_killed_reaper_is_replaced_at_the_next_change(owner, target, tmp_path):
    running = owner(
        "start('sh target')\nprint('ready', flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.01)\nstart('true').stop()"
    )
    process = target()
    (first,) = [
        each
        for each in psutil.process_iter(["cmdline", "cwd"])
        if each.info["cwd"] == str(tmp_path) and "owed-reaper" in each.info["cmdline"]
    ]
    first.kill()
    assert_dies(first)
    (tmp_path / "go").touch()
    assert running.stdout.readline() == b"ready\n"

    running.kill()

    assert_dies(process)


def test_a_watched_session_and_its_folder_go_at_the_end_of_the_block(tmp_path, target):
    (folder := tmp_path / "scratch").mkdir()
    with reaper(str(folder)) as watch:
        leader = subprocess.Popen(["sh", "-c", SCRIPTS["orphan"]], cwd=tmp_path, start_new_session=True)
        watch(leader.pid)
        process = target()

    assert (leader.wait(5), is_alive(process), folder.exists()) == (-signal.SIGKILL, False, False)


def test_a_nested_owners_daemon_and_the_folder_go_when_the_outer_owner_is_killed(owner, target, tmp_path):
    """As with an engine that an actor of the embedded Ray owns."""
    (folder := tmp_path / "scratch").mkdir()
    inner = f"{OWNER}\nstart({SCRIPTS['daemon']!r})\ntime.sleep(60)"
    running = owner(
        f"import subprocess\nblock = reaper({str(folder)!r})\n"
        f"block.__enter__()(subprocess.Popen([sys.executable, '-c', {inner!r}], start_new_session=True).pid)"
    )
    process = target()

    running.kill()

    assert_dies(process)
    wait_until(lambda: not folder.exists(), "the folder is gone", 15)


def test_a_member_in_its_own_session_has_time_to_clean_up_after_a_killed_owner(owner, target, tmp_path):
    """As a trial's supervisor does, when its input ends."""
    running = owner("start(\"sh target | env -i setsid sh -c 'touch waits; cat; sleep 0.3; touch cleaned'\")")
    target()
    wait_until((tmp_path / "waits").exists, "it has its session")

    running.kill()

    wait_until((tmp_path / "cleaned").exists, "it has cleaned up", 15)

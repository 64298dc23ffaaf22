"""A pause of the whole run uses up no time limit of code: an agent's, a hook's, a plug-in's or a program's."""

import contextlib
import signal
import time

import psutil
import pytest

from support.project import finish, sums
from support.servers import wait_until

LIMIT = 4
WAITS = """
    def wait(step):
        note(step)
        while not seen(f"{step} resumed"):
            time.sleep(0.05)
        time.sleep(0.5)

    def up(workspace):
        wait("setup")

    def solve(job):
        wait("agent")
        return "1"

    def grade(trial):
        wait("plug-in")
        return True
"""


def pause(run):
    family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    for number, seconds in ((signal.SIGSTOP, LIMIT + 1), (signal.SIGCONT, 0)):
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        time.sleep(seconds)


@pytest.mark.slow
def test_a_pause_makes_no_timeout_of_a_hook_an_agent_or_a_plug_in(lab):
    lab.rows, notes = sums(1), lab.folder.parent / "notes"
    lab.agent(WAITS).benchmark.update(
        timeout=LIMIT,
        setup={"function": "a.py:up", "timeout": LIMIT},
        graders=[{"kind": "python", "function": "a.py:grade", "timeout": LIMIT}],
    )
    run = lab.start("run", "eval.toml")

    for step in ("setup", "agent", "plug-in"):
        wait_until(lambda step=step: step in notes.read_text() or run.poll() is not None, f"the {step} runs")
        pause(run)
        with notes.open("a") as file:
            file.write(f'"{step} resumed"\n')

    finish(run)
    assert [(row["status"], row["passed"]) for row in lab.export()] == [("ok", True)]


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_a_pause_makes_no_timeout_of_a_sandboxed_program(project):
    def is_sleeping(process):
        with contextlib.suppress(psutil.Error):
            return process.cmdline() == ["sleep", "0.25"]
        return False

    project.rows = sums(1)
    program = "import subprocess\nfor _ in range(8):\n    subprocess.run(['sleep', '0.25'])  # {{ extracted }}"
    project.benchmark["graders"] = [{"kind": "code", "program": program, "timeout": LIMIT}]
    run = project.start("run", "eval.toml")
    wait_until(lambda: any(map(is_sleeping, psutil.Process(run.pid).children(recursive=True))), "the program runs")

    pause(run)

    finish(run)
    assert [row["passed"] for row in project.export()] == [True]

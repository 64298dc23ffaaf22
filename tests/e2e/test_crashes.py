"""Kills, interrupts and rivals, with the embedded Ray, on a folder and on S3."""

import json
import os
import signal
from collections import Counter

import psutil
import pytest

from support.project import Project, finish
from support.servers import is_alive, wait_until

pytestmark = pytest.mark.slow
TASKS, IN_FLIGHT, DELAY = 600, 8, 0.1


@pytest.fixture(params=["folder", "s3"])
def project(request, tmp_path):
    project = Project(tmp_path / "sweep", TASKS).launched("m", delay=DELAY, concurrency=IN_FLIGHT)
    project.write("grader.py", "def grade(trial):\n    return trial.extracted == trial.target\n")
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    project.environment["TEST_MARK"] = str(tmp_path)
    if request.param == "s3":
        project.sweep["store"] = f"s3://{request.getfixturevalue('s3_bucket')}/runs"
    return project


def run_until(project, requests):
    """The running command, and every process that it has started."""
    process = project.start("run", "eval.toml", "--json", start_new_session=True)
    wait_until(lambda: len(project.events("request")) >= requests, f"{requests} requests have come")
    family = psutil.Process(process.pid).children(recursive=True)
    assert {"raylet", "gcs_server", "sleep"} <= {each.name() for each in family}
    return process, family


def assert_none_is_left(project, family):
    def marked():
        """Those that have left the family are found by their environment."""
        every = psutil.process_iter(["environ"])
        return [
            each for each in every if (each.info["environ"] or {}).get("TEST_MARK") == project.environment["TEST_MARK"]
        ]

    wait_until(lambda: not any(map(is_alive, family + marked())), "every process is gone", 10)


def assert_each_trial_appears_once(project):
    rows = project.export()
    assert [row["id"] for row in rows] == [row["uid"] for row in project.rows]
    assert Counter(row["passed"] for row in rows) == {True: TASKS * 0.9, False: TASKS * 0.1}


def test_two_kills_cost_at_most_what_was_in_flight_and_one_second(project):
    for requests in (TASKS // 3, 2 * TASKS // 3):
        process, family = run_until(project, requests)
        process.kill()
        process.communicate()
        assert_none_is_left(project, family)
        assert not project.json("report")["complete"]

    owed = project.json("plan")["to_infer"]
    before = len(project.events("request"))
    assert project.json("run")["attempt"]["inferred"] == owed == len(project.events("request")) - before

    assert_each_trial_appears_once(project)
    assert len(project.events("request")) - TASKS <= 2 * (IN_FLIGHT + IN_FLIGHT / DELAY)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)], ids=["ctrl-c", "sigterm"])
def test_an_interrupt_saves_what_arrived_and_says_how_to_resume(project, number, code):
    process, family = run_until(project, 100)

    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)

    result = finish(process, code)
    assert "To resume: owed run eval.toml --json" in result.stderr
    assert_none_is_left(project, family)
    assert json.loads(result.stdout)["attempt"]["inferred"] == len(project.events("request")) < TASKS
    project.models["m"]["concurrency"] = 64
    project.json("run")
    assert len(project.events("request")) == TASKS
    assert_each_trial_appears_once(project)


def test_a_second_run_on_a_live_one_exits_2_and_names_the_holder(project):
    project.models["m"]["concurrency"] = 1
    process, _ = run_until(project, 1)

    second = project.owed("run", "eval.toml", code=2, save=False)

    assert f"(pid {process.pid}," in second.stderr.splitlines()[-1]
    assert len(project.events("start")) == 1
    process.terminate()
    finish(process, 143)

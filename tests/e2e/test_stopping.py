"""`stop_when`, through the installed command."""

import signal

import pytest

from support.project import Project
from support.servers import wait_until

pytestmark = pytest.mark.slow


def test_a_killed_run_stops_at_the_same_task_as_one_with_other_concurrency(tmp_path, endpoint, ray_cluster):
    steady = Project(tmp_path / "steady", 14042).hosted("m", endpoint.url, concurrency=64)
    killed = Project(tmp_path / "killed", 14042).launched("m", delay=0.02, concurrency=4)
    for project in (steady, killed):
        project.benchmark["stop_when"] = {"margin": 0.02}
    steady.cluster = ray_cluster
    (expected,) = steady.json("run")["cells"]

    with killed.start("run", "eval.toml") as process:
        wait_until(lambda: len(killed.events("request")) >= 400, "it is halfway")
        process.send_signal(signal.SIGKILL)
    wait_until(killed.engines_are_gone, "its engine is gone")
    killed.cluster = ray_cluster
    (cell,) = killed.json("run")["cells"]

    assert cell == expected
    assert cell["stopped_early"]
    assert cell["scored"] <= len(endpoint.requests) <= cell["scored"] + 150


def test_two_models_that_do_not_fit_at_once_take_turns_until_it_is_decided(tmp_path, ray_cluster):
    project = Project(tmp_path / "sweep", 2000).launched("base", gpus=4).launched("m", gpus=4)
    project.cluster, project.benchmark["stop_when"] = ray_cluster, {"differs_from": "base", "margin": 0.025}

    cells = project.json("run")["cells"]

    assert [cell["scored"] for cell in cells] == [250, 250]
    assert cells[1]["stopped_early"] == "it is equal to base within 2.5 points"
    assert len(project.events("request")) <= 2 * 400
    assert len(project.events("start")) == 3

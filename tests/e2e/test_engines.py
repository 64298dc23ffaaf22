"""Launched engines on a real Ray with four logical GPUs."""

import pytest

from support.project import Project
from support.servers import wait_until


@pytest.fixture
def project(tmp_path, ray_cluster):
    project = Project(tmp_path / "sweep", tasks=20)
    project.cluster = ray_cluster
    return project


def test_one_engine_serves_all_benchmarks_and_replicas_follow_the_work(project):
    project.launched("m", delay=0.3, gpus=1, replicas=4, concurrency=25)
    project.sweep["benchmarks"]["polite"] = project.benchmark | {"prompt": "Please: {{ question }}"}

    launch = [{"model": "m", "engine": "command", "replicas": 2, "gpus": 1}]
    assert project.json("plan")["launch"] == launch
    summary = project.json("run")

    assert summary["attempt"]["inferred"] == len(project.events("request")) == 40
    gpus = [start["gpus"] for start in project.events("start")]
    assert 1 <= len(gpus) == len(set(gpus)) <= 2
    wait_until(project.engines_are_gone, "the engines are gone", 10)


@pytest.mark.slow
def test_a_judge_and_two_models_share_gpus_that_fit_only_one(project):
    project.launched("a", gpus=4).launched("b", gpus=4).launched("judge", gpus=4)
    project.benchmark["graders"] = [{"kind": "judge", "model": "judge", "rubric": "Is it right?"}]
    project.benchmark["models"] = ["judge", "a", "b"]
    project.sweep["models"] = dict(reversed(project.models.items()))

    assert [cell["passed"] for cell in project.json("run")["cells"]] == [20, 20, 20]

    project.benchmark["graders"][0]["rubric"] = "Is it polite?"
    before = len(project.events("start"))
    plan = project.json("plan")
    assert (plan["to_infer"], plan["to_judge"], plan["needs_inference"]) == (0, 120, True)
    assert project.json("run")["attempt"]["launched"] == plan["launch"]
    assert [start["engine"] for start in project.events("start")[before:]] == ["judge"]


def test_an_engine_that_exits_at_start_stops_its_model_alone(project):
    project.launched("good").launched("bad")
    project.write("bad.sh", "#!/bin/sh\necho out of memory\ncat settings.ini\nexit 7\n").chmod(0o755)
    project.write("settings.ini", "")
    project.models["bad"]["command"] = ["./bad.sh", "{port}"]

    result = project.owed("run", "eval.toml", code=3)

    for words in ("bad stopped: its engine exited with code 7", "out of memory", "list any other in depends_on"):
        assert words in result.stderr
    assert [cell["scored"] for cell in project.json("report")["cells"]] == [20, 0]


def test_an_engine_that_is_never_ready_is_given_up(project):
    project.launched("m", startup_timeout=0.5)
    project.models["m"]["command"] = ["sh", "-c", "sleep 600 # {port}"]

    assert "was not ready in 0.5 s (startup_timeout)" in project.owed("run", "eval.toml", code=3).stderr

"""A cluster with node groups, to which an autoscaler may add nodes."""

import json
import threading

import pytest

from support.agents import Lab
from support.hub import TOKEN, hub_variables
from support.model_hub import ModelHub
from support.project import Project, finish
from support.ray_head import serve_ray
from support.servers import wait_until

pytestmark = pytest.mark.slow


def test_a_replica_that_fits_no_node_waits_visibly_only_on_a_cluster_that_may_grow(tmp_path):
    project = Project(tmp_path / "sweep", tasks=4).launched("m", gpus=2)
    with serve_ray(gpus=0) as project.cluster:
        assert "the most GPUs on one node here is 0" in project.owed("run", "eval.toml", code=2).stderr

        project.cluster.add_node("cpu", group="cpu-workers")
        process = project.start("run", "eval.toml")
        assert any("m is waiting for GPUs, for up to 1800 s" in line for line in process.stderr)
        assert project.json("status")["models"] == {"m": "waiting for GPUs"}
        project.cluster.add_node("gpu", gpus=2, group="gpu-workers")

        finish(process)
    assert len(project.events("request")) == 4


def test_gpu_nodes_that_come_up_for_a_gated_model_keep_their_gpus_free_while_they_download(tmp_path):
    project = Project(tmp_path / "sweep", tasks=200)
    other = Project(tmp_path / "other" / "sweep", tasks=1).launched("other", gpus=1, gpu_timeout=60)
    may_send = threading.Event()
    with ModelHub() as hub, serve_ray(gpus=0, group="head") as cluster:
        hub.add_model(project, "m", delay=0.2, replicas=2, concurrency=1)
        hub.gated, hub.before_sending = {"org/m"}, lambda _: may_send.wait(120)
        project.cluster = other.cluster = cluster
        project.environment = hub_variables(hub, tmp_path / "driver") | {"HF_TOKEN": TOKEN}
        process = project.start("run", "eval.toml")
        assert any("m is waiting for GPUs" in line for line in process.stderr)

        for count, name in enumerate("ab", 1):
            cluster.add_node(name, gpus=1, group="gpu-workers", **hub_variables(hub, tmp_path / name))
            wait_until(lambda count=count: hub.downloads.count("model.safetensors") == count, "the node downloads")
        other.owed("run", "eval.toml")

        assert project.json("status")["models"] == {"m": "downloading weights"}
        may_send.set()
        finish(process)
    assert sorted(start["node"] for start in project.events("start")) == ["a", "b"]
    assert sorted(hub.downloads) == ["config.json"] * 2 + ["model.safetensors"] * 2


def test_graders_and_agents_stay_off_gpu_nodes_that_may_be_scaled_down(tmp_path):
    lab = Lab(tmp_path / "sweep", tasks=32)
    lab.agent("def solve(job):\n    note(os.environ.get('TEST_NODE', 'head')); time.sleep(1); return 1", concurrency=32)
    lab.code("grader.py", "def grade(trial):\n    note(os.environ.get('TEST_NODE', 'head')); time.sleep(0.3); return 1")
    lab.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    with serve_ray(gpus=0, group="head") as lab.cluster:
        lab.cluster.add_node("cpu", group="cpu-workers")
        lab.cluster.add_node("gpu", gpus=1, cpus=16, group="gpu-workers")
        stays = json.dumps({"owed-elastic": "false"})
        lab.cluster.add_node("fixed", gpus=1, group="fixed-workers", RAY_OVERRIDE_LABELS=stays)

        lab.owed("run", "eval.toml")

    assert set(lab.take_notes()) == {"head", "cpu", "fixed"}

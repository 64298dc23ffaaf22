"""A cluster with node groups, to which an autoscaler may add nodes."""

import pytest

from support.project import Project, finish
from support.ray_head import serve_ray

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

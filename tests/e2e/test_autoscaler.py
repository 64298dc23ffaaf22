"""A Ray that an autoscaler has told of nodes to come."""

import os
import subprocess
import sys

import pytest

from support.project import Project, finish
from support.ray_head import serve_ray

pytestmark = pytest.mark.slow
ANNOUNCE = """
import sys
from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig
group = NodeGroupConfig(name="gpu", resources={"GPU": 2}, max_count=1)
GcsClient(sys.argv[1]).report_cluster_config(ClusterConfig(node_group_configs=[group]).SerializeToString())
"""


def test_a_replica_waits_visibly_for_a_node_that_the_autoscaler_can_add(tmp_path):
    project = Project(tmp_path / "sweep", tasks=4).launched("m", gpus=4)
    with serve_ray(gpus=0) as project.cluster:
        environment = os.environ | project.cluster.environment
        subprocess.run([sys.executable, "-c", ANNOUNCE, project.cluster.address], env=environment, check=True)
        assert "the most GPUs on one node here is 2" in project.owed("run", "eval.toml", code=2).stderr

        project.models["m"]["gpus"] = 2
        process = project.start("run", "eval.toml")
        assert any("m is waiting for GPUs, for up to 1800 s" in line for line in process.stderr)
        assert project.json("status")["models"] == {"m": "waiting for GPUs"}
        project.cluster.add_node("gpu", gpus=2)

        finish(process)
    assert len(project.events("request")) == 4

"""A real Ray for tests. Its head is the product's embedded Ray, so it too contacts nothing."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field

import psutil


@dataclass
class Node:
    name: str
    process: subprocess.Popen

    def kill(self):
        """As a power cut does: every process at once, with no goodbye."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        self.process.communicate()


@dataclass
class Cluster:
    address: str
    environment: dict
    nodes: dict = field(default_factory=dict)

    def add_node(self, name, gpus=0, cpus=2, group="", **variables):
        """A worker node. Its processes have TEST_NODE in their environment. KubeRay would give it a `group`."""
        environment = self.environment | {"TEST_NODE": name, "RAY_NODE_TYPE_NAME": group, **variables}
        process = _start([self.address, str(gpus), str(cpus)], environment)
        self.nodes[name] = Node(name, process)
        assert process.stdout.readline().strip() == "up"

    def kill_node(self, name):
        self.nodes.pop(name).kill()


@contextlib.contextmanager
def serve_ray(gpus=4, group=""):
    """`gpus` are the head's, and logical. An autoscaler would give it a `group`."""
    # A dead node is noticed in seconds, and one that is only busy is given time.
    checks = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}
    labels = {"RAY_OVERRIDE_LABELS": json.dumps({"ray.io/node-group": group})} if group else {}
    with _start([], {"RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": gpus}), **labels, **checks}) as head:
        cluster = Cluster(**json.loads(head.stdout.readline()))
        try:
            yield cluster
        finally:
            for name in list(cluster.nodes):
                cluster.kill_node(name)


def _start(arguments, environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, __file__, *arguments], env=os.environ | environment, text=True, **pipes)


def _be_head():
    from owed_cluster.connection import connected, ray

    with connected(None):
        joining = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
        address = ray.get_runtime_context().gcs_address
        print(json.dumps({"address": address, "environment": {name: os.environ[name] for name in joining}}), flush=True)
        sys.stdin.read()


def _be_worker(address, gpus, cpus):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    sizes = {"num_gpus": int(gpus), "num_cpus": int(cpus), "object_store_memory": 100 << 20}
    sizes["resources"] = {"accelerator_type:logical": 1} if int(gpus) else {}
    where = {"gcs_address": address, "node_ip_address": "127.0.0.1", "dashboard_agent_listen_port": 0}
    Node(RayParams(include_log_monitor=False, **sizes, **where), head=False)
    print("up", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _be_worker(*sys.argv[1:]) if sys.argv[1:] else _be_head()

"""One real Ray for many tests. It is the product's embedded Ray, so it too contacts nothing."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass


@dataclass
class Cluster:
    address: str
    environment: dict


@contextlib.contextmanager
def serve_ray():
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": 4})}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], env=environment, text=True, **pipes) as head:
        yield Cluster(**json.loads(head.stdout.readline()))


if __name__ == "__main__":
    import ray

    from owed_cluster.embedded import connected

    with connected(None):
        joining = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
        address = ray.get_runtime_context().gcs_address
        print(json.dumps({"address": address, "environment": {name: os.environ[name] for name in joining}}), flush=True)
        sys.stdin.read()

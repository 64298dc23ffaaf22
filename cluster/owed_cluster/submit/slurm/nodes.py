"""Starting Ray on a job's nodes: the head in the batch script's own process, and the others through `srun`.

Run as a module, this file starts one of the other nodes. The node stays in the cluster until its standard input ends,
so it can't outlive the head. At SIGTERM it tells the head and keeps running, since the driver needs the node in order
to save. Ray's token reaches the node through the environment.
"""

import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from owed_cluster.embedded import cluster_node
from owed_cluster.labels import GPU_TYPE
from owed_cluster.submit.slurm import commands

_JOINED = "This node has joined the job's Ray."
_SIGNALLED = "This node has been told to stop."
_LEAVE_SECONDS = 15
logging.getLogger("ray").setLevel(logging.ERROR)  # What this process prints is the job's output.


@dataclass
class JobCluster:
    """The job's Ray. Its events are set from another thread."""

    address: str
    all_joined: threading.Event = field(default_factory=threading.Event)
    """Every node has joined."""
    node_lost: threading.Event = field(default_factory=threading.Event)
    """A node has left, has been told to stop, or did not start."""


@contextlib.contextmanager
def job_cluster(gpus: int, gpu_type: str | None) -> Iterator[JobCluster]:
    """Start the head and the other nodes. Inside the block, this process's environment holds the cluster's token."""
    if not gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Slurm doesn't set it, and may not be hiding other jobs' GPUs.
    if gpu_type:  # Models ask for a GPU type by Slurm's name for it, which differs from Ray's.
        os.environ["RAY_OVERRIDE_LABELS"] = json.dumps({GPU_TYPE: gpu_type})
    own_name, others = os.environ["SLURMD_NODENAME"], []
    if int(os.environ["SLURM_JOB_NUM_NODES"]) > 1:
        addresses = commands.node_addresses(os.environ["SLURM_JOB_NODELIST"])
        others = [address for name, address in addresses.items() if name != own_name]
    with cluster_node(_own_address(others[0]) if others else "127.0.0.1", gpus, _cpus()) as address:
        cluster = JobCluster(address)
        if not others:
            cluster.all_joined.set()
        with _other_nodes(cluster, len(others), own_name, gpus) if others else contextlib.nullcontext():
            yield cluster


@contextlib.contextmanager
def _other_nodes(cluster: JobCluster, count: int, own_name: str, gpus: int) -> Iterator[None]:
    step = [f"--nodes={count}", f"--ntasks={count}", f"--exclude={own_name}", "--job-name=ray", "--mpi=none"]
    step += ["--export=ALL", "--input=all", "--whole", "--cpu-bind=none", "--kill-on-bad-exit=1"]
    node = [sys.executable, "-P", "-m", __name__, cluster.address, str(gpus)]
    srun = subprocess.Popen(["srun", *step, *node], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def watch() -> None:
        joined = 0
        for line in srun.stdout or ():
            if _SIGNALLED.encode() in line:
                cluster.node_lost.set()
            joined += _JOINED.encode() in line
            if joined == count:
                cluster.all_joined.set()
        cluster.node_lost.set()

    threading.Thread(target=watch, name="owed-srun", daemon=True).start()
    try:
        yield
    finally:
        assert srun.stdin is not None
        srun.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # Slurm then ends it along with the job.
            srun.wait(_LEAVE_SECONDS)


def _own_address(peer: str) -> str:
    """This node's address on the route to `peer`, since its host name might resolve to loopback. Nothing is sent."""
    family, kind, _, _, target = socket.getaddrinfo(peer, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        return str(probe.getsockname()[0])


def _cpus() -> int:
    return int(os.environ["SLURM_CPUS_ON_NODE"])


def _join(head: str, gpus: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with cluster_node(_own_address(head.rpartition(":")[0].strip("[]")), int(gpus), _cpus(), head):
        print(_JOINED, flush=True)
        signal.signal(signal.SIGTERM, lambda *_: print(_SIGNALLED, flush=True))
        sys.stdin.read()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


if __name__ == "__main__":
    _join(*sys.argv[1:])

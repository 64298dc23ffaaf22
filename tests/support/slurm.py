"""A real Slurm on this machine: a controller, and two nodes with four CPUs and two logical GPUs each."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from support.servers import free_port, is_alive, require, wait_until

NODES = {"n1": "127.0.0.2", "n2": "127.0.0.3"}
"""With 127.0.0.1 alone, Slurm resolves no address at all. These also make Ray listen as it does on a network."""
_CONFIG = """
ClusterName=lab
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
{nodes}
PartitionName=gpu Nodes=ALL Default=YES MaxTime=60
PartitionName=cpu Nodes=n2
PartitionName=spot Nodes=ALL PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


@dataclass
class Slurm:
    folder: Path
    controller: subprocess.Popen | None = None

    @property
    def environment(self):
        return {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def run(self, *command):
        done = subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def active_jobs(self):
        return self.run("squeue", "--noheader", "--format=%i").split()

    def job(self, number):
        """What `scontrol` shows of it."""
        words = self.run("scontrol", "--oneliner", "show", "job", number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def start_again_soon(self, number, requeued_within=90):
        """Start a requeued job without Slurm's wait of two minutes.

        It must still wait for the next second. A node compares whole seconds, and fails a job that starts in the
        second in which its last start's credential was revoked.
        """
        wait_until(lambda: self.job(number)["JobState"] == "PENDING", "the job is back in the queue", requeued_within)
        self.run("scontrol", "update", f"JobId={number}", "StartTime=now+1seconds")

    def processes_of_jobs(self):
        """They are known by their environment, so that one which has escaped from Slurm is found too."""
        return [
            each
            for each in psutil.process_iter(["environ", "cmdline"])
            if (variables := each.info["environ"] or {}).get("SLURM_CONF") == self.environment["SLURM_CONF"]
            and "SLURM_JOB_ID" in variables
            and is_alive(each)
        ]

    def cancel_all(self):
        def none_left():
            if jobs := self.active_jobs():
                subprocess.run(["scancel", *jobs], env=os.environ | self.environment, capture_output=True)
            return not jobs

        wait_until(none_left, "no job is left")

    def forget_jobs(self):
        """As Slurm does some minutes after a job's end. This also makes it count its jobs from 1 again."""
        self.controller.kill()
        self.controller.wait()
        self.start_controller()

    def start_controller(self):
        self.controller = self.start("slurmctld", "-D", "-c")
        wait_until(lambda: self.run("sinfo", "-h", "-p", "gpu", "-o", "%t %D") == "idle 2", "both nodes are idle")

    def start(self, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, env=os.environ | self.environment, **quiet)


@contextlib.contextmanager
def serve_slurm():
    require(all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"])), "Slurm is not installed")
    require(os.getuid() == 0 and os.stat("/").st_uid == 0, "Slurm's daemons need root")
    is_isolated = not any(each.isup for name, each in psutil.net_if_stats().items() if name != "lo")
    require(is_isolated, "Slurm listens on every interface, so it runs only under scripts/loopback-only")
    with contextlib.ExitStack() as stack:
        # The path of a socket is limited, and pytest's folders are too deep.
        slurm = Slurm(folder := Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp"))))
        for address in NODES.values():
            slurm.run("ip", "address", "replace", f"{address}/32", "dev", "lo")
        _configure(folder)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        daemons = [slurm.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)]
        try:
            wait_until((folder / "munge.socket").exists, "munged listens")
            daemons += [slurm.start("slurmd", "-D", "-N", name) for name in NODES]
            slurm.start_controller()
            yield slurm
        finally:
            for daemon in filter(None, [*daemons, slurm.controller]):
                daemon.kill()
                daemon.wait()


def _configure(folder):
    host = socket.gethostname().partition(".")[0]
    nodes = "\n".join(
        f"NodeName={name} NodeHostname={host} NodeAddr={address} Port={free_port()} CPUs=4 Gres=gpu:2"
        for name, address in NODES.items()
    )
    (folder / "slurm.conf").write_text(_CONFIG.format(host=host, port=free_port(), folder=folder, nodes=nodes))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))

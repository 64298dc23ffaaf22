"""Running Slurm's programs, and reading what they print. Slurm's JSON needs a plug-in that many clusters lack."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from owed_loaders.errors import InputError
from owed_runner.sweep.slurm import minutes_in

_TIMEOUT_SECONDS = 120
_JOB_FIELDS = ("JobID", "State", "Reason", "exit_code", "RestartCnt", "PreemptTime", "UserName", "Comment")
_PREFERENCES = ("SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_")
"""Prefixes of the variables with a user's defaults for these programs, which would hide jobs or change the output."""
_CLIENT_SETTINGS = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS")
_SBATCH_DEFAULTS = {
    f"SBATCH_{name}"
    for name in (
        *("ACCOUNT", "QOS", "PARTITION", "RESERVATION", "WCKEY", "TIMELIMIT"),
        *("CONSTRAINT", "EXCLUSIVE", "MEM_PER_NODE", "MEM_PER_CPU"),
    )
}
"""The SBATCH_ variables that are passed on. Any other might change the job's size, or how it starts and ends."""
_OUT_OF_SERVICE = re.compile(r"down|drain|fail|future|inval|maint|unknown|\w+\*")


class SlurmRefusal(InputError):
    """One of Slurm's programs ran and failed. `reason` is what it said."""

    def __init__(self, program: str, reason: str) -> None:
        super().__init__(f"Slurm's {program} failed: {reason}.")
        self.reason = reason


@dataclass(frozen=True)
class QueuedJob:
    """A job as `squeue` lists it."""

    id: int
    state: str
    reason: str
    exit_code: int
    """In a shell's convention: if a signal ended the script, 128 plus the signal's number."""
    restarts: int
    is_preempted: bool
    user: str
    comment: str


@dataclass(frozen=True)
class Node:
    name: str
    is_up: bool
    cpus: int
    gpus: tuple[tuple[str, int], ...]
    """How many GPUs the node has of each type. The type is empty where the cluster names none."""

    def count(self, gpu_type: str | None) -> int:
        return sum(count for kind, count in self.gpus if gpu_type in (None, kind))


@dataclass
class Partition:
    name: str
    is_default: bool
    max_nodes: int | None
    """The most nodes that one job may have."""
    max_minutes: int | None
    nodes: list[Node]


def run(program: str, *arguments: str, script: str = "") -> str:
    """What the program prints, given `script` as its input."""
    try:
        done = subprocess.run(
            [program, *arguments],
            input=os.fsencode(script),
            env=_environment(),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise InputError(
            f"Slurm's {program} can't be run here ({error.strerror}). "
            "Use a login node of the cluster, with Slurm's programs on the PATH."
        ) from None
    except subprocess.TimeoutExpired:
        raise InputError(f"Slurm's {program} gave no answer in {_TIMEOUT_SECONDS} s. Try again later.") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        said = [re.sub(rf"^({program}: )?(error: )?", "", line).strip(" .") for line in lines]
        raise SlurmRefusal(program, "; ".join(filter(None, said))[:600] or f"exit code {done.returncode}")
    return os.fsdecode(done.stdout)


def ignored_variables() -> list[str]:
    """The SBATCH_ variables that are set here, but are not passed on to sbatch."""
    return sorted(name for name in os.environ if name.startswith("SBATCH_") and name not in _SBATCH_DEFAULTS)


def _environment() -> dict[str, str]:
    """The environment for Slurm's programs, which sbatch hands to the job. It omits an enclosing job's variables."""
    dropped = _PREFERENCES + (("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ())
    ignored = ignored_variables()
    return {
        name: value
        for name, value in os.environ.items()
        if name not in ignored and (not name.startswith(dropped) or name.startswith(_CLIENT_SETTINGS))
    }


def cluster_name() -> str:
    match = re.search(r"^ClusterName\s*=\s*(\S+)", run("scontrol", "show", "config"), re.MULTILINE)
    return match[1] if match else "with no name"


def jobs(*filters: str) -> list[QueuedJob]:
    """The jobs that Slurm still knows and that match these squeue filters, oldest first."""
    fields = ",".join(f"{name}:\t" for name in _JOB_FIELDS)
    try:
        text = run("squeue", "--noheader", "--all", "--states=all", f"--Format={fields}", *filters)
    except SlurmRefusal as refusal:
        if "Invalid job id" in refusal.reason:
            return []
        raise
    # The comments of other people's jobs may hold tabs and line breaks.
    rows = [row[:-1] for line in text.split("\n") if len(row := line.split("\t")) == len(_JOB_FIELDS) + 1]
    return sorted((_job(row) for row in rows if (row[0] + row[3] + row[4]).isdecimal()), key=lambda job: job.id)


def _job(row: Sequence[str]) -> QueuedJob:
    number, state, reason, status, restarts, preempted_at, user, comment = row
    signal, code = int(status) & 0x7F, int(status) >> 8 & 0xFF
    is_preempted = any(each.isdigit() for each in preempted_at)
    return QueuedJob(
        int(number), state, reason, 128 + signal if signal else code, int(restarts), is_preempted, user, comment
    )


def partitions() -> dict[str, Partition]:
    """Every partition with its nodes, whether or not those are up at present."""
    found: dict[str, Partition] = {}
    for line in run("sinfo", "--noheader", "--all", "--Node", "--format=%P|%s|%l|%N|%T|%c|%G").splitlines():
        if match := re.fullmatch(r"(.+?)(\*?)\|(?:\d+-)?(\w+)\|(.+)\|(.+)\|(.+)\|(\d+)\+?\|(.*)", line):
            name, default, most, limit, node, state, cpus, resources = match.groups()
            gpus = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?=[(,]|$)", resources.strip())
            most_minutes = minutes_in(limit) if limit[0].isdecimal() else None
            partition = Partition(name, bool(default), int(most) if most.isdecimal() else None, most_minutes, [])
            found.setdefault(name, partition).nodes.append(
                Node(
                    node, not _OUT_OF_SERVICE.match(state), int(cpus), tuple((kind, int(count)) for kind, count in gpus)
                )
            )
    return found


def node_addresses(nodes: str) -> dict[str, str]:
    """The host name or address by which Slurm reaches each node of a list like `gpu[01-04]`."""
    text = run("scontrol", "--oneliner", "show", "node", nodes)
    return dict(re.findall(r"^NodeName=(\S+) .*?\bNodeAddr=(\S+)", text, re.MULTILINE))

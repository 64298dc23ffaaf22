"""Writing the batch script for a `JobSpec`: the #SBATCH lines, the user's `setup`, and the hand-over to `job.py`."""

import os
import shlex
import sys
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlencode

from owed_cluster.submit import common
from owed_cluster.submit.slurm import files, guard
from owed_cluster.submit.slurm.sizing import Size
from owed_loaders.errors import InputError
from owed_runner.jobs.backend import JobSpec
from owed_runner.sweep.slurm import RESERVED_FLAGS, SlurmSection, split_flag

STAMP, SUBMITTED = "owed/stamp", "owed/submitted"
"""Metadata keys for the time of submission: one for the uid, one for display. Slurm resets its own at a requeue."""
_STAMP_FORMAT = "%Y%m%dT%H%M%S.%fZ"
_WARNING_SECONDS = 90
"""How long before its time limit a job is told to save. Slurm may tell it up to a minute sooner."""
_CPU_FLAGS = {"-c", "--cpus-per-task", "--cpus-per-gpu"}
_DEPENDENCY_FLAGS = {"-d", "--dependency"}
_KNOWN_FLAGS = sorted({*" ".join(RESERVED_FLAGS).split(), *_CPU_FLAGS, *_DEPENDENCY_FLAGS, "--gres"})
"""The flags that owed looks for among the user's, and so must find under their own names."""
_SWITCHES = {"-H", "-O", "-s", "-v"}
"""Short flags that take no value, so sbatch reads any letters that follow one as more flags."""


def new_stamp() -> str:
    return datetime.now(UTC).strftime(_STAMP_FORMAT)


def sbatch_flags(spec: JobSpec, section: SlurmSection, size: Size, stamp: str) -> list[str]:
    """The job's flags. The user's come first, so that none can overrule one of owed's."""
    for flag in (*section.sbatch, *section.gpu_sbatch):
        _check_flag(*split_flag(flag))
    user_flags = [split_flag(flag) for flag in (*section.sbatch, *(section.gpu_sbatch if size.gpus else ()))]
    gpus = f"{size.gpu_type}:{size.gpus}" if size.gpu_type else size.gpus
    warning = min(_WARNING_SECONDS, section.time * 60 // 4) if section.time else _WARNING_SECONDS
    own = {
        "--job-name": common.job_name(spec.run),
        "--partition": size.partition,
        "--account": section.account,
        "--qos": section.qos,
        "--time": section.time and f"{section.time // 60:02}:{section.time % 60:02}:00",
        "--nodes": size.nodes,
        "--ntasks-per-node": 1,
        "--gpus-per-node": size.gpus and gpus,
        "--cpus-per-task": _CPU_FLAGS.isdisjoint(name for name, _ in user_flags) and size.cpus,
        "--signal": f"B:USR1@{warning}",
        "--output": _output_pattern(spec.run, stamp),
        "--open-mode": "append",
        "--comment": urlencode(common.job_metadata(spec) | {STAMP: stamp}, safe="/:", errors="surrogateescape"),
    }
    # With `singleton`, a duplicate from a simultaneous submission can't start before it has been cancelled.
    dependencies = [value for name, value in user_flags if name in _DEPENDENCY_FLAGS and value]
    user_flags = [(name, value) for name, value in user_flags if name not in _DEPENDENCY_FLAGS]
    return [
        f"--dependency={','.join([*dependencies, 'singleton'])}",
        *(name if value is None else f"{name}{'=' * name.startswith('--')}{value}" for name, value in user_flags),
        *(f"{name}={value}" for name, value in own.items() if value),
        "--requeue",
    ]


def _check_flag(name: str, value: str | None) -> None:
    """Refuse the spellings in which sbatch would see a flag that owed does not."""
    if longer := [each for each in _KNOWN_FLAGS if each.startswith(name) and name not in _KNOWN_FLAGS]:
        raise InputError(f"[slurm]: {name} may be short for {longer[0]}. Write the flag in full.")
    if name in _SWITCHES and value:
        raise InputError(f"[slurm]: {name}{value} is several flags. Write each in a string of its own.")
    if name in _DEPENDENCY_FLAGS and "?" in (value or ""):
        raise InputError(
            f"""[slurm]: {name} can't hold "?", since the job must also wait for the run's earlier one. """
            "List only jobs that it must wait for, with commas."
        )


def metadata_in(comment: str) -> dict[str, str] | None:
    """What `sbatch_flags` put in a job's comment, or None if the job is not one of owed's."""
    metadata = dict(parse_qsl(comment, errors="surrogateescape"))
    try:
        submitted = datetime.strptime(metadata.get(STAMP, ""), _STAMP_FORMAT)
    except ValueError:
        return None
    return metadata | {SUBMITTED: f"{submitted:%Y-%m-%dT%H:%M:%SZ}"} if "owed/run" in metadata else None


def batch_script(spec: JobSpec, section: SlurmSection, size: Size, stamp: str) -> str:
    # sbatch reads these lines almost as a shell would, but takes a backslash for an escape even inside quotes.
    flags = [shlex.quote(flag).replace("\\", "\\\\") for flag in sbatch_flags(spec, section, size, stamp)]
    python, folder = section.python or sys.executable, files.folder_for(spec.run)
    hand_over = [python, "-P", "-m", f"{__package__}.job", "--gpus", str(size.gpus)]
    hand_over += ["--gpu-type", size.gpu_type] if size.gpu_type else []
    hand_over += ["--folder", str(folder), "--stamp", stamp, "--"]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {flag}" for flag in flags),
        f'echo "{files.START_MARK} $SLURM_JOB_ID on $SLURM_JOB_NODELIST."',
        guard.before_setup(folder, stamp, spec.bundle),
        "set -e",
        "",
        *section.setup,
        "",
        guard.after_setup(python, spec.bundle),
        f"exec {shlex.join(hand_over)} {common.entry_point(spec)}",
    ]
    return "\n".join(lines) + "\n"


def _output_pattern(run: str, stamp: str) -> str:
    folder = os.fspath(files.folder_for(run))
    if "\\" in folder or not folder.isprintable():
        raise InputError(
            f"Slurm can't write a job's output under {folder!r}, which holds a backslash or a character that can't "
            "be printed. Choose another folder with `store` or -o."
        )
    return f"{folder.replace('%', '%%')}/{files.uid_of('%j', stamp)}.log"

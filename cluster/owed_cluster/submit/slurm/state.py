"""What a job is doing and why, from what Slurm reports and from the job's own files."""

import dataclasses
import re
from pathlib import Path
from typing import TypeAlias

from owed_cluster.submit import common
from owed_cluster.submit.slurm import files
from owed_cluster.submit.slurm.commands import QueuedJob
from owed_cluster.submit.slurm.files import Ending, JobFiles
from owed_cluster.submit.slurm.script import STAMP, SUBMITTED, metadata_in
from owed_runner.jobs.backend import JobInfo, JobState, JobStatus

_Outcome: TypeAlias = tuple[JobState, str | None, int | None]
"""A state, why the job is in it, and its exit code."""

_WAITING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_ENDED_BY_SLURM = {
    "TIMEOUT": "it reached its time limit before it could be requeued",
    "DEADLINE": "it could not end by its deadline",
    "OUT_OF_MEMORY": 'it ran out of memory. Ask for more, as with sbatch = ["--mem=64G"]',
    "NODE_FAIL": "one of its nodes failed",
    "BOOT_FAIL": "one of its nodes did not boot",
    "PREEMPTED": "it was preempted, and could not be requeued",
    "REVOKED": "another cluster took it",
}
ENDED = {"COMPLETED", "FAILED", "CANCELLED", *_ENDED_BY_SLURM}
"""The states in which a job holds no node and won't start again."""
_REASONS = {
    "Priority": "other jobs come first",
    "Resources": "it waits for nodes to come free",
    "BeginTime": "Slurm won't start it just yet",
    "Dependency": "it waits for another job to end",
    "DependencyNeverSatisfied": "a job that it depends on did not end as required. Mend --dependency in slurm.sbatch, "
    "and submit with --replace",
    "JobHeldUser": "it is held, until `scontrol release`",
    "JobHeldAdmin": "an administrator holds it",
    "PartitionTimeLimit": "slurm.time is more than its partition allows",
}
_STUCK = re.compile(r"failed.*held|NeverSatisfied|^Invalid|^BadConstraints|^PartitionTimeLimit|PerJob")
"""The reasons that waiting won't remove."""
_LAST_LINES = 30


def describe_job(job: QueuedJob, where: str, folder: Path | None = None) -> JobInfo | None:
    """Describe a job, or return None if it is not owed's. `folder` is that of its files, if job.json names one."""
    if (metadata := metadata_in(job.comment)) is None:
        return None
    job_files = JobFiles(folder or files.folder_for(metadata["owed/run"]), files.uid_of(job.id, metadata[STAMP]))
    state, why, code = _outcome(job, job_files)
    status = JobStatus(str(job.id), where, state, why, code, metadata.get("owed/bundle"), job_files.uid)
    info = common.job_info(status, metadata | {"owed/owner": job.user}, metadata[SUBMITTED])
    return dataclasses.replace(info, stuck=job.state in _WAITING and bool(_STUCK.search(job.reason)))


def describe_forgotten(job_id: int, job_files: JobFiles, where: str) -> JobInfo:
    """A job that Slurm no longer lists."""
    ending = job_files.ending()
    if ending and ending.state != "preempted":
        state, why, code = _outcome_from_ending(ending, job_files)
    else:
        last = "".join(f", and ends: {line}" for line in _last_lines(job_files)[-1:])
        state, why, code = "gone", f"Slurm has forgotten it. Its output is in {job_files.output_path}{last}", None
    bundle = ending.bundle if ending else None
    return JobInfo(JobStatus(str(job_id), where, state, why, code, bundle, job_files.uid))


def _outcome(job: QueuedJob, job_files: JobFiles) -> _Outcome:
    ending = job_files.ending()
    if job.state in _WAITING:
        waiting = f"{_REASONS[job.reason]} ({job.reason})" if job.reason in _REASONS else job.reason
        if not job.restarts:
            return "queued", None if job.reason == "None" else waiting, None
        cause = ending.why if ending and ending.state == "preempted" else "it was requeued"
        return "preempted", cause if job.reason == "None" else f"{cause}, and now {waiting}", None
    # Slurm says COMPLETING for a while both of a job that is over and of one that is requeued.
    if ending and ending.state != "preempted" and job.state in {"COMPLETING", "COMPLETED", "FAILED"}:
        return _outcome_from_ending(ending, job_files)
    if job.state in _ENDED_BY_SLURM:
        return "failed", f"{_ENDED_BY_SLURM[job.state]} ({job.state})", None
    if job.state == "FAILED":
        return "failed", _script_failure(job.exit_code, job_files), job.exit_code or None
    if job.state == "RUNNING" and _has_no_driver_yet(job_files):
        return "starting", "it runs slurm.setup and starts Ray", None
    if job.state == "COMPLETED" and _has_no_driver_yet(job_files):
        return "failed", "its script ended before owed had run. See slurm.setup and slurm.python", files.STILL_OWED
    others: dict[str, _Outcome] = {
        "COMPLETED": ("succeeded", None, None),
        "CANCELLED": ("cancelled", None, None),
        "CONFIGURING": ("starting", "its nodes are being prepared", None),
        "COMPLETING": ("running", "it is stopping", None),
        "SUSPENDED": ("preempted", "it is suspended", None),
    }
    return others.get(job.state, ("running", None, None))


def _outcome_from_ending(ending: Ending, job_files: JobFiles) -> _Outcome:
    why, code = ending.why, ending.exit_code or 0
    if ending.advice:
        why = f"{_script_failure(code, job_files)}. {ending.advice}"
    elif ending.state == "failed" and not why:
        why = common.explain_exit(code, _last_lines(job_files))
    return ending.state, why, ending.exit_code


def _script_failure(code: int, job_files: JobFiles) -> str:
    """For a failure that is not the driver's, the last line of output is the best guess at the cause."""
    if job_files.output() is None:
        return f"exit code {code}. No output of it is found in {job_files.folder}, a folder that its nodes must share"
    return ". ".join([f"exit code {code}", *(line.strip(" .")[:400] for line in _last_lines(job_files)[-1:])])


def _has_no_driver_yet(job_files: JobFiles) -> bool:
    """Whether the last start has no driver yet. False if the output can't be read, as for another user's job."""
    output = job_files.output()
    return output is not None and files.DRIVER_MARK not in output.rpartition(files.START_MARK)[2]


def _last_lines(job_files: JobFiles) -> list[str]:
    """The end of what the job's last start printed."""
    return (job_files.output() or "").rpartition(files.START_MARK)[2].strip().splitlines()[1:][-_LAST_LINES:]

"""The `JobBackend` for Slurm: submitting, finding and cancelling a run's batch job."""

import os
import re
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from owed_cluster.submit import common
from owed_cluster.submit.common import JsonObject
from owed_cluster.submit.slurm import commands, files, script, sizing
from owed_cluster.submit.slurm.commands import Partition, SlurmRefusal
from owed_cluster.submit.slurm.files import JobFiles
from owed_cluster.submit.slurm.state import ENDED, describe_forgotten, describe_job
from owed_loaders.errors import InputError
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.jobs import packages
from owed_runner.jobs.backend import BackendSettings, JobInfo, JobSpec, JobStatus, RenderedJob, Workers
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.section import within
from owed_runner.sweep.slurm import SlurmSection

_CANCEL_SECONDS = 180.0
_TEMPORARY_ERRORS = re.compile(r"Required (partition|node) not available|nodes are busy|MaxSubmit")
"""Dry-run errors that are temporary: the job can wait for nodes, or for the job that it replaces to end."""
_NO_SUCH_NODES = "node configuration is not available"
"""A dry run also says this if the nodes are only out of service. The real submission tells the two apart."""


class SlurmBackend:
    """Runs a job with `sbatch`. `JobStatus.name` is Slurm's job id. Slurm's own job name comes from the run."""

    def __init__(self, cluster: ClusterRef, sweep: Sweep | None = None) -> None:
        self._section = (sweep.section.slurm if sweep else None) or SlurmSection()
        self._requested = cluster
        self._folder = Path(cluster.folder) if cluster.folder else None
        """The folder of the job's files. For a new job, `validate` sets it."""

    @cached_property
    def _name(self) -> str:
        return commands.cluster_name()

    @property
    def cluster(self) -> ClusterRef:
        return ClusterRef(scheduler="slurm", server=self._name, folder=str(self._folder) if self._folder else None)

    def settings(self, resolved: ResolvedSweep) -> BackendSettings:
        section = self._section
        lines = [*section.setup, *section.sbatch, *section.gpu_sbatch]
        for secret, name in resolved.sweep.secrets.items():
            if any(secret in line for line in lines):
                raise InputError(
                    f"[slurm] holds the value of {name}, which the job's script would show. "
                    "Remove it: the job gets the environment that it is submitted from."
                )
        return BackendSettings(section.retries, [], "the requirements of the Python that runs owed", section)

    def render(self, spec: JobSpec) -> RenderedJob:
        job = self._render(spec, None)
        if job.workers and self._section.gpus_per_node is None:
            job.warnings.append(
                f"slurm.gpus_per_node is not set, so this is sized for nodes of {sizing.ASSUMED_GPUS_PER_NODE} GPUs. "
                "A real submission asks Slurm what its nodes have."
            )
        return job

    def validate(self, spec: JobSpec) -> RenderedJob:
        commands.run("sbatch", "--version")
        job = self._render(spec, partitions := commands.partitions())
        try:
            _sbatch(job, "--test-only")
        except SlurmRefusal as refusal:
            all_are_up = all(node.is_up for each in partitions.values() for node in each.nodes)
            if not (_TEMPORARY_ERRORS.search(refusal.reason) or (_NO_SUCH_NODES in refusal.reason and not all_are_up)):
                raise _rejection(refusal) from None
            job.warnings.append(f"Slurm can't start the job at present: {refusal.reason}.")
        self._folder = files.folder_for(spec.run)
        return job

    def check_packages(self, spec: JobSpec) -> list[str]:
        """Unless `slurm.python` is set, the job runs the Python that planned it, so there is nothing to check."""
        if self._section.python is None:
            return []
        return [f"slurm.python was not checked for {packages.as_text(spec.packages, ', ')}. The job does that first."]

    def submit(self, job: RenderedJob) -> JobInfo | None:
        """Slurm allows duplicate names, so the new job is cancelled if the run has an older one that is active."""
        assert self._folder is not None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            job_id = _sbatch(job, "--parsable").strip().rpartition("\n")[2].partition(";")[0]
        except OSError as error:
            raise InputError(f"the job's output can't be kept in {self._folder}: {error.strerror}.") from None
        except SlurmRefusal as refusal:
            raise _rejection(refusal) from None
        jobs = self._jobs(f"--name={job.manifest['name']}")
        if any(each.status.is_active and int(each.status.name) < int(job_id) for each in jobs):
            commands.run("scancel", job_id)
            return None
        return next((each for each in jobs if each.status.name == job_id), None)

    def state(self, name: str) -> JobInfo | None:
        job_files = JobFiles.find(self._folder, int(name)) if self._folder else None
        forgotten = describe_forgotten(int(name), job_files, str(self._requested)) if job_files else None
        try:
            if self._requested.server not in (None, self._name):
                raise InputError(f"it was submitted to {self._requested.server}, and the Slurm here is {self._name}.")
            return next(iter(self._jobs(f"--jobs={name}", folder=self._folder)), forgotten)
        except InputError:
            if forgotten and forgotten.status.state != "gone":
                return forgotten
            raise

    def find(self, run: str) -> JobInfo | None:
        jobs = self._jobs(f"--name={common.job_name(run)}")
        return next((each for each in jobs if each.status.is_active), jobs[-1] if jobs else None)

    def list_jobs(self) -> list[JobInfo]:
        return self._jobs()

    def logs(self, job: JobStatus) -> str | None:
        """A job that has not started gives empty text. None would show the run's log, which is about other attempts."""
        return (JobFiles(self._folder, job.uid).output() or "") if self._folder else None

    def cancel(self, job: JobStatus) -> None:
        deadline = time.monotonic() + _CANCEL_SECONDS
        while (listed := commands.jobs(f"--jobs={job.name}")) and listed[0].state not in ENDED:
            if time.monotonic() > deadline:
                raise InputError(f"the job {job.name} in {job.where} has not stopped yet. Try again.")
            # The request is repeated, since a job that is just requeuing itself can miss it.
            commands.run("scancel", "--quiet", job.name)
            time.sleep(0.5)

    def _jobs(self, *filters: str, folder: Path | None = None) -> list[JobInfo]:
        where = str(self.cluster)
        return [info for job in commands.jobs(*filters) if (info := describe_job(job, where, folder))]

    def _render(self, spec: JobSpec, partitions: Mapping[str, Partition] | None) -> RenderedJob:
        section, stamp = self._section, script.new_stamp()
        with within(spec.label):
            size = sizing.size_job(spec.engines, spec.gpu_types, section, partitions)
            manifest: JsonObject = {
                "name": common.job_name(spec.run),
                "flags": script.sbatch_flags(spec, section, size, stamp),
                "script": script.batch_script(spec, section, size, stamp),
            }
        return RenderedJob(manifest, [Workers(size.nodes, size.gpus)] if size.gpus else [], _warnings(spec, section))


def _sbatch(job: RenderedJob, mode: str) -> str:
    """Run sbatch. The flags are repeated as arguments, since a variable like SBATCH_ACCOUNT overrides the script's."""
    manifest: JsonObject = job.manifest
    return commands.run("sbatch", mode, *manifest["flags"], script=manifest["script"])


def _rejection(refusal: SlurmRefusal) -> InputError:
    return InputError(f"Slurm rejects the job: {refusal.reason}. Mend [slurm]; --print shows what the job asks for.")


def _warnings(spec: JobSpec, section: SlurmSection) -> list[str]:
    unset = [
        f"{key} needs {name}, which is not set here. Export it before you submit, or have slurm.setup set it."
        for name, key in spec.variables.items()
        if not os.environ.get(name) and not any(name in line for line in section.setup)
    ]
    local = [
        f"{key} is on loopback, which in the job is the job's own node."
        for key, url in spec.endpoints.items()
        if common.is_loopback(url)
    ]
    names = ", ".join(commands.ignored_variables())
    ignored = [f"The job ignores {names}. A flag that it needs belongs in slurm.sbatch."] if names else []
    return unset + local + ignored

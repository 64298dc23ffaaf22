"""`owed submit`: plan, have the cluster check the job, store the bundle, and queue the job."""

import dataclasses
import logging
from dataclasses import dataclass, field

from owed_loaders.errors import InputError
from owed_runner.checkpoint import job_file, lease
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.checkpoint.bundle import Bundle
from owed_runner.checkpoint.job_file import ClusterRef, JobFile
from owed_runner.checkpoint.run import Run
from owed_runner.jobs import follow
from owed_runner.jobs.backend import JobBackend, JobInfo, JobSpec, JobStatus, Manifest, OpenBackend, Workers
from owed_runner.jobs.spec import build_spec
from owed_runner.lifecycle.bundling import bundle_of
from owed_runner.lifecycle.errors import Refused
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.lifecycle.recording import claim_folder, now
from owed_runner.lifecycle.sweep_plans import Planned, copy_reused, make_plan
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.describe import credential_warnings
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.planning.plan import states_in
from owed_runner.plugins.isolation import Processes
from owed_runner.results.summarising import selection_summary, summarise_cell
from owed_runner.results.summary import Summary

log = logging.getLogger("owed")


@dataclass(frozen=True)
class SubmitOptions:
    """The flags that `owed submit` has beyond those of `owed run`."""

    cluster: ClusterRef
    """What the flags say about where the job goes. The sweep says the rest."""
    print_only: bool = False
    replace: bool = False
    wait: bool = False

    def __post_init__(self) -> None:
        if self.print_only and self.wait:
            raise InputError("--print creates no job, so there is none to --wait for. Drop one of them.")


@dataclass(frozen=True)
class Submission:
    """The result of `owed submit`."""

    run: str
    plan: Plan
    job: JobStatus | None = None
    """None if nothing is owed, and with `--print`."""
    created: bool = False
    """Whether this submission created the job. It is False if the job was there already."""
    replaced: str | None = None
    """The name of the job that `--replace` cancelled."""
    bundle: str | None = None
    workers: list[Workers] = field(default_factory=list)
    manifest: Manifest | None = None
    summary: Summary | None = None
    """The run's scores after the job has ended. Only `--wait` gives them."""


def submit_sweep(target: Target, options: Options, flags: SubmitOptions, open_backend: OpenBackend) -> Submission:
    """Plan a sweep, and submit a job for what it owes, unless the run has that job already."""
    with opened(target) as (resolved, run):
        planned = make_plan(resolved, run, options)
        if planned.document.refused:
            raise Refused(planned.document)
        _log_plan(planned, resolved)
        backend = open_backend(flags.cluster, resolved.sweep)
        submitter = _Submitter(run, planned, flags, backend, open_backend)
        if planned.work.any:
            bundle = bundle_of(resolved)
            submission = submitter.submit(build_spec(resolved, run, planned, options, bundle.digest, backend), bundle)
        else:
            submission = submitter.submit_nothing()
        if not flags.wait:
            return submission
        job = follow.wait_for(submitter.submitted, run.store, submitter.backend) if submitter.submitted else None
        return dataclasses.replace(submission, job=job, summary=_summary(resolved, run, options))


@dataclass
class _Submitter:
    """Creates, reuses or replaces a run's job, so that the run has only one at a time."""

    run: Run
    planned: Planned
    flags: SubmitOptions
    backend: JobBackend
    """The backend for a new job. If `submit` reuses a job on another cluster, this becomes that cluster's backend."""
    open_backend: OpenBackend
    submitted: JobFile | None = None
    """The record of the job that `submit` created or reused."""

    def submit(self, spec: JobSpec, bundle: Bundle) -> Submission:
        rendered = self.backend.render(spec) if self.flags.print_only else self.backend.validate(spec)
        for warning in rendered.warnings:
            log.warning("%s", warning)
        submission = Submission(
            self.run.location,
            self.planned.document,
            bundle=spec.bundle,
            workers=rendered.workers,
            manifest=rendered.manifest,
        )
        if self.flags.print_only:
            return submission
        active_backend, active = self._active_job(spec)
        if active and self._should_reuse(active, spec):
            return self._reuse(active_backend, active)
        if not active and (holder := lease.live_holder(self.run.store)):
            log.warning("%s is being run by %s. The job fails if that still goes on when it starts.", spec.run, holder)
        for warning in self.backend.check_packages(spec) if spec.packages else ():
            log.warning("%s", warning)
        self._store_inputs(bundle)
        if active:
            active_backend.cancel(active.status)
        if (created := self.backend.submit(rendered)) is None:
            return self._after_lost_race(spec)
        self._record(self.backend, created)
        replaced = active.status.name if active else None
        return dataclasses.replace(submission, job=created.status, created=True, replaced=replaced)

    def submit_nothing(self) -> Submission:
        """Handle a plan that owes nothing. `--replace` still cancels the run's job, and no job takes its place."""
        submission = Submission(self.run.location, self.planned.document)
        last = job_file.read(self.run.store) if self.flags.replace and not self.flags.print_only else None
        if last and follow.job_status(last, self.run.store, self.open_backend).is_active:
            follow.cancel(last, self.run.store, self.open_backend(last.place))
            return dataclasses.replace(submission, replaced=last.name)
        return submission

    def _active_job(self, spec: JobSpec) -> tuple[JobBackend, JobInfo | None]:
        """The run's active job and its backend: on this cluster, or on the cluster that job.json names."""
        if (job := self.backend.find(spec.run)) and job.status.is_active:
            return self.backend, job
        last = job_file.read(self.run.store)
        if last and not last.cancelled and last.place != self.backend.cluster:
            try:
                other = self.open_backend(last.place)
                if (job := other.state(last.name)) and job.status.is_active:
                    return other, job
            except InputError as error:
                log.warning("The run's last job, %s in %s, may still be there: %s", last.name, last.place, error)
        return self.backend, None

    def _should_reuse(self, active: JobInfo, spec: JobSpec) -> bool:
        """Whether to keep the active job in place of submitting one. False means that it is to be replaced."""
        job = active.status
        if active.stuck and self.flags.replace:
            return False
        if job.bundle == spec.bundle and active.settings_digest == spec.settings_digest:
            return True
        if self.flags.replace:
            return False
        if job.bundle != spec.bundle:
            raise InputError(
                f"{self.run.location} already has the job {job.name} in {job.where}, which is {job.state} with another "
                "version of the sweep. Wait for it, or add --replace to cancel it, which loses no answer."
            )
        log.warning("%s was submitted with other flags or settings, and keeps them. --replace changes them.", job.name)
        return True

    def _reuse(self, backend: JobBackend, job: JobInfo) -> Submission:
        self._record(backend, job)
        return Submission(self.run.location, self.planned.document, job.status, bundle=job.status.bundle)

    def _after_lost_race(self, spec: JobSpec) -> Submission:
        """Another submission created the run's job first. Reuse that job if it runs the same bundle."""
        if (winner := self.backend.find(spec.run)) and winner.status.bundle == spec.bundle:
            return self._reuse(self.backend, winner)
        raise InputError(f"another job was submitted for {self.run.location} just now. See it with `owed status`.")

    def _store_inputs(self, bundle: Bundle) -> None:
        """Put all that the job will read in the run's store. Submitting is not an attempt, so it records no recipe."""
        claim_folder(self.run)
        # A bundle leaves out `reuse_from`, so the reused records must be copied into this run for the job.
        copy_reused(self.run, self.planned)
        bundle.save(self.run.store)

    def _record(self, backend: JobBackend, info: JobInfo) -> None:
        """Make this the run's job, and write job.json unless the file already names the job."""
        job = info.status
        self.backend, self.submitted = backend, job_file.read(self.run.store)
        if self.submitted is None or self.submitted.uid != job.uid:
            self.submitted = JobFile(
                backend.cluster.format, backend.cluster, job.name, job.uid, str(job.bundle), info.after_attempt, now()
            )
            job_file.write(self.run.store, self.submitted)


def _log_plan(planned: Planned, resolved: ResolvedSweep) -> None:
    """Log the plan, without its warnings about API keys that are not set here: the job has its own environment."""
    left_out = set(credential_warnings(planned.work, resolved))
    log.info("%s", planned.document)
    for warning in planned.document.warnings:
        if warning not in left_out:
            log.warning("%s", warning)


def _summary(resolved: ResolvedSweep, run: Run, options: Options) -> Summary:
    """The run's scores, read afresh from the store that the job has written to."""
    run.attempts = Attempts(run.store)  # An entry changes while its attempt runs, so the cached ones are stale.
    run.refresh()
    states = [each.limited(options.limit) for each in states_in(run, resolved.cells)]
    selected, entry = set(options.select(resolved)), run.attempts.latest
    with Processes() as processes:
        return selection_summary(
            run, states, selected, entry, lambda each: summarise_cell(each, run.checkpoint, processes)
        )

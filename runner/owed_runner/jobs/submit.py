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
from owed_runner.jobs.backend import Found, JobBackend, JobSpec, JobStatus, Manifest, OpenBackend, Workers
from owed_runner.jobs.spec import order_for
from owed_runner.lifecycle.bundling import bundle_of
from owed_runner.lifecycle.errors import Refused
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.lifecycle.recording import adopt_reused, claim_folder, now
from owed_runner.lifecycle.sweep_plans import Planned, make_plan
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.planning.plan import look_up
from owed_runner.plugins.isolation import Processes
from owed_runner.results.summary import Summary, summarise_cell, summary_of
from owed_runner.sweep.kubernetes import KubernetesSection

log = logging.getLogger("owed")


@dataclass(frozen=True)
class Manner:
    ray: str | None = None
    print_only: bool = False
    replace: bool = False
    wait: bool = False

    def __post_init__(self) -> None:
        if self.print_only and self.wait:
            raise InputError("--print creates no job, so there is none to --wait for. Drop one of them.")


@dataclass(frozen=True)
class Submission:
    run: str
    plan: Plan
    job: JobStatus | None = None
    """None if nothing is owed, and with `--print`."""
    created: bool = False
    """False also if the job was there already."""
    replaced: str | None = None
    """The name of the job that `--replace` cancelled."""
    bundle: str | None = None
    workers: list[Workers] = field(default_factory=list)
    manifest: Manifest | None = None
    summary: Summary | None = None
    """With `--wait`."""


def submit_sweep(target: Target, options: Options, manner: Manner, open_queue: OpenBackend) -> Submission:
    with opened(target) as (resolved, run):
        planned = make_plan(resolved, run, options)
        if planned.document.refused:
            raise Refused(planned.document)
        _log_plan(planned.document, resolved)
        section = resolved.sweep.section.kubernetes or KubernetesSection()
        place = (
            ClusterRef(namespace=section.namespace, context=section.context)
            if manner.ray is None
            else ClusterRef(manner.ray)
        )
        desk = _Desk(run, planned, manner, open_queue(place), open_queue)
        if planned.work.any:
            bundle = bundle_of(resolved)
            submission = desk.submit(order_for(resolved, run, planned, options, bundle.digest), bundle)
        else:
            submission = desk.submit_nothing()
        if not manner.wait:
            return submission
        job = follow.wait_for(desk.submitted, run.store, desk.queue) if desk.submitted else None
        return dataclasses.replace(submission, job=job, summary=_summary(resolved, run, options))


@dataclass
class _Desk:
    run: Run
    planned: Planned
    manner: Manner
    queue: JobBackend
    open_queue: OpenBackend
    submitted: JobFile | None = None

    def submit(self, order: JobSpec, bundle: Bundle) -> Submission:
        draft = self.queue.draft(order) if self.manner.print_only else self.queue.checked(order)
        for warning in draft.warnings:
            log.warning("%s", warning)
        drafted = Submission(
            self.run.location,
            self.planned.document,
            bundle=order.bundle,
            workers=draft.workers,
            manifest=draft.manifest,
        )
        if self.manner.print_only:
            return drafted
        queue, earlier = self._active_job(order)
        if earlier and self._stands(earlier, order):
            return self._joined(queue, earlier)
        if not earlier and (holder := lease.live_holder(self.run.store)):
            log.warning("%s is being run by %s. The job fails if that still goes on when it starts.", order.run, holder)
        self._store(bundle)
        if earlier:
            queue.cancel(earlier.status)
        if (created := self.queue.create(draft)) is None:
            return self._lost_race(order)
        self._record(self.queue, created)
        replaced = earlier.status.name if earlier else None
        return dataclasses.replace(drafted, job=created.status, created=True, replaced=replaced)

    def submit_nothing(self) -> Submission:
        """With `--replace`, no job takes the place of the one that is there."""
        submission = Submission(self.run.location, self.planned.document)
        earlier = job_file.read(self.run.store) if self.manner.replace and not self.manner.print_only else None
        if earlier and follow.job_of(earlier, self.run.store, self.open_queue).is_active:
            follow.cancel(earlier, self.run.store, self.open_queue(earlier.place))
            return dataclasses.replace(submission, replaced=earlier.name)
        return submission

    def _active_job(self, order: JobSpec) -> tuple[JobBackend, Found | None]:
        """In this queue, or wherever the run was last submitted."""
        if (found := self.queue.find(order.run)) and found.status.is_active:
            return self.queue, found
        last = job_file.read(self.run.store)
        if last and not last.cancelled and last.place != self.queue.place:
            try:
                if (found := (other := self.open_queue(last.place)).look(last.name)) and found.status.is_active:
                    return other, found
            except InputError as error:
                log.warning("The run's last job, %s in %s, may still be there: %s", last.name, last.place, error)
        return self.queue, None

    def _stands(self, earlier: Found, order: JobSpec) -> bool:
        """Whether the job that is there does for this submission. If not, it is to be replaced."""
        job = earlier.status
        if job.bundle == order.bundle and earlier.settings == order.settings:
            return True
        if self.manner.replace:
            return False
        if job.bundle != order.bundle:
            raise InputError(
                f"{self.run.location} already has the job {job.name} in {job.where}, which is {job.state} with another "
                "version of the sweep. Wait for it, or add --replace to cancel it, which loses no answer."
            )
        log.warning("%s was submitted with other flags or settings, and keeps them. --replace changes them.", job.name)
        return True

    def _joined(self, queue: JobBackend, found: Found) -> Submission:
        self._record(queue, found)
        return Submission(self.run.location, self.planned.document, found.status, bundle=found.status.bundle)

    def _lost_race(self, order: JobSpec) -> Submission:
        if (winner := self.queue.find(order.run)) and winner.status.bundle == order.bundle:
            return self._joined(self.queue, winner)
        raise InputError(f"another job was submitted for {self.run.location} just now. See it with `owed status`.")

    def _store(self, bundle: Bundle) -> None:
        """All that the job will read. This is no attempt, so it records no recipe."""
        claim_folder(self.run)
        # A bundle names no other run, so the job finds what reuse_from gives only if it is copied in.
        adopt_reused(self.run, self.planned)
        bundle.save(self.run.store)

    def _record(self, queue: JobBackend, found: Found) -> None:
        job = found.status
        self.queue, self.submitted = queue, job_file.read(self.run.store)
        if self.submitted is None or self.submitted.uid != job.uid:
            self.submitted = JobFile(
                job_file.FORMAT, queue.place, job.name, job.uid, str(job.bundle), found.after, now()
            )
            job_file.write(self.run.store, self.submitted)


def _log_plan(plan: Plan, resolved: ResolvedSweep) -> None:
    """An API key that is not set here is no concern, since the job has an environment of its own."""
    keys = tuple(model.field(key) for model in resolved.servers.values() for key in ("api_key_env", "headers"))
    log.info("%s", plan)
    for warning in plan.warnings:
        if not warning.startswith(keys):
            log.warning("%s", warning)


def _summary(resolved: ResolvedSweep, run: Run, options: Options) -> Summary:
    run.attempts = Attempts(run.store)  # Entries change for as long as their attempts run.
    run.refresh()
    states = [each.first(options.limit) for each in look_up(options.select(resolved), run.checkpoint.index)]
    with Processes() as processes:
        cells = [summarise_cell(each, run.checkpoint, processes) for each in states]
    return summary_of(run, states, cells, next(iter(run.attempts.entries), None))

"""A run's job after its submission: `owed logs`, `owed cancel`, and waiting for its end."""

import dataclasses
import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from owed_loaders.errors import InputError, StoreError, suggest
from owed_loaders.store import Store
from owed_runner.checkpoint import job_file
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.checkpoint.job_file import JobFile
from owed_runner.jobs.backend import JobBackend, JobStatus, OpenBackend
from owed_runner.lifecycle import run_log
from owed_runner.lifecycle.errors import Unfinished
from owed_runner.lifecycle.opening import Target
from owed_runner.tuning.opening import run_or_tuning

_LOOK_EVERY = 2.0
_OUT_OF_SIGHT_SECONDS = 300.0
_ENGINE_LOG = re.compile(r"logs/(\d+)-(.+)-\d+\.log")
log = logging.getLogger("owed")


@dataclass(frozen=True)
class Logs:
    run: str
    text: str
    job: JobStatus | None


@dataclass(frozen=True)
class Cancellation:
    run: str
    cancelled: bool
    """False if the job had already ended."""
    job: JobStatus


def job_of(submitted: JobFile, store: Store, open_queue: OpenBackend) -> JobStatus:
    """A cluster that can't be asked is a state, and no error: the store still has much to say."""
    try:
        return _asked(submitted, store, open_queue(submitted.place))
    except InputError as error:
        return dataclasses.replace(_as_recorded(submitted), state="unknown", why=str(error))


def wait_for(submitted: JobFile, store: Store, queue: JobBackend) -> JobStatus:
    """Follow the job to its end, and log what it does."""
    said, tail = "", _Tail(lambda text: log.info("%s", text.removesuffix("\n")))
    if queue.output(_as_recorded(submitted)) is None:
        tail.shown = _stored_log(store)  # That is of earlier attempts.
    seen = time.monotonic()
    while True:
        try:
            job = _asked(submitted, store, queue)
            tail.take(_output(job, store, queue))
        except (InputError, StoreError) as error:
            if time.monotonic() - seen > _OUT_OF_SIGHT_SECONDS:
                raise Unfinished(f"{error} The job goes on, and `owed status` shows it.") from error
        else:
            if not job.is_active:
                return job
            if str(job) != said:
                log.info("%s", said := str(job))
            seen = time.monotonic()
        time.sleep(_LOOK_EVERY)


def logs_of(target: Target, open_queue: OpenBackend, model: str | None, follow: Callable[[str], None] | None) -> Logs:
    """`follow` is given the text as it grows, until the job has ended."""
    run = run_or_tuning(target)
    submitted, tail = job_file.read(run.store), _Tail(follow or (lambda _: None))
    queue = open_queue(submitted.place) if submitted else None
    while True:
        job = job_of(submitted, run.store, lambda _: queue) if submitted and queue else None
        goes_on = bool(follow and job and job.is_active)
        if model:
            tail.take(_engine_logs(run.store, model, may_come=goes_on))
        elif job and queue and job.state not in ("gone", "unknown") and not _was_run_since(submitted, run.store):
            tail.take(_output(job, run.store, queue))
        else:
            tail.take(_stored_log(run.store))
        if not goes_on:
            return Logs(run.location, tail.shown, job)
        time.sleep(_LOOK_EVERY)


def cancel_job(target: Target, open_queue: OpenBackend) -> Cancellation:
    run = run_or_tuning(target)
    if (submitted := job_file.read(run.store)) is None:
        raise InputError(f"no job was submitted for {run.location}. Ctrl-C or SIGTERM stops an `owed run` or `tune`.")
    job = cancel(submitted, run.store, open_queue(submitted.place))
    return Cancellation(run.location, job.state == "cancelled" and not submitted.cancelled, job)


def cancel(submitted: JobFile, store: Store, queue: JobBackend) -> JobStatus:
    job = _asked(submitted, store, queue)
    if not job.is_active:
        return job
    queue.cancel(job)
    if job_file.read(store) == submitted:
        job_file.write(store, replace(submitted, cancelled=True))
    return _as_recorded(replace(submitted, cancelled=True))


def _asked(submitted: JobFile, store: Store, queue: JobBackend) -> JobStatus:
    if submitted.cancelled:
        return _as_recorded(submitted)
    found = queue.look(submitted.name)
    if found is None or found.status.uid != submitted.uid:
        latest = job_file.read(store)
        return _as_recorded(latest if latest and latest.uid == submitted.uid else submitted)
    if found.status.state == "queued" and submitted.bundle in _bundles_since(submitted, store):
        # A cluster may keep no trace of a preemption, but the store shows that the job has run.
        return dataclasses.replace(found.status, state="preempted")
    return found.status


def _as_recorded(submitted: JobFile) -> JobStatus:
    job = JobStatus(submitted.name, str(submitted.place), "cancelled", bundle=submitted.bundle, uid=submitted.uid)
    return job if submitted.cancelled else dataclasses.replace(job, state="gone", why="it was deleted or replaced")


def _bundles_since(submitted: JobFile, store: Store) -> list[str]:
    """Those of the attempts since the submission, latest first."""
    attempts = Attempts(store)
    attempts.refresh()
    return [entry.bundle for entry in attempts.entries if entry.number > submitted.after]


def _was_run_since(submitted: JobFile | None, store: Store) -> bool:
    return submitted is None or _bundles_since(submitted, store)[:1] not in ([], [submitted.bundle])


def _output(job: JobStatus, store: Store, queue: JobBackend) -> str:
    printed = queue.output(job)
    return _stored_log(store) if printed is None else printed


def _stored_log(store: Store) -> str:
    return (store.get(run_log.NAME) or b"").decode(errors="replace")


def _engine_logs(store: Store, model: str, may_come: bool) -> str:
    """Of each replica in the last attempt that started this model's engine."""
    matches = [match for name in store.sizes("logs") if (match := _ENGINE_LOG.fullmatch(name))]
    stems = _stems_of(model, store)
    own = [match for match in matches if match[2] in stems]
    if not own and not may_come:
        known = dict.fromkeys(match[2] for match in matches)
        raise InputError(f"--model {model}: {store.location} has no log of such an engine. {suggest(model, known)}")
    last = {match[2]: match[1] for match in own}
    names = [match[0] for match in own if match[1] == last[match[2]]]
    return "".join(f"==> {name}\n{(store.get(name) or b'').decode(errors='replace')}" for name in names)


def _stems_of(model: str, store: Store) -> set[str]:
    """A family has an engine for each member, and the combinations of a matrix share one."""
    attempts = Attempts(store)
    attempts.refresh()
    names = {cell.model for entry in attempts.entries for cell in entry.cells}
    meant = [name for name in names if f"{name}/".startswith(f"{model}/")]
    shared = [name.rpartition("/")[0] for name in meant if "=" in name.rpartition("/")[2]]
    return {run_log.stem_of(name) for name in (model, *meant, *shared)}


@dataclass
class _Tail:
    """Passes on what a text has gained since it was last seen."""

    show: Callable[[str], None]
    shown: str = ""

    def take(self, text: str) -> None:
        if new := text.removeprefix(self.shown):
            self.show(new)
        self.shown = text

"""Following a job after its submission: its status, waiting for its end, `owed logs` and `owed cancel`.

Each starts from the run's job.json, and combines what the cluster reports with what the store shows. `output.py`
chooses the text to show.
"""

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
from owed_runner.jobs.backend import JobBackend, JobInfo, JobStatus, OpenBackend
from owed_runner.jobs.output import JobOutput, Tail, stored_log, without_summary
from owed_runner.lifecycle import run_log
from owed_runner.lifecycle.errors import Unfinished
from owed_runner.lifecycle.opening import Target, run_or_tuning

_POLL_SECONDS = 2.0
_UNREACHABLE_SECONDS = 300.0
"""How long `--wait` keeps trying while the cluster or the store can't be reached."""
_ENGINE_LOG = re.compile(r"logs/(\d+)-(.+)-\d+\.log")
"""Its groups are the attempt's number and the stem of the engine's name."""
log = logging.getLogger("owed")


@dataclass(frozen=True)
class Logs:
    """The result of `owed logs`."""

    run: str
    text: str
    job: JobStatus | None


@dataclass(frozen=True)
class Cancellation:
    """The result of `owed cancel`."""

    run: str
    cancelled: bool
    """False if the job had already ended."""
    job: JobStatus


def job_status(submitted: JobFile, store: Store, open_backend: OpenBackend) -> JobStatus:
    """The job's status. An unreachable cluster gives `unknown`, not an error, so the caller can still use the store."""
    return _info_or_unknown(submitted, store, open_backend).status


def wait_for(submitted: JobFile, store: Store, backend: JobBackend) -> JobStatus:
    """Follow the job to its end, or until it is clear that it can't leave its queue, and log what it does."""

    def show(text: str) -> None:
        # The caller prints its own summary, so the job's would be a duplicate.
        if text := without_summary(text).removesuffix("\n"):
            log.info("%s", text)

    last_logged, output = "", JobOutput(submitted, store, backend, show)
    output.skip_stored_log()
    last_reached, was_reached = time.monotonic(), True
    while True:
        try:
            info = _current_info(submitted, store, backend)
            output.take(info)
        except (InputError, StoreError) as error:
            if time.monotonic() - last_reached > _UNREACHABLE_SECONDS:
                raise Unfinished(f"{error} The job goes on, and `owed status` shows it.") from error
            if was_reached:
                log.warning("%s Trying again for up to %.0f s.", error, _UNREACHABLE_SECONDS)
            was_reached = False
        else:
            if not _is_worth_waiting_for(info):
                return info.status
            if str(info.status) != last_logged:
                log.info("%s", last_logged := str(info.status))
            last_reached, was_reached = time.monotonic(), True
        time.sleep(_POLL_SECONDS)


def logs_of(target: Target, open_backend: OpenBackend, model: str | None, follow: Callable[[str], None] | None) -> Logs:
    """What the run's job printed, or else the run's stored log. With `model`, the logs of that model's engines.

    `follow` is called with each new piece of text, until the job has ended.
    """
    run = run_or_tuning(target)
    submitted, tail = job_file.read(run.store), Tail(follow)
    backend = open_backend(submitted.place) if submitted else None
    output = JobOutput(submitted, run.store, backend, follow) if submitted and backend else None
    while True:
        info = _info_or_unknown(submitted, run.store, lambda *_: backend) if submitted and backend else None
        keep_following = bool(follow and info and _is_worth_waiting_for(info))
        if model:
            text = tail.take(_engine_logs(run.store, model, may_start_later=keep_following))
        elif output and info:
            text = output.take(info, stored_only=_is_superseded(output.submitted, run.store))
        else:
            text = tail.take(stored_log(run.store))
        if not keep_following:
            return Logs(run.location, text, info.status if info else None)
        time.sleep(_POLL_SECONDS)


def cancel_job(target: Target, open_backend: OpenBackend) -> Cancellation:
    """`owed cancel`: end the job that the run's job.json names."""
    run = run_or_tuning(target)
    if (submitted := job_file.read(run.store)) is None:
        raise InputError(f"no job was submitted for {run.location}. Ctrl-C or SIGTERM stops an `owed run` or `tune`.")
    job = cancel(submitted, run.store, open_backend(submitted.place))
    return Cancellation(run.location, job.state == "cancelled" and not submitted.cancelled, job)


def cancel(submitted: JobFile, store: Store, backend: JobBackend) -> JobStatus:
    """Cancel the job if it is active. job.json records the cancellation, since a cluster may forget the job."""
    job = _current_info(submitted, store, backend).status
    if not job.is_active:
        return job
    backend.cancel(job)
    if job_file.read(store) == submitted:
        job_file.write(store, replace(submitted, cancelled=True))
    return _recorded_status(replace(submitted, cancelled=True))


def _is_worth_waiting_for(info: JobInfo) -> bool:
    return info.status.is_active and not (info.stuck and info.status.state == "queued")


def _info_or_unknown(submitted: JobFile, store: Store, open_backend: OpenBackend) -> JobInfo:
    try:
        return _current_info(submitted, store, open_backend(submitted.place))
    except InputError as error:
        return JobInfo(dataclasses.replace(_recorded_status(submitted), state="unknown", why=str(error)))


def _current_info(submitted: JobFile, store: Store, backend: JobBackend) -> JobInfo:
    """Ask the cluster about the submitted job. A job with the same name but another uid doesn't count."""
    if submitted.cancelled:
        return JobInfo(_recorded_status(submitted))
    info = backend.state(submitted.name)
    if info is None or info.status.uid != submitted.uid:
        latest = job_file.read(store)
        return JobInfo(_recorded_status(latest if latest and latest.uid == submitted.uid else submitted))
    if info.status.state == "queued" and not info.stuck and submitted.bundle in _bundles_since(submitted, store):
        # A cluster may keep no trace of a preemption, but the store shows that the job has run.
        return dataclasses.replace(info, status=dataclasses.replace(info.status, state="preempted"))
    return info


def _recorded_status(submitted: JobFile) -> JobStatus:
    """The status of a job that its cluster no longer has, from job.json alone."""
    job = JobStatus(submitted.name, str(submitted.place), "cancelled", bundle=submitted.bundle, uid=submitted.uid)
    why = "it was cleaned up after its end, or else deleted or replaced"
    return job if submitted.cancelled else dataclasses.replace(job, state="gone", why=why)


def _bundles_since(submitted: JobFile, store: Store) -> list[str]:
    """The bundle of each attempt since the submission, latest first."""
    attempts = Attempts(store)
    attempts.refresh()
    return [entry.bundle for entry in attempts.entries if entry.number > submitted.after]


def _is_superseded(submitted: JobFile, store: Store) -> bool:
    """Whether the latest attempt since the submission ran another bundle, so that the job's output is out of date."""
    return _bundles_since(submitted, store)[:1] not in ([], [submitted.bundle])


def _engine_logs(store: Store, model: str, may_start_later: bool) -> str:
    """The log of each replica, from the last attempt that started this model's engine.

    Raises InputError if there is no log, unless `may_start_later` says that a job may still start the engine.
    """
    matches = [match for name in store.sizes("logs") if (match := _ENGINE_LOG.fullmatch(name))]
    stems = _log_stems(model, store)
    matching = [match for match in matches if match[2] in stems]
    if not matching and not may_start_later:
        known = dict.fromkeys(match[2] for match in matches)
        raise InputError(f"--model {model}: {store.location} has no log of such an engine. {suggest(model, known)}")
    last = {match[2]: match[1] for match in matching}
    names = [match[0] for match in matching if match[1] == last[match[2]]]
    return "".join(f"==> {name}\n{(store.get(name) or b'').decode(errors='replace')}" for name in names)


def _log_stems(model: str, store: Store) -> set[str]:
    """The stems of the log files that `--model` may mean.

    A family has an engine for each member, and the combinations of a model's `matrix` share one.
    """
    attempts = Attempts(store)
    attempts.refresh()
    names = {cell.model for entry in attempts.entries for cell in entry.cells}
    selected = [name for name in names if f"{name}/".startswith(f"{model}/")]
    shared = [name.rpartition("/")[0] for name in selected if "=" in name.rpartition("/")[2]]
    return {run_log.stem_of(name) for name in (model, *selected, *shared)}

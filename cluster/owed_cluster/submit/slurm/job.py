"""One start of a job, which its batch script hands over to: start Ray, run the driver, and then end or be requeued.

Three things cut a start short, and the driver is told to save in each case:

- SIGUSR1, which Slurm sends to this process alone some time before the time limit.
- SIGTERM, which Slurm sends to every process of a job that is cancelled, requeued or preempted. Ray keeps running.
- The loss of another node's Ray, or a SIGTERM to that node alone, which is how a preemption's grace time begins.

The job then goes back to the queue, as it does if its driver is killed. There are two exceptions: a job that was
cancelled, and a start that stored nothing and was neither preempted nor stopped by Slurm.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING

from owed_cluster.submit.driver import STOP_SECONDS
from owed_cluster.submit.slurm import commands, files
from owed_cluster.submit.slurm.files import DRIVER_MARK, STILL_OWED, Ending, JobFiles
from owed_loaders.errors import OwedError
from owed_loaders.store import Store, open_store
from owed_runner.checkpoint import lease, partial_replies
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.display import markers

if TYPE_CHECKING:
    from owed_cluster.submit.slurm.nodes import JobCluster

_NODE_SECONDS = 600.0
"""How long the other nodes get to join."""
_POLL_SECONDS, _LEASE_POLL_SECONDS = 0.05, 0.5


class Cause(Enum):
    """Why a start was cut short."""

    TIME_LIMIT = "it reached its time limit"
    PREEMPTED = "it was preempted"
    STOPPED = "Slurm stopped it"
    """The job was cancelled or requeued. Slurm shows which only after the start has ended, and handles both itself."""
    NODE_LOST = "Ray ended on one of its nodes, or did not start there"
    DRIVER_KILLED = "its driver was killed, perhaps for lack of memory"


_ADVICE = {Cause.TIME_LIMIT: "Raise slurm.time", Cause.DRIVER_KILLED: "Ask for more with --mem in slurm.sbatch"}


class CheckpointGrowth:
    """Tells whether a run has gained an answer, a grade or a part of a long reply since this object was created."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._before = self._totals()

    def has_grown(self) -> bool:
        return any(now > before for now, before in zip(self._totals(), self._before, strict=True))

    def _totals(self) -> tuple[int, int]:
        attempts = Attempts(self._store)
        attempts.refresh()
        records = sum(entry.inferred + entry.graded + entry.judged for entry in attempts.entries)
        return records, sum(self._store.sizes(partial_replies.FOLDER).values())


class Start:
    """Runs the driver on the job's Ray, and records any signal or lost node that interrupts it."""

    def __init__(self, job_id: str) -> None:
        self._job_id = job_id
        self._signals: set[int] = set()
        self._is_node_lost = False
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, lambda received, _: self._signals.add(received))

    def run(self, command: Sequence[str], gpus: int, gpu_type: str | None) -> int:
        """The driver's exit code, which is negative if a signal killed it."""
        from owed_cluster.submit.slurm.nodes import job_cluster  # Slow, so the signal handlers come first.

        with contextlib.suppress(OwedError):  # Signals were ignored while this process loaded, so ask Slurm.
            if (job := self._job()).is_preempted or job.state in ("COMPLETING", "PENDING"):
                self._signals.add(signal.SIGTERM)
                return STILL_OWED
        try:
            with job_cluster(gpus, gpu_type) as cluster:
                return self._drive(command, cluster) if self._await_nodes(cluster) else STILL_OWED
        except Exception:
            if signal.SIGTERM not in self._signals:
                raise
            return STILL_OWED  # The signal has ended a Ray that was still starting.

    def cause(self, code: int) -> Cause | None:
        """Why the start was cut short, or None if the driver ended by itself."""
        if code == 0 or not (self._signals or self._is_node_lost or code < 0):
            return None
        job = self._job()
        if job.is_preempted:
            return Cause.PREEMPTED
        if job.state != "RUNNING":
            return Cause.TIME_LIMIT if job.reason == "TimeLimit" else Cause.STOPPED
        if signal.SIGUSR1 in self._signals:
            return Cause.TIME_LIMIT
        if self._signals:  # A cluster may warn of a preemption with SIGTERM, and leave the job running.
            return Cause.PREEMPTED
        return Cause.NODE_LOST if self._is_node_lost else Cause.DRIVER_KILLED

    def _await_nodes(self, cluster: "JobCluster") -> bool:
        deadline = time.monotonic() + _NODE_SECONDS
        while not (self._must_stop(cluster) or cluster.all_joined.wait(_POLL_SECONDS)):
            self._is_node_lost |= time.monotonic() > deadline
        return not self._must_stop(cluster)

    def _drive(self, command: Sequence[str], cluster: "JobCluster") -> int:
        variables = os.environ | {"RAY_ADDRESS": cluster.address}
        with subprocess.Popen([sys.executable, "-P", "-m", *command], env=variables) as driver:
            while not self._must_stop(cluster) and driver.poll() is None:
                time.sleep(_POLL_SECONDS)
            driver.terminate()
            if signal.SIGTERM in self._signals:
                self._requeue_if_evicted()
            with contextlib.suppress(subprocess.TimeoutExpired):
                driver.wait(STOP_SECONDS)
            driver.kill()
        return driver.returncode

    def _requeue_if_evicted(self) -> None:
        """If Slurm is already ending a preempted job, requeue it now: it may be killed before the driver ends."""
        with contextlib.suppress(OwedError):  # It is tried again once the driver has ended.
            if (job := self._job()).is_preempted and job.state == "COMPLETING":
                _requeue(self._job_id)

    def _job(self) -> commands.QueuedJob:
        return commands.jobs(f"--jobs={self._job_id}")[0]

    def _must_stop(self, cluster: "JobCluster") -> bool:
        self._is_node_lost |= cluster.node_lost.is_set()
        return bool(self._signals) or self._is_node_lost


def ending_of(code: int, cause: Cause | None, growth: CheckpointGrowth, bundle: str) -> Ending:
    """Whether the job ends or is requeued. A preempted job is always requeued, as it may have had no time to work."""
    if cause is None:
        return Ending("failed" if code else "succeeded", bundle, code)
    if cause in (Cause.PREEMPTED, Cause.STOPPED) or growth.has_grown():
        return Ending("preempted", bundle, why=cause.value)
    advice = _ADVICE.get(cause, "See `owed logs`")
    why = f"{cause.value}, and it made no progress, so it was not requeued. {advice}, and submit again"
    return Ending("failed", bundle, STILL_OWED, why)


def main() -> int:
    job_id = os.environ["SLURM_JOB_ID"]
    start, arguments = Start(job_id), _arguments()
    job_files = JobFiles(arguments.folder, files.uid_of(job_id, arguments.stamp))
    job_files.clear_ending()
    try:
        growth = CheckpointGrowth(store := open_store(arguments.resume))
        threading.Thread(target=_announce_driver, args=[store], name="owed-announce", daemon=True).start()
        code = start.run(arguments.command, arguments.gpus, arguments.gpu_type)
        cause = start.cause(code)
        job_files.write_ending(ending := ending_of(code, cause, growth, arguments.bundle))
        if ending.state == "preempted" and cause is not Cause.STOPPED:
            _say(f"The job goes back to the queue, since {ending.why}.")
            _requeue(job_id)
    except OwedError as error:
        job_files.write_ending(ending := Ending("failed", arguments.bundle, STILL_OWED, str(error)))
    if ending.state == "failed" and ending.why:
        _say(f"{markers.ERROR}{ending.why.rstrip('.')}.")
    return STILL_OWED if ending.exit_code is None else ending.exit_code


def _announce_driver(store: Store) -> None:
    """Print `DRIVER_MARK` once the run's lease is held, so that the job counts as running when the run does."""
    while True:
        with contextlib.suppress(OwedError):
            if lease.live_holder(store):
                return _say(DRIVER_MARK)
        time.sleep(_LEASE_POLL_SECONDS)


def _requeue(job_id: str) -> None:
    try:
        commands.run("scontrol", "requeue", job_id)
    except commands.SlurmRefusal as refusal:
        if "pending execution" not in refusal.reason:  # Slurm has done it already.
            raise


def _arguments() -> argparse.Namespace:
    """This module's own flags, and the run and the bundle that the driver's command names."""
    own, of_driver = argparse.ArgumentParser(), argparse.ArgumentParser(allow_abbrev=False)
    own.add_argument("--gpus", type=int, required=True, help="for each node")
    own.add_argument("--gpu-type")
    own.add_argument("--folder", type=Path, required=True, help="of the job's files")
    own.add_argument("--stamp", required=True, help="the time of the submission")
    own.add_argument("command", nargs="+", help="the driver's, starting with `owed`")
    of_driver.add_argument("--resume")
    of_driver.add_argument("--bundle")
    arguments = own.parse_args()
    return of_driver.parse_known_args(arguments.command, arguments)[0]


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())

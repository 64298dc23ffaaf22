"""A job's files: what it printed, and how it ended. They are still there once Slurm has forgotten the job.

So `owed status` needs no Slurm accounting. Both files are named after the job's uid, which is its id and the time of
its submission, since Slurm may reuse an id. A job that is requeued has several *starts*, which share the files.
"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from owed_cluster.submit.common import job_name
from owed_loaders.store import is_url, open_store
from owed_runner.jobs.backend import JobState

START_MARK = "Slurm started the job"
"""Each start's output begins with this."""
DRIVER_MARK = "The job's driver has started."
"""A start prints this once the run's lease is held."""
STILL_OWED = 3
"""The exit code of `owed run` when work is still owed."""


class Ending(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a job's last start ended, written by the job. The state is `preempted` if it went back to the queue."""

    state: JobState
    bundle: str
    exit_code: int | None = None
    why: str | None = None
    """None where the job's own last lines say why."""
    advice: str | None = None
    """What to fix, if the batch script failed before it started `job.py`."""


def folder_for(run: str) -> Path:
    """Where a run's jobs keep their files. Slurm writes only to a file, so a run on S3 uses the home folder."""
    return Path.home() / ".local/state/owed/slurm" / job_name(run) if is_url(run) else Path(run, "slurm")


def uid_of(job_id: int | str, stamp: str) -> str:
    return f"{job_id}-{stamp}"


@dataclass(frozen=True)
class JobFiles:
    folder: Path
    uid: str

    @classmethod
    def find(cls, folder: Path, job_id: int) -> "JobFiles | None":
        """The files of the last job that had this id, if it ever started."""
        outputs = sorted(folder.glob(f"{uid_of(job_id, '*')}.log"))
        return cls(folder, outputs[-1].stem) if outputs else None

    @property
    def output_path(self) -> Path:
        return self.folder / f"{self.uid}.log"

    def output(self) -> str | None:
        """All that the job has printed, in all its starts. It is None until it has started."""
        with contextlib.suppress(OSError):
            return self.output_path.read_text(errors="replace")
        return None

    def ending(self) -> Ending | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.folder / self._ending_name).read_bytes(), type=Ending)
        return None

    def write_ending(self, ending: Ending) -> None:
        open_store(os.fspath(self.folder)).put(self._ending_name, msgspec.json.encode(ending))

    def clear_ending(self) -> None:
        (self.folder / self._ending_name).unlink(missing_ok=True)

    @property
    def _ending_name(self) -> str:
        return f"{self.uid}.json"

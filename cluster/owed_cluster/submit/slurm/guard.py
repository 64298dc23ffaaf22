"""The part of the batch script that handles signals and failures until `job.py` takes over.

It is written in bash, since the job may have no Python until `setup` has run. If the script ends early for any reason,
one function asks Slurm why, writes the job's ending, and requeues the job if it should be. Bash acts on a signal only
once its current command has ended, so the state that Slurm reports takes priority over the signal.
"""

import shlex
from pathlib import Path

import msgspec

from owed_cluster.submit.slurm import files
from owed_cluster.submit.slurm.files import Ending

_SETUP_FAILED = "The job ended in slurm.setup: mend that, and submit again"
_PYTHON_FAILED = "Set slurm.python to a Python of the nodes that has this owed"
_OUT_OF_TIME = "it reached its time limit during slurm.setup"

_BEFORE_SETUP = """\
owed_ending={folder}/{uid}.json
owed_failure={setup_failed}
owed_end() {{
  local code=$?
  set +eu; trap '' USR1 TERM; trap - EXIT
  case $1,$(squeue --noheader --jobs="$SLURM_JOB_ID" --Format=PreemptTime,State,Reason) in
    *,[0-9]* | TERM,*RUNNING*) owed_requeue {preempted} ;;
    *COMPLETING*TimeLimit* | USR1,*RUNNING*)
      grep -qsF {out_of_time} "$owed_ending" || owed_requeue {late}
      echo {late_again} > "$owed_ending" ;;
    *COMPLETING* | *PENDING* | *CANCELLED*) ;;
    *)
      [ "$code" != 0 ] || code={still_owed}
      echo "{{\\"exit_code\\":$code,$owed_failure" > "$owed_ending"
      exit "$code" ;;
  esac
  exit {still_owed}
}}
owed_requeue() {{ echo "$1" > "$owed_ending"; scontrol requeue "$SLURM_JOB_ID"; exit {still_owed}; }}
trap 'owed_end USR1' USR1; trap 'owed_end TERM' TERM; trap 'owed_end EXIT' EXIT"""


def before_setup(folder: Path, stamp: str, bundle: str) -> str:
    again = f"{_OUT_OF_TIME} twice in a row, so it was not requeued. Raise slurm.time, and submit again"
    return _BEFORE_SETUP.format(
        folder=shlex.quote(str(folder)),
        uid=files.uid_of('"$SLURM_JOB_ID"', stamp),
        setup_failed=_failure(bundle, _SETUP_FAILED),
        preempted=_quoted(Ending("preempted", bundle, why="it was preempted")),
        out_of_time=shlex.quote(_OUT_OF_TIME),
        late=_quoted(Ending("preempted", bundle, why=_OUT_OF_TIME)),
        late_again=_quoted(Ending("failed", bundle, files.STILL_OWED, again)),
        still_owed=files.STILL_OWED,
    )


def after_setup(python: str, bundle: str) -> str:
    """The lines that follow `setup`. They test the job's Python while the script can still report a failure.

    They then ignore signals, which would kill `job.py` before it has installed its handlers.
    """
    return "\n".join(
        [
            f"owed_failure={_failure(bundle, _PYTHON_FAILED)}",
            f"{shlex.quote(python)} -P -c 'import {__package__}' > /dev/null",
            "trap '' USR1 TERM",
        ]
    )


def _quoted(ending: Ending) -> str:
    return shlex.quote(msgspec.json.encode(ending).decode())


def _failure(bundle: str, advice: str) -> str:
    """A failed ending without its opening brace, so that the script can put the exit code first."""
    return shlex.quote(msgspec.json.encode(Ending("failed", bundle, advice=advice)).decode().removeprefix("{"))

"""What runs inside a job: moving its driver, the `owed run` process, to the right Python, and stopping it."""

import contextlib
import itertools
import json
import os
import sys
import time

import psutil

STOP_SECONDS = 20
"""How long a driver gets to save its results after SIGTERM."""
_NOTICE_SECONDS = 6
"""How long KubeRay may take to notice that the driver has ended: two of its polling intervals."""


def enter_job_environment() -> None:
    """Restart this command in the virtual environment in which Ray installed the job's requirements, if it has any.

    The image's `owed` script starts the image's Python, which doesn't see those packages.
    """
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR") or "{}")
    venv = os.environ.get("VIRTUAL_ENV")
    if venv and (job.get("runtime_env") or {}).get("pip") and not os.path.samefile(venv, sys.prefix):
        python = os.path.join(venv, "bin", "python")
        os.execv(python, [python, "-P", "-m", "owed", *sys.argv[1:]])


def stop(terms: str) -> None:
    """Send SIGTERM to the driver that was started with `--job TERMS`, and wait for it to end.

    The head pod's preStop hook calls this, because KubeRay deletes a preempted job's pods without telling the driver.
    The hook then keeps the head up until KubeRay has seen the job fail, or KubeRay would not restart an evicted job.
    """
    drivers = [each for each in psutil.process_iter(["cmdline"]) if ("--job", terms) in _argument_pairs(each)]
    for driver in drivers:
        with contextlib.suppress(psutil.Error):
            driver.terminate()
    psutil.wait_procs(drivers, STOP_SECONDS)
    if drivers:
        time.sleep(_NOTICE_SECONDS)


def _argument_pairs(process: psutil.Process) -> list[tuple[str, str]]:
    return list(itertools.pairwise(process.info["cmdline"] or ()))

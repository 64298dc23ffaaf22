"""A job's driver, where it runs: which Python it uses, and how it is asked to stop."""

import contextlib
import itertools
import json
import os
import sys

import psutil

STOP_SECONDS = 20


def enter_job_environment() -> None:
    """Ray installs `requirements` in a virtual environment, but the image's `owed` script starts the image's Python."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR") or "{}")
    home = os.environ.get("VIRTUAL_ENV")
    if home and (job.get("runtime_env") or {}).get("pip") and not os.path.samefile(home, sys.prefix):
        python = os.path.join(home, "bin", "python")
        os.execv(python, [python, "-P", "-m", "owed", *sys.argv[1:]])


def stop(terms: str) -> None:
    """KubeRay deletes a preempted job's pods, and by itself tells the driver nothing."""
    drivers = [each for each in psutil.process_iter(["cmdline"]) if ("--job", terms) in _pairs(each)]
    for driver in drivers:
        with contextlib.suppress(psutil.Error):
            driver.terminate()
    psutil.wait_procs(drivers, STOP_SECONDS)


def _pairs(process: psutil.Process) -> list[tuple[str, str]]:
    return list(itertools.pairwise(process.info["cmdline"] or ()))

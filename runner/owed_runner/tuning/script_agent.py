"""The agent that runs a script in the sandbox. The script comes as the system message, and its input as the prompt."""

import json
import pickle
import re
from pathlib import Path

from owed_runner.plugins.api import InfraError, Job
from owed_runner.processes.sandbox import SandboxError

SETTINGS = Path(__file__).with_name("sandbox.pickle")
"""It is there only in the copy that runs as a plug-in."""
_FOLDER = re.compile(r"[^\s\"']*owed-code-[^/\s]*/sandbox/?")
_KEPT_OF_STDERR = 600


class ScriptFailed(Exception):
    """Its message is one JSON string, so that it can be cut out of the trial's error."""


def solve(job: Job) -> str:
    sandbox, limits = pickle.loads(SETTINGS.read_bytes())
    files = {str(path.relative_to(job.workdir)): path.read_bytes() for path in job.workdir.rglob("*") if path.is_file()}
    try:
        ran = sandbox.run(job.system, limits, job.prompt.encode(), files)
    except SandboxError as error:
        raise InfraError(f"the sandbox can't start: {error}") from None
    if ran.exceeded or ran.exit:
        # A scratch folder's name differs from run to run, and this text reaches prompts.
        lines = _FOLDER.sub("", ran.stderr[-8 * _KEPT_OF_STDERR :].decode(errors="replace")).strip().splitlines()
        said = "\n".join(line for line in lines if not line.startswith("Traceback"))[-_KEPT_OF_STDERR:]
        fault = ran.exceeded or f"it exited with code {ran.exit}"
        raise ScriptFailed(json.dumps(f"{fault}\n{said}".strip(), ensure_ascii=False))
    return str(ran.stdout.decode(errors="replace")).removesuffix("\n")


def script_error(error: str) -> str:
    """Of a trial's error, the part that is about the script."""
    found = re.search(r'ScriptFailed: ("(?:[^"\\]|\\.)*")', error)
    return str(json.loads(found[1])) if found else error


if SETTINGS.exists():  # The sandbox's first use finds out how it can start. Each trial is a fork, and inherits that.
    pickle.loads(SETTINGS.read_bytes())[0].preflight()

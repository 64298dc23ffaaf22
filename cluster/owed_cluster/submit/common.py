"""What all the backends share: a job's name, its entry point, its metadata, and the reading of why it failed."""

import hashlib
import ipaddress
import os
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from owed_runner.checkpoint.lease import user_name
from owed_runner.display import markers
from owed_runner.jobs.backend import JobInfo, JobSpec, JobStatus

JsonObject: TypeAlias = dict[str, Any]
"""An object of a cluster's API, or a part of one. The cluster checks its shape."""

MAX_REASON_LENGTH = 600
_MAX_NAME_LENGTH = 47
"""KubeRay's limit."""


def job_name(run: str) -> str:
    """The name of a run's job. It depends on the run alone, so that the cluster itself refuses a second job."""
    plain = unicodedata.normalize("NFKD", run.rpartition("/")[2]).encode("ascii", "ignore").decode().lower()
    digest = hashlib.sha256(os.fsencode(run)).hexdigest()[:10]
    stem = "-".join(["owed", *re.findall("[a-z0-9]+", plain)])
    return f"{stem[: _MAX_NAME_LENGTH - len(digest) - 1].rstrip('-')}-{digest}"


def entry_point(spec: JobSpec) -> str:
    """The shell command that the job runs: `owed run` on the stored bundle, with the submission's flags."""
    options = spec.options
    words = ["owed", "run", "--resume", spec.run, "--bundle", spec.bundle, "--address", "auto"]
    values = [("--model", name) for name in options.models] + [("--benchmark", name) for name in options.benchmarks]
    limits = {
        "--limit": options.limit,
        "--max-infer": options.max_infer,
        "--max-cost": options.max_cost,
        "--max-gpu-hours": options.max_gpu_hours,
    }
    values += [(flag, str(value)) for flag, value in limits.items() if value is not None]
    switches = {
        "--reinfer": options.reinfer,
        "--strict": options.strict,
        "--retry-failed": options.retry_failed,
        "--fail-fast": options.fail_fast,
    }
    words += [word for pair in values for word in pair] + [flag for flag, given in switches.items() if given]
    return " ".join(map(quote_word, [*words, "--job", str(options.job)]))


def quote_word(word: str) -> str:
    """Quote a word for bash and for Kubernetes, which expands `$(NAME)` and `$$` if a patch adds a submitter pod."""
    return re.sub(r"\$(?=[$(])", "$''", shlex.quote(word))


def job_metadata(spec: JobSpec) -> dict[str, str]:
    """The annotations that a job carries, from which a later command learns what it was submitted with."""
    after_attempt = spec.options.job.after if spec.options.job else 0
    return {
        "owed/run": spec.run,
        "owed/bundle": spec.bundle,
        "owed/settings": spec.settings_digest,
        "owed/after": str(after_attempt),
        "owed/owner": user_name(),
    }


def job_info(status: JobStatus, metadata: Mapping[str, str], submitted: str | None = None) -> JobInfo:
    """Combine a job's status with the metadata that `job_metadata` wrote."""
    after = metadata.get("owed/after", "")
    return JobInfo(
        status,
        settings_digest=metadata.get("owed/settings"),
        after_attempt=int(after) if after.isdecimal() else 0,
        run=metadata.get("owed/run"),
        owner=metadata.get("owed/owner"),
        submitted=submitted,
    )


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def explain_exit(code: int, last_lines: Sequence[str]) -> str:
    """Why a job failed: its exit code, and the last two errors among its last lines, or else the very last line."""
    lines = [line.strip() for line in last_lines if line.strip()]
    errors = [line for line in lines if line.startswith((markers.ERROR, markers.ENDED_EARLY, markers.STILL_OWED))]
    shown = errors[-2:] or lines[-1:]
    # The command that resumes is the job's own entry point, which is of no use to whoever submitted the job.
    causes = [line.removeprefix(markers.ERROR).partition(f" {markers.TO_RESUME}")[0] for line in shown]
    if code == 127:
        causes.append("Install owed where the job runs.")
    return " ".join([f"exit code {code}.", *causes])[:MAX_REASON_LENGTH]

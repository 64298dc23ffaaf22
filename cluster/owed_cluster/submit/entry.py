"""What both kinds of cluster are given: a job's name, its entry point, its environment and its marks."""

import hashlib
import ipaddress
import os
import re
import shlex
import unicodedata
from collections.abc import Mapping
from urllib.parse import urlsplit

from owed_runner.jobs.backend import Found, JobSpec, JobStatus

ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_LONGEST_NAME = 47
"""KubeRay's limit."""


def job_name(run: str) -> str:
    """One for each run, so that the cluster itself refuses a second job."""
    plain = unicodedata.normalize("NFKD", run.rpartition("/")[2]).encode("ascii", "ignore").decode().lower()
    digest = hashlib.sha256(os.fsencode(run)).hexdigest()[:10]
    stem = "-".join(["owed", *re.findall("[a-z0-9]+", plain)])
    return f"{stem[: _LONGEST_NAME - len(digest) - 1].rstrip('-')}-{digest}"


def entry_point(order: JobSpec) -> str:
    options = order.options
    words = ["owed", "run", "--resume", order.run, "--bundle", order.bundle, "--address", "auto"]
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
    return " ".join(map(_quoted, [*words, "--job", str(options.job)]))


def _quoted(word: str) -> str:
    """Before bash sees it, Kubernetes expands `$(NAME)` and `$$` in a container's command, whatever the quotes."""
    return re.sub(r"\$(?=[$(])", "$''", shlex.quote(word))


def store_settings(order: JobSpec) -> dict[str, str]:
    """Where this machine finds the store, which is no secret. `kubernetes.env` overrules it."""
    if not order.run.startswith("s3://"):
        return {}
    import botocore.session

    profile = botocore.session.get_session().get_scoped_config()
    endpoint = next(filter(None, map(os.environ.get, ENDPOINTS)), profile.get("endpoint_url"))
    region = os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or profile.get("region")
    settings = {"AWS_DEFAULT_REGION": region} if region else {}
    if endpoint and "@" not in endpoint and order.section.env.keys().isdisjoint(ENDPOINTS):
        settings["AWS_ENDPOINT_URL"] = endpoint
    return {name: value for name, value in settings.items() if name not in order.section.env}


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def loopback_warnings(order: JobSpec, variables: Mapping[str, object]) -> list[str]:
    endpoints = [url for name in ENDPOINTS if isinstance(url := variables.get(name), str) and is_loopback(url)]
    store = [
        f"the store's endpoint {url} is on loopback, which in a pod is the pod itself. "
        "Give its address inside the cluster as kubernetes.env.AWS_ENDPOINT_URL."
        for url in endpoints[:1]
    ]
    models = [
        f"{field} is on loopback, which in a pod is the pod itself."
        for field, url in order.endpoints.items()
        if is_loopback(url)
    ]
    return store + models


def marks(order: JobSpec) -> dict[str, str]:
    """What a later submission reads back from the job."""
    after = order.options.job.after if order.options.job else 0
    return {
        "owed/run": order.run,
        "owed/bundle": order.bundle,
        "owed/settings": order.settings,
        "owed/after": str(after),
    }


def marked(status: JobStatus, given: Mapping[str, str]) -> Found:
    after = given.get("owed/after", "")
    return Found(status, given.get("owed/settings"), int(after) if after.isdecimal() else 0)


def failure(message: str) -> tuple[str, int | None]:
    """The cause and the exit code in Ray's message about a failed job, which ends with the job's last lines."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or ["its cluster gives no reason"]
    if not (match := re.search(r"exit code (-?\d+)", lines[0])):
        return (lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1]}")[:600], None
    code = int(match[1]) if int(match[1]) >= 0 else 128 - int(match[1])
    telling = [line for line in lines[1:] if line.startswith(("error: ", "It ended early: ", "Still owed: "))]
    said = [line.removeprefix("error: ").partition(" To resume: ")[0] for line in telling[-2:] or lines[1:][-1:]]
    if code == 127:
        said.append("Install owed where the job runs.")
    return " ".join([f"exit code {code}.", *said])[:600], code

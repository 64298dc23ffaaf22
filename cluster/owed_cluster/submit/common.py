"""What the Kubernetes and Ray Jobs backends share, since both run the job on Ray.

That is the job's name, its entry point, the metadata that it carries, the keys of `[kubernetes]` that apply to both,
its environment variables, and the reading of Ray's message about a failure.
"""

import hashlib
import ipaddress
import os
import re
import shlex
import unicodedata
from collections.abc import Mapping
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from owed_loaders.errors import InputError
from owed_runner.checkpoint.lease import user_name
from owed_runner.jobs.backend import BackendSettings, JobInfo, JobSpec, JobStatus
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.sweep import environment
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.kubernetes import KubernetesSection, checked_requirement
from owed_runner.sweep.section import dotted

JsonObject: TypeAlias = dict[str, Any]
"""An object of a cluster's API, or a part of one. The cluster checks its shape."""

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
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
    return " ".join(map(_quote, [*words, "--job", str(options.job)]))


def check_entry_point(spec: JobSpec) -> str:
    """The shell command that makes only the first checks of `entry_point`: the release of owed, and the packages."""
    return f"owed check-job {_quote(str(spec.options.job))}"


def _quote(word: str) -> str:
    """Quote a word for bash and for Kubernetes, which expands `$(NAME)` and `$$` if a patch brings a submitter pod."""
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
    """Add to a job's status what `job_metadata` wrote."""
    after = metadata.get("owed/after", "")
    return JobInfo(
        status,
        settings_digest=metadata.get("owed/settings"),
        after_attempt=int(after) if after.isdecimal() else 0,
        run=metadata.get("owed/run"),
        owner=metadata.get("owed/owner"),
        submitted=submitted,
    )


def kubernetes_section(sweep: Sweep | None) -> KubernetesSection:
    """The sweep's `[kubernetes]` table, or the defaults if there is no sweep or no table."""
    return (sweep.section.kubernetes if sweep else None) or KubernetesSection()


def backend_settings(section: KubernetesSection, resolved: ResolvedSweep) -> BackendSettings:
    """`JobBackend.settings` for both backends: read the requirements, and check `kubernetes.env`."""
    requirements = _read_requirements(section, resolved.sweep)
    for model in resolved.servers.values():
        if isinstance(section.env.get(name := model.section.api_key_env or ""), str):
            raise InputError(
                f"{dotted(['kubernetes', 'env', name])} is an API key, which the manifest would show. "
                "Put it in a Secret, and name that in kubernetes.secrets."
            )
    warnings = [
        f"{dotted(['kubernetes', 'env', name])} is not filled in from the environment, so the job gets the text "
        f"{value}. Write the value, pass it with --set, or take it from a Secret."
        for name, value in section.env.items()
        if isinstance(value, str) and environment.referenced(value)
    ]
    return BackendSettings(
        retries=section.retries,
        requirements=requirements,
        requirements_key="kubernetes.requirements",
        digest_input=section.digest_input,
        warnings=warnings,
    )


def _read_requirements(section: KubernetesSection, sweep: Sweep) -> list[str]:
    if not isinstance(name := section.requirements, str):
        return name
    try:
        lines = (sweep.folder / name).read_text().splitlines()
        return [checked_requirement(text) for line in lines if (text := f" {line}".partition(" #")[0].strip())]
    except OSError as error:
        raise InputError(
            f"kubernetes.requirements: {name} can't be read ({error.strerror}). Give a file, or a list of packages."
        ) from None
    except ValueError as error:
        raise InputError(f"kubernetes.requirements: a line of {name} {error}.") from None


def store_variables(spec: JobSpec, section: KubernetesSection) -> dict[str, str]:
    """This machine's S3 endpoint and region, as variables for the job, unless `kubernetes.env` sets them.

    Neither is a secret. An endpoint whose URL holds a login is left out.
    """
    if not spec.run.startswith("s3://"):
        return {}
    import botocore.session

    profile = botocore.session.get_session().get_scoped_config()
    endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), profile.get("endpoint_url"))
    region = os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or profile.get("region")
    variables = {"AWS_DEFAULT_REGION": region} if region else {}
    if endpoint and "@" not in endpoint and section.env.keys().isdisjoint(_ENDPOINT_VARIABLES):
        variables["AWS_ENDPOINT_URL"] = endpoint
    return {name: value for name, value in variables.items() if name not in section.env}


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def loopback_warnings(spec: JobSpec, variables: Mapping[str, object]) -> list[str]:
    """Warn of a store or a model whose URL is on loopback, since the job runs on another machine."""
    endpoints = [
        url for name in _ENDPOINT_VARIABLES if isinstance(url := variables.get(name), str) and is_loopback(url)
    ]
    store = [
        f"the store's endpoint {url} is on loopback, which in a pod is the pod itself. "
        "Give its address inside the cluster as kubernetes.env.AWS_ENDPOINT_URL."
        for url in endpoints[:1]
    ]
    models = [
        f"{field} is on loopback, which in a pod is the pod itself."
        for field, url in spec.endpoints.items()
        if is_loopback(url)
    ]
    return store + models


def parse_failure(message: str) -> tuple[str, int | None]:
    """The cause and the exit code, from Ray's message about a failed job. That ends with the job's last lines."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or ["its cluster gives no reason"]
    if not (match := re.search(r"exit code (-?\d+)", lines[0])):
        return (lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1]}")[:600], None
    code = int(match[1]) if int(match[1]) >= 0 else 128 - int(match[1])
    errors = [line for line in lines[1:] if line.startswith(("error: ", "It ended early: ", "Still owed: "))]
    causes = [line.removeprefix("error: ").partition(" To resume: ")[0] for line in errors[-2:] or lines[1:][-1:]]
    if code == 127:
        causes.append("Install owed where the job runs.")
    return " ".join([f"exit code {code}.", *causes])[:600], code

"""What the Kubernetes and Ray Jobs backends share, since both hand the job to a Ray Jobs server.

Both take the job's requirements, retries and environment variables from the sweep's `[kubernetes]` table, and both
learn of a failure from Ray's message about it.
"""

import os
import re
from collections.abc import Mapping

from owed_cluster.submit.common import MAX_REASON_LENGTH, explain_exit, is_loopback
from owed_loaders.errors import InputError
from owed_runner.jobs.backend import BackendSettings, JobSpec
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.sweep import environment
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.kubernetes import KubernetesSection, checked_requirement
from owed_runner.sweep.section import dotted

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")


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
    """The cause and the exit code, from Ray's message about a failed job, which ends with the job's last lines."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or ["its cluster gives no reason"]
    if not (match := re.search(r"exit code (-?\d+)", lines[0])):
        return (lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1]}")[:MAX_REASON_LENGTH], None
    code = int(match[1]) if int(match[1]) >= 0 else 128 - int(match[1])
    return explain_exit(code, lines[1:]), code

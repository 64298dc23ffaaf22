"""A client for a Kubernetes API server: the one in the user's kubeconfig, or else that of the pod this runs in."""

import json
import os
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3
from kubernetes import client, utils
from kubernetes.config import incluster_config, kube_config

from owed_cluster.submit.common import JsonObject
from owed_loaders.errors import InputError, suggest
from owed_runner.checkpoint.job_file import ClusterRef

RAY_API = "ray.io/v1"
KUEUE_APIS = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1")
"""The versions of Kueue's API to try, newest first."""
_TIMEOUT = (5.0, 60.0)
_UNSET = "unset"


@dataclass(frozen=True)
class Response:
    """The API server's response to one request."""

    status: int
    text: str
    warning: str = ""
    """An admission controller's warning about a request that it accepted."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def body(self) -> JsonObject:
        try:
            return dict(json.loads(self.text))
        except (ValueError, TypeError):
            return {}

    @property
    def items(self) -> list[JsonObject]:
        """The objects of a list, oldest first."""
        return sorted(self.body.get("items") or [], key=lambda each: each["metadata"].get("creationTimestamp", ""))

    @property
    def is_forbidden(self) -> bool:
        """Whether the user lacks a permission. An admission controller's refusal is a 403 too."""
        return self.status == 403 and " cannot " in self.message

    @property
    def is_missing_object(self) -> bool:
        """A 404 that names no object means instead that the cluster doesn't serve this API."""
        return self.status == 404 and bool(self.body.get("details", {}).get("name"))

    @property
    def message(self) -> str:
        return " ".join(str(self.body.get("message") or f"{self.status} {self.text}").split())[:600].rstrip(".")


class KubeApi:
    """Sends requests to one API server, about one namespace. The constructor only reads the credentials."""

    def __init__(self, cluster: ClusterRef) -> None:
        if cluster.namespace and not re.fullmatch("[a-z0-9-]+", cluster.namespace):
            raise InputError(f'"{cluster.namespace}" is no namespace. A name has small letters, digits and dashes.')
        # Without a host, the client would try localhost.
        config = client.Configuration(host=_UNSET, retries=urllib3.Retry(2, redirect=False, backoff_factor=0.3))
        default_namespace = _load_in_pod(config) if _in_pod_without_kubeconfig() else _load_kubeconfig(cluster, config)
        if not config.host.startswith(("https://", "http://")):
            raise InputError(f"the kubeconfig {_kubeconfig_path()} gives no server's URL for this context. Add one.")
        self.server: str = config.host
        self.namespace = cluster.namespace or default_namespace or "default"
        self._client = client.ApiClient(config)

    def request(self, method: str, path: str, body: object = None, **query: str) -> Response:
        """Send a request. This raises only if the server can't be reached or rejects the credentials."""
        headers = {"Accept": "application/json, */*", "Content-Type": "application/json"}
        try:
            request = self._client.param_serialize(
                method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
            )
            raw: Any = self._client.call_api(*request, _request_timeout=_TIMEOUT)
            warning = raw.headers.get("Warning", "").replace('\\"', '"')
            response = Response(raw.status, raw.read().decode(errors="replace"), warning)
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            cause = " ".join(str(getattr(error, "reason", None) or error).split())[:300]
            raise InputError(
                f"the Kubernetes cluster at {self.server} can't be reached ({cause}). Check the kubeconfig."
            ) from None
        if response.status == 401:
            raise InputError(f"the Kubernetes cluster at {self.server} rejects your credentials. Log in again.")
        return response

    def path(self, group: str, plural: str, name: str = "") -> str:
        """The path of a resource in the namespace, or of one object of it. `group` is like "ray.io/v1", or "v1"."""
        root = "apis" if "/" in group else "api"
        return f"/{root}/{group}/namespaces/{self.namespace}/{plural}/{quote(name, safe='')}".rstrip("/")

    def cluster_path(self, group: str, plural: str, name: str) -> str:
        """The path of an object that belongs to no namespace."""
        return f"/{'apis' if '/' in group else 'api'}/{group}/{plural}/{quote(name, safe='')}"

    def list_objects(self, group: str, plural: str, selector: str = "") -> list[JsonObject] | None:
        """The objects that match a label selector, oldest first, or None if the server won't list them.

        The list is empty if the cluster doesn't serve this API.
        """
        response = self.request("GET", self.path(group, plural), labelSelector=selector)
        return response.items if response.ok or response.status == 404 else None

    def read_priority_class(self, name: str) -> Response:
        """Ask for a WorkloadPriorityClass, in the newest version of Kueue's API that the cluster serves."""
        for version in KUEUE_APIS:
            response = self.request("GET", self.cluster_path(version, "workloadpriorityclasses", name))
            if response.status != 404 or response.is_missing_object:
                break
        return response

    def unchecked(self, action: str, what: str, response: Response) -> str:
        """The warning for a check that the server refused. `action` is like "read the secret hub"."""
        if response.is_forbidden:
            return f"you may not {action} (forbidden), so {what} was not checked. Ask for the roles in k8s/rbac.yaml."
        return f"the cluster would not {action} ({response.message}), so {what} was not checked."

    def error_for(self, action: str, response: Response) -> InputError:
        """The error to raise for a request that failed. `action` is like "create a RayJob"."""
        if response.is_forbidden:
            return InputError(
                f"you have no permission to {action} in the namespace {self.namespace}: {response.message}. "
                "Ask for the role in k8s/rbac.yaml."
            )
        return InputError(f"the cluster at {self.server} would not {action}: {response.message}.")


def parse_quantity(amount: str | int) -> Decimal:
    """The number that a Kubernetes quantity, like "500m" or "32Gi", stands for."""
    return Decimal(utils.parse_quantity(amount))  # type: ignore[no-untyped-call]


def _kubeconfig_path() -> str:
    return os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")


def _in_pod_without_kubeconfig() -> bool:
    has_kubeconfig = os.environ.get("KUBECONFIG") or os.path.exists(_kubeconfig_path())
    return not has_kubeconfig and bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def _load_in_pod(config: client.Configuration) -> str:
    """Load the pod's service account into `config`, and return the pod's namespace."""
    try:
        incluster_config.load_incluster_config(config)  # type: ignore[no-untyped-call]
        return Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    except (incluster_config.ConfigException, OSError) as error:  # type: ignore[attr-defined]
        raise InputError(
            f"there is no kubeconfig, and this pod has no credentials ({error}). Give it a service account's token."
        ) from None


def _load_kubeconfig(cluster: ClusterRef, config: client.Configuration) -> str | None:
    """Load the kubeconfig's context for this cluster into `config`, and return the context's namespace."""
    paths = _kubeconfig_path()
    if not any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        raise InputError(f"there is no kubeconfig at {paths}. Set KUBECONFIG, or use --ray URL or --print.")
    try:
        merged = kube_config.KubeConfigMerger(paths).config  # type: ignore[no-untyped-call]
        contexts = {each["name"]: each["context"].value for each in merged["contexts"]}
        servers = {each["name"]: each["cluster"].safe_get("server") or "" for each in merged["clusters"]}
        same_server = [
            name for name, each in contexts.items() if servers.get(each["cluster"], "").rstrip("/") == cluster.server
        ]
        name = _choose_context(cluster, list(contexts), same_server, merged.safe_get("current-context"))
        kube_config.load_kube_config(paths, name, config, persist_config=False)  # type: ignore[no-untyped-call]
    except InputError:
        raise
    except Exception as error:  # The loader lets YAML's errors out, and its own KeyErrors and TypeErrors.
        # Only the first line is shown: a YAML error goes on to quote the file, which may hold a token.
        cause = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise InputError(
            f"the kubeconfig {paths} can't be used ({cause}). Check it with `kubectl config view`."
        ) from None
    return str(contexts[name].get("namespace") or "")


def _choose_context(cluster: ClusterRef, contexts: list[str], same_server: list[str], current: str | None) -> str:
    """Choose a context. `same_server` lists the contexts for the server that job.json names.

    Those take priority, so that a job is looked for where it was submitted, even if the current context has changed.
    """
    if same_server:
        return next((name for name in (cluster.context, current) if name in same_server), None) or same_server[0]
    if cluster.context and cluster.context in contexts:
        return cluster.context
    if cluster.context and not cluster.server:
        raise InputError(
            f"kubernetes.context: {_kubeconfig_path()} has no {cluster.context}. {suggest(cluster.context, contexts)}"
        )
    if not current or current not in contexts:
        raise InputError(f"{_kubeconfig_path()} has no current context. Set one, or kubernetes.context.")
    return current

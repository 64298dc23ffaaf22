"""Talking to an API server: the one in the user's kubeconfig, or else that of the pod which this runs in."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client
from kubernetes.config import incluster_config, kube_config

from owed_cluster.submit.patching import Table
from owed_loaders.errors import InputError, suggest
from owed_runner.checkpoint.job_file import ClusterRef

_TIMEOUT = (5.0, 60.0)
_UNSET = "unset"


@dataclass(frozen=True)
class Reply:
    status: int
    text: str

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def body(self) -> Table:
        try:
            return dict(json.loads(self.text))
        except (ValueError, TypeError):
            return {}

    @property
    def message(self) -> str:
        return " ".join(str(self.body.get("message") or f"{self.status} {self.text}").split())[:600].rstrip(".")


class KubeApi:
    def __init__(self, place: ClusterRef) -> None:
        # Without a host, the client would try localhost.
        settings = client.Configuration(host=_UNSET, retries=urllib3.Retry(2, redirect=False, backoff_factor=0.3))
        own_namespace = _load_in_pod(settings) if _has_only_its_pod() else _load_kubeconfig(place, settings)
        if not settings.host.startswith(("https://", "http://")):
            raise InputError(f"the kubeconfig {_kubeconfig()} gives no server's URL for this context. Add one.")
        self.server: str = settings.host
        self.namespace = place.namespace or own_namespace or "default"
        self._client = client.ApiClient(settings)

    def ask(self, method: str, path: str, body: object = None, **query: str) -> Reply:
        """Raises only where the server can't be asked at all."""
        headers = {"Accept": "application/json, */*", "Content-Type": "application/json"}
        try:
            request = self._client.param_serialize(
                method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
            )
            response: Any = self._client.call_api(*request, _request_timeout=_TIMEOUT)
            reply = Reply(response.status, response.read().decode(errors="replace"))
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            cause = " ".join(str(getattr(error, "reason", None) or error).split())[:300]
            raise InputError(
                f"the Kubernetes cluster at {self.server} can't be reached ({cause}). Check the kubeconfig."
            ) from None
        if reply.status == 401:
            raise InputError(f"the Kubernetes cluster at {self.server} rejects your credentials. Log in again.")
        return reply

    def path(self, group: str, plural: str, name: str = "") -> str:
        """Of things in the namespace. `group` is like "ray.io/v1", or "v1"."""
        root = "apis" if "/" in group else "api"
        return f"/{root}/{group}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def items(self, group: str, plural: str, selector: str) -> list[Table]:
        """Oldest first. These only ever explain, so there are none if they may not be listed."""
        reply = self.ask("GET", self.path(group, plural), labelSelector=selector)
        found = (reply.body.get("items") or []) if reply.ok else []
        return sorted(found, key=lambda each: each["metadata"].get("creationTimestamp", ""))

    def refusal(self, doing: str, reply: Reply) -> InputError:
        if reply.status == 403 and " cannot " in reply.message:
            return InputError(
                f"you have no permission to {doing} in the namespace {self.namespace}: {reply.message}. "
                "Ask for the role in k8s/rbac.yaml."
            )
        return InputError(f"the cluster at {self.server} would not {doing}: {reply.message}.")


def _kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")


def _has_only_its_pod() -> bool:
    has_kubeconfig = os.environ.get("KUBECONFIG") or os.path.exists(_kubeconfig())
    return not has_kubeconfig and bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def _load_in_pod(settings: client.Configuration) -> str:
    try:
        incluster_config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
        return Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    except (incluster_config.ConfigException, OSError) as error:  # type: ignore[attr-defined]
        raise InputError(
            f"there is no kubeconfig, and this pod has no credentials ({error}). Give it a service account's token."
        ) from None


def _load_kubeconfig(place: ClusterRef, settings: client.Configuration) -> str | None:
    """Gives the context's namespace."""
    paths = _kubeconfig()
    if not any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        raise InputError(f"there is no kubeconfig at {paths}. Set KUBECONFIG, or use --ray URL or --print.")
    try:
        merged = kube_config.KubeConfigMerger(paths).config  # type: ignore[no-untyped-call]
        contexts = {each["name"]: each["context"].value for each in merged["contexts"]}
        servers = {each["name"]: each["cluster"].safe_get("server") or "" for each in merged["clusters"]}
        reaching = [
            name for name, each in contexts.items() if servers.get(each["cluster"], "").rstrip("/") == place.server
        ]
        name = _chosen(place, list(contexts), reaching, merged.safe_get("current-context"))
        kube_config.load_kube_config(paths, name, settings, persist_config=False)  # type: ignore[no-untyped-call]
    except InputError:
        raise
    except Exception as error:  # The loader lets YAML's errors out, and its own KeyErrors and TypeErrors.
        # YAML's go on to quote the line, which may hold a token.
        cause = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise InputError(
            f"the kubeconfig {paths} can't be used ({cause}). Check it with `kubectl config view`."
        ) from None
    return str(contexts[name].get("namespace") or "")


def _chosen(place: ClusterRef, contexts: list[str], reaching: list[str], current: str | None) -> str:
    """A job is looked for on the server that took it, whatever the current context has become."""
    if reaching:
        return next((name for name in (place.context, current) if name in reaching), None) or reaching[0]
    if place.context and place.context in contexts:
        return place.context
    if place.context and not place.server:
        raise InputError(
            f"kubernetes.context: {_kubeconfig()} has no {place.context}. {suggest(place.context, contexts)}"
        )
    if not current or current not in contexts:
        raise InputError(f"{_kubeconfig()} has no current context. Set one, or kubernetes.context.")
    return current

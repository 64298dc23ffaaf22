"""The `[kubernetes]` table of a sweep, which docs/kubernetes.md describes key by key.

The API server checks little of the pods inside a RayJob, so names and amounts are checked here.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PlainValidator, model_validator

from owed_runner.sweep.environment import SECRET_NAME
from owed_runner.sweep.section import Count, OrWrittenAs, Section, Text

NO_DISK = "0"
KEEP_SECONDS = 7 * 86400
"""How long a finished job is kept by default."""
_DNS_LABEL = "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET_IN_URL = re.compile(r"://[^/@:\s]*:(?!\$\{)[^/@\s]+@")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_ADDED_KEYS = {"owner", "gpu_type_label", "disk", "disk_per_gpu", "start_timeout", "keep"}
"""Those that the first release did not have."""


def _matching(pattern: str, what: str) -> AfterValidator:
    """A validator for text that must match `pattern`. `what` completes the error message "must be …"."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {what}")
        return text

    return AfterValidator(check)


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", value)):
        raise ValueError('must be seconds, or like "90m" or "12h"')
    return round(float(match[1]) * _SECONDS_IN[match[2]])


def checked_requirement(line: str) -> str:
    """Return one line of the job's pip requirements, or raise ValueError if it is unsafe or names a local file."""
    if re.search(r"https?://[^/@\s]+@|[$`]", line):
        raise ValueError(
            "holds a login, a $ or a backtick, which would reach a command line. "
            "For a private index, put PIP_EXTRA_INDEX_URL in a Secret"
        )
    if re.match(r"[.~]|-[rce]|--(requirement|constraint|editable)", line):
        raise ValueError("names a local file, which the job won't have. Name the packages themselves")
    return line


def _parse_requirements(value: object) -> list[str] | str:
    if isinstance(value, str) and value:
        return value
    if isinstance(value, list) and all(isinstance(each, str) and each.strip() for each in value):
        return list(map(checked_requirement, value))
    raise ValueError('must be a list like ["sympy==1.14"], or the name of a requirements file')


_ALLOWED = "small letters, digits and dashes"
Name = Annotated[str, _matching(rf"(?=.{{1,253}}$){_DNS_NAME}", f"a Kubernetes name: {_ALLOWED}")]
Label = Annotated[str, _matching(rf"(?=.{{1,63}}$){_DNS_NAME}", f"a Kubernetes name: up to 63 {_ALLOWED}")]
Namespace = Annotated[str, _matching(rf"(?=.{{1,63}}$){_DNS_LABEL}", f"a namespace's name: up to 63 {_ALLOWED}")]
Image = Annotated[str, _matching(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*", 'an image, like "registry.example.com/owed:0.1"')]
Cores = Annotated[
    str,
    BeforeValidator(_number_as_text),
    _matching(r"(?=.*[1-9])\d+(\.\d+|m)?", 'a number of cores, like 4 or "500m"'),
    OrWrittenAs(float),
]
Memory = Annotated[str, _matching(r"(?=.*[1-9])\d+(\.\d+)?[MGT]i?", 'an amount with its unit, like "16Gi"')]
Disk = Annotated[
    str,
    BeforeValidator(_number_as_text),
    _matching(rf"{NO_DISK}|\d+(\.\d+)?[MGT]i?", 'an amount with its unit, like "100Gi", or 0'),
    OrWrittenAs(float),
]
LabelKey = Annotated[str, _matching(rf"({_DNS_NAME}/)?[\w.-]{{1,63}}", 'a node label, like "nvidia.com/gpu.product"')]
Duration = Annotated[int, BeforeValidator(_parse_duration), Field(ge=1, lt=2**30), OrWrittenAs(str)]
Mount = Annotated[str, _matching(r"/+[^/:][^:]*", 'an absolute path, like "/data"'), AfterValidator(posixpath.normpath)]


class SecretKey(Section):
    """One key of a Kubernetes Secret, as the value of an environment variable."""

    secret: Name
    key: Text


def _parse_env_value(value: object) -> str | SecretKey:
    if isinstance(value, dict) and value.keys() == {"secret", "key"}:
        return SecretKey.model_validate(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    raise ValueError('must be text, or like { secret = "hub", key = "token" }')


class Toleration(Section):
    """A Kubernetes toleration, which lets pods run on nodes with a matching taint."""

    key: Text | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    seconds: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.value and (self.operator == "Exists" or not self.key):
            raise ValueError('has a value, so it needs a key, and can\'t have the operator "Exists"')
        if self.seconds is not None and self.effect != "NoExecute":
            raise ValueError('has seconds, so its effect must be "NoExecute"')
        return self


class Volume(Section):
    """A PersistentVolumeClaim, and where the head and the workers mount it."""

    claim: Name
    path: Mount
    sub_path: Text | None = None
    read_only: bool = False


class KubernetesSection(Section):
    """Where `owed submit` sends a job, and what its pods are like. The order of the fields is in `digest_input`."""

    context: Text | None = None
    namespace: Namespace | None = None
    queue: Label | None = None
    priority_class: Label | None = None
    pod_priority_class: Name | None = None
    service_account: Name | None = None
    run_as_user: Count = 1000
    owner: Text | None = None

    image: Image | None = None
    gpu_image: Image | None = None
    pull_secrets: list[Name] = []
    requirements: Annotated[
        list[str] | str, PlainValidator(_parse_requirements, json_schema_input_type=list[str] | str)
    ] = []
    secrets: list[Name] = []
    env: dict[str, Annotated[str | SecretKey, BeforeValidator(_parse_env_value), OrWrittenAs(float | bool)]] = {}

    max_gpus: Annotated[int, Field(ge=0)] | None = None
    gpu_resource: Annotated[str, _matching(rf"{_DNS_NAME}/[\w.-]+", 'like "nvidia.com/gpu"')] = "nvidia.com/gpu"
    gpu_type_label: LabelKey = "nvidia.com/gpu.product"
    elastic: bool = False
    cpu: Cores = "4"
    memory: Memory = "16Gi"
    cpu_workers: Annotated[int, Field(ge=0)] = 0
    cpu_per_gpu: Cores = "4"
    memory_per_gpu: Memory = "32Gi"
    disk: Disk = NO_DISK
    disk_per_gpu: Disk = NO_DISK
    """Where these two are not given, the manifest requests room on the pods that download weights."""

    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    gpu_node_selector: dict[str, str] = {}
    gpu_tolerations: list[Toleration] = []
    volumes: list[Volume] = []
    model_cache: Name | None = None

    deadline: Annotated[int, BeforeValidator(_parse_duration), Field(ge=1, lt=2**31), OrWrittenAs(str)] | None = None
    retries: Annotated[int, Field(ge=0)] = 2
    restarts: Annotated[int, Field(ge=0, lt=2**31)] = 3
    start_timeout: Duration = 20 * 60
    keep: Duration = KEEP_SECONDS
    patch: dict[str, JsonValue] = {}
    pod_patch: dict[str, JsonValue] = {}

    @property
    def digest_input(self) -> dict[str, JsonValue]:
        """The values for a job's settings digest.

        For an unchanged table they are those of the first release, or `--replace` would cancel that release's jobs.
        There, `restarts` was 0 by default.
        """
        restarts = (self.restarts or "never") if "restarts" in self.model_fields_set else 0
        return self.model_dump(exclude=_ADDED_KEYS - self.model_fields_set) | {"restarts": restarts}

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        if len({volume.path for volume in self.volumes}) < len(self.volumes):
            raise ValueError("has two volumes at one path. Give each its own")
        for name in self.env:
            if not _VARIABLE.fullmatch(name):
                raise ValueError(f'has "{name}" in env, which is no name for an environment variable')
        if isinstance(metadata := self.patch.get("metadata"), dict) and metadata.keys() & {"name", "namespace"}:
            raise ValueError("has a patch for the job's name or namespace, by which owed finds it. Remove that")
        if self.priority_class and not self.queue:
            raise ValueError("has a priority_class, which is Kueue's, and no queue. Add one, or use pod_priority_class")
        patched = (pair for patch in (self.patch, self.pod_patch) for pair in _variables_in(patch))
        for name, value in [*self.env.items(), *patched]:
            if isinstance(value, str) and value and (SECRET_NAME.search(name) or _SECRET_IN_URL.search(value)):
                raise ValueError(
                    f"gives {name} a secret value, which the manifest would show. "
                    "Put it in a Secret, and name that in kubernetes.secrets"
                )
        return self


def _variables_in(patch: JsonValue) -> Iterator[tuple[str, JsonValue]]:
    """Every `{name, value}` pair in a patch, which is how a manifest sets an environment variable."""
    if isinstance(patch, dict) and isinstance(name := patch.get("name"), str) and "value" in patch:
        yield name, patch["value"]
    for inner in patch.values() if isinstance(patch, dict) else patch if isinstance(patch, list) else ():
        yield from _variables_in(inner)

"""The keys of a `[models.…]` table. docs/sweep.md says what each key means."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from owed_runner.sweep.environment import referenced
from owed_runner.sweep.section import (
    Api,
    Count,
    FunctionSection,
    OrWrittenAs,
    Sampling,
    Seconds,
    Section,
    Text,
    one_or_a_list,
)

Price = Annotated[float, Field(ge=0)]


class Prices(Section):
    """The price of a million prompt or completion tokens, and of one GPU for an hour, in any one currency."""

    prompt: Price = 0
    completion: Price = 0
    gpu_hour: Price = 0


def _flatten_matrix(matrix: object) -> object:
    """Accept `matrix.sampling.temperature` as another spelling of `matrix.temperature`."""
    if isinstance(matrix, dict) and isinstance(nested := matrix.get("sampling"), dict):
        return {key: values for key, values in matrix.items() if key != "sampling"} | nested
    return matrix


def _checked_gpu_type(text: str) -> str:
    """Ray and Kubernetes both keep it as the value of a node's label."""
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", text, re.ASCII):
        raise ValueError('must be the value of a node\'s label, like "NVIDIA-H100-80GB-HBM3", with no spaces')
    return text


_NEED_A_MODEL = {
    *("command", "engine_args", "infra_args", "executable", "matrix"),
    *("gpus", "gpu_type", "headers", "served_by"),
}


class ModelSection(Section):
    """A `[models.…]` table: a model that owed launches (`engine`) or calls (`base_url`), an agent, or both."""

    model: str = ""
    agent: FunctionSection | None = None
    revision: Text | None = None
    renamed_from: Text | None = None
    engine: Text | None = None
    command: list[str] | None = None
    engine_args: list[str] = []
    depends_on: list[Text] = []
    sampling: Sampling = {}
    api: Api = "chat"

    matrix: Annotated[
        dict[str, Annotated[list[JsonValue], Field(min_length=1)]],
        BeforeValidator(_flatten_matrix),
        OrWrittenAs(dict[str, list[object] | dict[str, list[object]]]),
    ] = {}
    latest: Count | None = None
    ready_file: Text | None = None

    base_url: Text | None = None
    served_by: Literal["vllm", "sglang", "llama.cpp", "transformers"] | None = None
    api_key_env: Text | None = None
    gpus: Annotated[int, Field(ge=0)] | None = None
    gpu_type: Annotated[str, AfterValidator(_checked_gpu_type)] | None = None
    replicas: Count = 1
    concurrency: Count | None = None
    infra_args: list[str] = []
    harmless_flags: list[Text] = []
    send_seed: bool = True
    executable: Annotated[list[Text], BeforeValidator(one_or_a_list), OrWrittenAs(str)] = []
    context_length: Count | None = None
    download_first: bool = True
    startup_timeout: Seconds = 1800
    stall_timeout: Seconds = 60
    gpu_timeout: Seconds | None = None
    headers: dict[str, str] = {}
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    tokens_per_minute: Annotated[float, Field(gt=0)] | None = None
    prices: Prices | None = None
    stream: bool | None = None
    starts_in_reasoning: bool | None = None
    infra_exceptions: list[Text] = []
    final_errors: list[Text] = []
    accept_finish_reasons: list[Text] = []
    accept_served_models: list[Text] = []
    max_infra_retries: Annotated[int, Field(ge=0)] = 5
    infra_backoff: Annotated[float, Field(ge=0)] = 1.0

    @property
    def secret_names(self) -> list[str]:
        """The environment variables that it takes its key, its URL or a header from."""
        names = [name for text in (self.base_url or "", *self.headers.values()) for name in referenced(text)]
        return [*names, self.api_key_env] if self.api_key_env else names

    @model_validator(mode="after")
    def _is_served_one_way(self) -> Self:
        if self.renamed_from and not self.base_url:
            raise ValueError("has renamed_from, but with no base_url its answers don't depend on its name. Remove it")
        if self.agent and not (self.model or self.engine or self.base_url):
            if used := sorted(self.model_fields_set & _NEED_A_MODEL):
                raise ValueError(f"has {used[0]}, which an agent with no model would ignore. Remove it")
            return self
        if not self.model:
            raise ValueError('has no model. Add one, or an agent like agent = "agent.py:solve"')
        if (self.engine is None) == (self.base_url is None):
            hint = ". To say which engine is behind base_url, use served_by" if self.engine else ""
            raise ValueError(
                f"needs either engine (owed launches it) or base_url (it is already up), and not both{hint}"
            )
        if self.served_by and not self.base_url:
            raise ValueError("has served_by, which names the engine behind a base_url, but it has none. Remove it")
        if (self.engine == "command") != bool(self.command):
            raise ValueError('needs engine = "command" and a command together, like command = ["./serve.sh", "{port}"]')
        for key in ("engine_args", "infra_args", "depends_on", "executable", "gpu_type"):
            if self.base_url and getattr(self, key) and not (self.agent and key == "depends_on"):
                raise ValueError(f"has {key}, which a model behind base_url would ignore. Remove it")
        if self.command and self.executable:
            raise ValueError("has both command and executable. Put the program first in command")
        return self

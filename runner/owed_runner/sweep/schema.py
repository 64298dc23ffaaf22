"""The keys of a sweep file, and the values that they take."""

import json
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from owed_runner.sweep.choice_grading import with_choice_grading
from owed_runner.sweep.kubernetes import KubernetesSection
from owed_runner.sweep.section import Count, Seconds, Section, Text
from owed_runner.sweep.tune import TuneSection


def _checked_sampling(sampling: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for key in ("model", "messages", "prompt", "stream"):
        if key in sampling:
            raise ValueError(f'can\'t set "{key}", which owed fills in. Remove it')
    if sampling.get("n", 1) != 1:
        raise ValueError("can't set \"n\", since only one reply a call is kept. Use the benchmark's repeats")
    try:
        json.dumps(sampling, allow_nan=False)
    except ValueError:
        raise ValueError("can't hold nan or inf") from None
    return sampling


def _checked_name(name: str) -> str:
    if name.strip() in ("", ".", "..") or "/" in name or not name.isprintable():
        raise ValueError("must be usable as the name of a folder")
    return name


def _checked_sandbox(choice: object) -> object:
    if not choice or not all(isinstance(word, str) for word in (choice if isinstance(choice, list) else [choice])):
        raise ValueError('must be "bubblewrap", "none", or a wrapper command like ["firejail", "--quiet"]')
    return choice


def _table_with(key: str) -> BeforeValidator:
    """Lets a bare string stand for a table that holds it under `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Sampling = Annotated[dict[str, JsonValue], AfterValidator(_checked_sampling)]
Templates = Annotated[
    list[str], Field(min_length=1), BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
Api = Literal["chat", "completions"]
Price = Annotated[float, Field(ge=0)]
SandboxChoice = Annotated[str | list[str], BeforeValidator(_checked_sandbox)]


class Prices(Section):
    """In any one currency: for a million tokens, and for one GPU for an hour."""

    prompt: Price = 0
    completion: Price = 0
    gpu_hour: Price = 0


def _sampling_axes(matrix: object) -> object:
    """`matrix.sampling.temperature` says the same as `matrix.temperature`."""
    if isinstance(matrix, dict) and isinstance(nested := matrix.get("sampling"), dict):
        return {key: values for key, values in matrix.items() if key != "sampling"} | nested
    return matrix


class FunctionSection(Section):
    """`"file.py:function"`, or a table that holds that."""

    function: Text
    depends_on: list[Text] = []

    @model_validator(mode="before")
    @classmethod
    def _takes_other_spellings(cls, value: object) -> object:
        """An extractor's table says `python` and a grader's `function`. These may say either."""
        if isinstance(value, dict) and "python" in value and "function" not in value:
            return {("function" if key == "python" else key): item for key, item in value.items()}
        return {"function": value} if isinstance(value, str) else value


class HookSection(FunctionSection):
    timeout: Seconds | None = None


class SetupSection(HookSection):
    columns: list[Text] | None = None


_NEED_A_MODEL = {"command", "engine_args", "infra_args", "executable", "matrix", "gpus", "headers"}


class ModelSection(Section):
    model: str = ""
    agent: FunctionSection | None = None
    revision: Text | None = None
    engine: Text | None = None
    command: list[str] | None = None
    engine_args: list[str] = []
    depends_on: list[Text] = []
    sampling: Sampling = {}
    api: Api = "chat"

    matrix: Annotated[dict[str, Annotated[list[JsonValue], Field(min_length=1)]], BeforeValidator(_sampling_axes)] = {}
    latest: Count | None = None
    ready_file: Text | None = None

    base_url: Text | None = None
    api_key_env: Text | None = None
    gpus: Annotated[int, Field(ge=0)] | None = None
    replicas: Count = 1
    concurrency: Count | None = None
    infra_args: list[str] = []
    executable: Annotated[list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)] = []
    context_length: Count | None = None
    startup_timeout: Seconds = 1800
    stall_timeout: Seconds = 60
    gpu_timeout: Seconds | None = None
    headers: dict[str, str] = {}
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    tokens_per_minute: Annotated[float, Field(gt=0)] | None = None
    prices: Prices | None = None
    infra_exceptions: list[Text] = []
    max_infra_retries: Annotated[int, Field(ge=0)] = 5
    infra_backoff: Annotated[float, Field(ge=0)] = 1.0

    @model_validator(mode="after")
    def _is_served_one_way(self) -> Self:
        if self.agent and not (self.model or self.engine or self.base_url):
            if used := sorted(self.model_fields_set & _NEED_A_MODEL):
                raise ValueError(f"has {used[0]}, which an agent with no model would ignore. Remove it")
            return self
        if not self.model:
            raise ValueError('has no model. Add one, or an agent like agent = "agent.py:solve"')
        if (self.engine is None) == (self.base_url is None):
            raise ValueError("needs either engine (owed launches it) or base_url (it is already up), and not both")
        if (self.engine == "command") != bool(self.command):
            raise ValueError('needs engine = "command" and a command together, like command = ["./serve.sh", "{port}"]')
        for key in ("engine_args", "infra_args", "depends_on", "executable"):
            if self.base_url and getattr(self, key) and not (self.agent and key == "depends_on"):
                raise ValueError(f"has {key}, which a model behind base_url would ignore. Remove it")
        if self.command and self.executable:
            raise ValueError("has both command and executable. Put the program first in command")
        return self


class ExtractSection(Section):
    """`"name"`, `{ regex = "…" }` or `{ python = "file.py:function" }`."""

    kind: Text | None = None
    regex: Text | None = None
    python: Text | None = None
    depends_on: list[Text] = []

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [self.kind, self.regex, self.python].count(None) != 2:
            raise ValueError('must be a name, { regex = "…" } or { python = "file.py:function" }')
        if self.depends_on and not self.python:
            raise ValueError("has depends_on, which only a Python extractor can use")
        return self


Extract = Annotated[ExtractSection, _table_with("kind")]


class GraderSection(Section):
    """The keys that every grader takes. The others belong to its kind, which checks them."""

    model_config = ConfigDict(extra="allow")

    kind: Text
    name: Text | None = None
    extract: Extract | None = None
    threshold: Annotated[float, Field(gt=0, le=1)] = 1.0
    timeout: Seconds = 60
    required: bool = True
    """If not, its score is reported and has no say in whether a trial passes."""


class MetricSection(FunctionSection):
    name: Text | None = None
    timeout: Seconds = 600


class SourceOptions(Section):
    format: Text | None = None
    delimiter: Text | None = None
    encoding: Text | None = None
    header_row: Count | None = None
    subset: Text | None = None
    split: Text | None = None
    revision: Text | None = None


class SampleSection(Section):
    """`100`, `0.1`, or a table with `n` or `fraction` and a `seed`."""

    n: Count | None = None
    fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: int = 0

    @model_validator(mode="before")
    @classmethod
    def _takes_a_bare_number(cls, value: object) -> object:
        return {"fraction" if isinstance(value, float) else "n": value} if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if (self.n is None) == (self.fraction is None):
            raise ValueError("needs either n or fraction, like { n = 100, seed = 1 }")
        return self


def _checked_where(where: JsonValue) -> JsonValue:
    if isinstance(where, dict):
        values = [each for value in where.values() for each in (value if isinstance(value, list) else [value])]
        if not any(isinstance(each, dict | list) for each in values):
            return where
    elif isinstance(where, str):
        return where
    raise ValueError('must be like { subject = "algebra", level = [4, 5] }, or an expression like "level | int > 3"')


class TurnSection(Section):
    """`{ role = "…", content = "…" }`, or a template that gives a list of a row's own messages."""

    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str

    @model_validator(mode="before")
    @classmethod
    def _takes_a_bare_template(cls, value: object) -> object:
        return {"content": value if "{{" in value else f"{{{{ row[{value!r}] }}}}"} if isinstance(value, str) else value


class FewShotSection(SourceOptions):
    n: Annotated[int, Field(ge=0)]
    source: Text | None = None
    seed: int | None = None
    answer: str | None = None
    same: Text | None = None
    inline: bool = False
    unordered: bool = False
    """The order of the rows doesn't count, as when they are the benchmark's own."""

    @model_validator(mode="before")
    @classmethod
    def _takes_a_bare_number(cls, value: object) -> object:
        return {"n": value} if isinstance(value, int) else value

    @model_validator(mode="after")
    def _names_its_examples(self) -> Self:
        if self.n and not (self.source or self.split):
            raise ValueError('needs a source or a split to take examples from, like { n = 5, split = "train" }')
        return self


def _switch(on: object) -> BeforeValidator:
    """Lets `true` stand for one value, and `false` for none."""
    return BeforeValidator(lambda value: on if value is True else None if value is False else value)


class BenchmarkSection(SourceOptions):
    source: Text
    source_commit: Text | None = None
    """In a bundle: the hub commit that its tasks came from."""
    id: Text | None = None
    patches: Text | None = None
    where: Annotated[JsonValue, AfterValidator(_checked_where)] = None
    sample: SampleSection | None = None
    group_by: Text | None = None
    system: str | None = None
    prompt: Text | None = None
    messages: Annotated[
        list[TurnSection], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = []
    fewshot: FewShotSection | None = None
    api: Api | None = None
    choices: Templates | None = None
    shuffle: Annotated[int | None, _switch(0)] = None
    likelihood: Annotated[Literal["text", "letter"] | None, _switch("text")] = None
    likelihood_prompt: Text | None = None
    target: Templates | None = None
    target_as: Literal["letter", "index", "text"] | None = None
    files: Templates | None = None
    hidden: Templates | None = None
    setup: SetupSection | None = None
    teardown: HookSection | None = None
    keep_files_mb: Annotated[float, Field(ge=0, le=1024)] = 10
    gold: str | None = None
    validator: HookSection | None = Field(None, alias="validate")
    repeats: Count = 1
    timeout: Seconds | None = None
    sampling: Sampling = {}
    extract: Extract | None = None
    graders: Annotated[list[Annotated[GraderSection, _table_with("kind")]], Field(min_length=1)] | None = None
    sandbox: SandboxChoice | None = None
    metrics: list[MetricSection] = []
    min_score: Annotated[float, Field(ge=0, le=1)] | None = None
    models: Annotated[list[Text], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _grades_choices(cls, table: object) -> object:
        return with_choice_grading(table) if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.prompt is None and not self.messages:
            raise ValueError('has no prompt. Add one, like prompt = "{{ question }}", or messages, or a preset')
        for key in ("shuffle", "likelihood", "target_as"):
            if getattr(self, key) is not None and self.choices is None:
                raise ValueError(f'has {key}, which needs choices. Add them, like choices = "{{{{ options }}}}"')
        if self.hidden and not self.files:
            raise ValueError("has hidden, which picks among its files, and no files. Add them")
        if self.graders and not any(grader.required for grader in self.graders):
            raise ValueError("has no required grader, so nothing says whether a trial passes. Require one")
        return self


class PinSection(Section):
    """The weights that a `model` and `revision` resolved to. A bundle carries these, so it resolves nothing again."""

    model: Text
    revision: Text | None = None
    commit: Text | None = None
    fingerprint: Text | None = None
    folder: Text | None = None
    family: Text | None = None
    """The glob that found it."""


class SweepSection(Section):
    name: Annotated[str, AfterValidator(_checked_name)] | None = None
    store: Text | None = None
    python_path: list[Text] = []
    reuse_from: list[Text] = []
    infra_exceptions: list[Text] = []
    sandbox: SandboxChoice | None = None
    models: dict[str, ModelSection] = {}
    benchmarks: dict[str, BenchmarkSection] = {}
    infrastructure: dict[str, JsonValue] = {}
    kubernetes: KubernetesSection | None = None
    tune: TuneSection | None = None
    pins: list[PinSection] = []

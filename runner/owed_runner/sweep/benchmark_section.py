"""The keys of a `[benchmarks.…]` table, and of the tables inside it. docs/sweep.md says what each key means."""

import tomllib
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from owed_runner.sweep.grading_sections import Extract, MetricSection, NamedGrader
from owed_runner.sweep.lm_eval_keys import LmEvalKeys, with_lm_eval_keys_checked
from owed_runner.sweep.section import (
    Api,
    Count,
    FunctionSection,
    OrWrittenAs,
    Sampling,
    SandboxChoice,
    Seconds,
    Section,
    Templates,
    Text,
    one_or_a_list,
)
from owed_runner.sweep.source_sections import Filter, SampleSection, SourceOptions
from owed_runner.sweep.stop_section import StopSection

_ROLLING_METRICS = ("word_perplexity", "byte_perplexity", "bits_per_byte")
ACCURACY_EXTRACTORS = {"acc": "likeliest", "acc_norm": "likeliest_per_character"}


class HookSection(FunctionSection):
    """`teardown` or `validate`: a function and its time limit."""

    timeout: Seconds | None = None


class SetupSection(HookSection):
    """`setup`, which may also list the columns that it gets."""

    columns: list[Text] | None = None


class TurnSection(Section):
    """One entry of `messages`: `{ role = "…", content = "…" }`, or a template that gives a row's own messages."""

    short_form = str

    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str

    @model_validator(mode="before")
    @classmethod
    def _takes_a_bare_template(cls, value: object) -> object:
        return {"content": value if "{{" in value else f"{{{{ row[{value!r}] }}}}"} if isinstance(value, str) else value


class FewShotSection(SourceOptions):
    """`fewshot`: the number of examples, or a table."""

    short_form = int

    n: Annotated[int, Field(ge=0)]
    source: Text | None = None
    seed: int | None = None
    answer: str | None = None
    same: Text | None = None
    inline: bool = False
    unordered: bool = False
    """Whether to ignore the order of the example rows, as is done when they are the benchmark's own."""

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


def _in_toml_order(tools: list[object]) -> list[object]:
    """The order of a tool's keys is in its answers' keys, so it must be one that a run's copy of the sweep keeps."""
    import tomli_w

    return list(tomllib.loads(tomli_w.dumps({"tools": tools}))["tools"])


_Tools = Annotated[
    list[JsonValue],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(_in_toml_order),
    OrWrittenAs(str | dict[str, object]),
]
"""Each entry is one tool, or a template that gives any number."""


class BenchmarkSection(SourceOptions, LmEvalKeys):
    """A `[benchmarks.…]` table, with its preset and defaults already applied."""

    source: Text
    source_commit: Text | None = None
    """Set in a bundle: the hub commit that its tasks came from."""
    id: Text | None = None
    patches: Text | None = None
    where: Filter = None
    sample: SampleSection | None = None
    group_by: Text | None = None
    system: str | None = None
    prompt: Text | None = None
    messages: Annotated[list[TurnSection], BeforeValidator(one_or_a_list), OrWrittenAs(str)] = []
    turns: Templates | None = None
    tools: _Tools | None = None
    fewshot: FewShotSection | None = None
    api: Api | None = None
    choices: Templates | None = None
    shuffle: Annotated[int | None, _switch(0), OrWrittenAs(bool)] = None
    likelihood: Annotated[Literal["text", "letter", "rolling"] | None, _switch("text"), OrWrittenAs(bool)] = None
    likelihood_prompt: Text | None = None
    continuation: Text | None = None
    target_delimiter: str | None = None
    apply_chat_template: bool = False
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
    extract_fallback: Text | None = None
    graders: Annotated[list[NamedGrader], Field(min_length=1)] | None = None
    sandbox: SandboxChoice | None = None
    metrics: list[MetricSection] = []
    score: Text | None = None
    min_score: float | None = None
    stop_when: StopSection | None = None
    models: Annotated[list[Text], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _fills_in_grading(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        table = _with_default_grading(with_lm_eval_keys_checked(table, cls.known_keys()))
        if isinstance(graders := table.get("graders"), list):
            table["graders"] = list(map(_with_tool_calls_extracted, graders))
        return table

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.prompt is None and not (self.messages or self.turns or self.lm_eval):
            raise ValueError('has no prompt. Add one, like prompt = "{{ question }}", or messages, or a preset')
        for key in ("shuffle", "target_as"):
            if getattr(self, key) is not None and self.choices is None:
                raise ValueError(f'has {key}, which needs choices. Add them, like choices = "{{{{ options }}}}"')
        if self.extract_fallback and (self.likelihood or not self.extract or self.extract.kind == "whole"):
            raise ValueError(
                "has extract_fallback, which reads the generated replies that its extractor can't, but none could be "
                "unparsed. Remove it, or give a benchmark that generates text an extract"
            )
        if self.hidden and not self.files:
            raise ValueError("has hidden, which picks among its files, and no files. Add them")
        if self.graders and not any(grader.required for grader in self.graders):
            raise ValueError("has no required grader, so nothing says whether a trial passes. Require one")
        return self

    @model_validator(mode="after")
    def _can_converse(self) -> Self:
        for key in ("turns", "tools"):
            if getattr(self, key) and self.likelihood:
                raise ValueError(f"has {key}, but with likelihood the model writes no reply. Remove one of them")
        if self.turns and self.prompt is None and self.fewshot and self.fewshot.n:
            raise ValueError(
                "has turns and fewshot, but no prompt to ask the examples with. Make the first turn the prompt"
            )
        return self

    @model_validator(mode="after")
    def _has_something_to_score(self) -> Self:
        of_pairs = [key for key in ("continuation", "target_delimiter") if getattr(self, key) is not None]
        of_pairs += ["apply_chat_template"] * self.apply_chat_template
        if of_pairs and not self.likelihood and not self.lm_eval:
            raise ValueError(f"has {of_pairs[0]}, which only applies to log-likelihoods. Add likelihood = true")
        if self.likelihood == "rolling":
            has_examples = bool(self.fewshot and self.fewshot.n)
            if unused := [*of_pairs, *["choices"] * bool(self.choices), *["fewshot"] * has_examples]:
                raise ValueError(f'has {unused[0]}, but likelihood = "rolling" scores the prompt alone. Remove it')
        elif self.likelihood == "letter" and self.continuation:
            raise ValueError('has continuation, but likelihood = "letter" scores the letters. Remove one of them')
        elif self.likelihood and not (self.choices or self.continuation):
            raise ValueError(
                'has likelihood, which needs choices or a continuation. Add one, like choices = "{{ options }}", or '
                'use likelihood = "rolling" to score the prompt itself'
            )
        return self

    @property
    def generates_text(self) -> bool:
        """Whether the model writes replies. With `lm_eval` it is true, though some or all tasks may generate none."""
        return not self.likelihood

    @property
    def grades_tool_calls(self) -> bool:
        return any(grader.traits.grades_tool_calls for grader in self.graders or ())

    @property
    def alternative_target_types(self) -> tuple[type, ...]:
        """A target that is a list of only these types is several acceptable targets.

        Any other list is one target, such as [1, 2, 3] for a task of sorting, or any list for `json` or `tool_call`.
        """
        traits = [grader.traits for grader in self.graders or ()]
        if any(each.list_is_one_target for each in traits):
            return ()
        return (str, int, float) if self.choices or any(each.takes_numbers for each in traits) else (str,)

    def target_as_reply(self, target: str) -> str:
        """A target written as a model would give it, in the form that the benchmark's extractor looks for."""
        needs_box = self.extract and self.extract.kind == "boxed" and "\\boxed" not in target
        return f"\\boxed{{{target}}}" if needs_box else target


def _with_default_grading(table: Mapping[str, object]) -> dict[str, object]:
    """Fill in how a benchmark with `choices` or `likelihood` is graded, where its table doesn't say."""
    if table.get("likelihood") == "rolling":
        headline = {} if "metrics" in table else {"score": _ROLLING_METRICS[0]}
        return {"graders": ["scored"], "metrics": list(_ROLLING_METRICS), **headline, **table}
    if "choices" not in table:
        one_continuation = {"graders": [{"kind": "greedy", "name": "acc"}], "metrics": ["perplexity"]}
        return {**(one_continuation if table.get("likelihood") else {}), **table}
    if not table.get("likelihood"):
        return {"extract": "choice", **table}
    graders = table.get("graders", ["acc", {"kind": "acc_norm", "required": False}])
    expanded = list(map(_expand_accuracy, graders)) if isinstance(graders, list) else graders
    extract = table.get("extract", "choice")
    return {**table, "extract": "likeliest" if extract == "choice" else extract, "graders": expanded}


def _with_tool_calls_extracted(grader: object) -> object:
    """`tool_call` grades a reply's calls, and not its text, unless it has an `extract` of its own."""
    table = {"kind": grader} if isinstance(grader, str) else grader
    is_tool_call = isinstance(table, dict) and table.get("kind") == "tool_call"
    return {"extract": "tool_calls", **table} if is_tool_call and isinstance(table, dict) else grader


def _expand_accuracy(grader: object) -> object:
    """`acc` and `acc_norm` are short for an exact match of the letter that their extractor picks."""
    table = {"kind": grader} if isinstance(grader, str) else grader
    if not isinstance(table, dict) or not isinstance(kind := table.get("kind"), str) or kind not in ACCURACY_EXTRACTORS:
        return grader
    return {"name": kind, "extract": ACCURACY_EXTRACTORS[kind], **table, "kind": "exact"}

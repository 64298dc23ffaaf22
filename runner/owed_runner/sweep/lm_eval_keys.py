"""The keys of a benchmark that runs tasks of lm-evaluation-harness. docs/lm-eval.md says what each key means."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field, JsonValue

from owed_runner.sweep.grading_sections import ScoreRange
from owed_runner.sweep.section import OrWrittenAs, Section, Text, one_or_a_list

DEFAULT_SEEDS = [0, 1234, 1234, 1234]
"""lm-eval's seeds for Python, NumPy, torch and the few-shot examples."""
_COMMON_KEYS = {"apply_chat_template", "fewshot", "sampling", "repeats", "timeout", "models"}
_COMMON_KEYS |= {"score", "min_score", "stop_when"}
_INSTEAD = {
    "system": "Use system_instruction",
    "sample": "Use limit or samples",
    "where": "Use limit or samples",
    "api": "Use apply_chat_template",
}


def _as_names(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _checked_limit(limit: object) -> object:
    if not (type(limit) is int and limit >= 1) and not (type(limit) is float and 0 < limit < 1):
        raise ValueError("must be a number of documents for each task, like 100, or a fraction below 1, like 0.1")
    return limit


def _as_seeds(value: object) -> object:
    if isinstance(value, str) and all(each.strip().isdecimal() for each in value.split(",")):
        value = [int(each) for each in value.split(",")]
    seeds = value if isinstance(value, list) else [value]
    if len(seeds) not in (1, 4) or not all(type(each) is int and 0 <= each < 1 << 32 for each in seeds):
        raise ValueError("must be one seed, or four: for Python, NumPy, torch and the few-shot examples")
    return seeds * (4 // len(seeds))


def _checked_gen_kwargs(value: object) -> object:
    if not isinstance(value, dict) and not (isinstance(value, str) and "=" in value):
        raise ValueError('must be a table like { max_gen_toks = 512 }, or text like "max_gen_toks=512,temperature=0"')
    return value


class LmEvalKeys(Section):
    """`lm_eval`, and the keys that only go with it. Most are lm-eval's own options, under their own names."""

    lm_eval: Annotated[
        Annotated[list[Text], Field(min_length=1)] | None, BeforeValidator(_as_names), OrWrittenAs(str)
    ] = None
    lm_eval_snapshot: Text | None = None
    """Set in a bundle: the file that holds the documents and their requests."""
    include_path: Annotated[list[Text], BeforeValidator(one_or_a_list), OrWrittenAs(str)] = []
    depends_on: list[Text] = []
    num_fewshot: Annotated[int, Field(ge=0)] | None = None
    fewshot_as_multiturn: bool | None = None
    system_instruction: str | None = None
    gen_kwargs: Annotated[JsonValue, BeforeValidator(_checked_gen_kwargs)] = None
    think_end_token: Text | None = None
    limit: Annotated[int | float | None, BeforeValidator(_checked_limit)] = None
    samples: dict[str, Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]] | None = None
    seed: Annotated[list[int], BeforeValidator(_as_seeds), OrWrittenAs(int | str)] = DEFAULT_SEEDS
    metadata: dict[str, JsonValue] = {}
    bootstrap_iters: Annotated[int, Field(ge=0)] = 100_000
    range: ScoreRange = None


def applies_to(key: str, table: Mapping[str, object]) -> bool:
    """Whether a key of a benchmark is one for this kind of benchmark, which either has `lm_eval` or has not."""
    return key in _COMMON_KEYS or (key in LmEvalKeys.model_fields) == ("lm_eval" in table)


def with_lm_eval_keys_checked(table: Mapping[str, object], known: Mapping[str, object]) -> dict[str, object]:
    """Refuse a `known` key that would be ignored. With `lm_eval`, also fill in `source`, and rename `fewshot`."""
    misplaced = next((key for key in table if key in known and not applies_to(key, table)), None)
    if "lm_eval" not in table:
        if misplaced:
            advice = "Use sample, or the flag --limit" if misplaced == "limit" else "Remove it"
            raise ValueError(f"has {misplaced}, which only applies to a benchmark with lm_eval. {advice}")
        return dict(table)
    if misplaced:
        advice = _INSTEAD.get(misplaced, "Remove it, or change a copy of the task's YAML")
        raise ValueError(f"has {misplaced}, but with lm_eval the task decides that. {advice}")
    if "confirm_run_unsafe_code" in table:
        raise ValueError("has confirm_run_unsafe_code, but generated code is never run outside the sandbox. Remove it")
    for first, second in (("fewshot", "num_fewshot"), ("limit", "samples")):
        if first in table and second in table:
            raise ValueError(f"has both {first} and {second}. Keep one")
    if "fewshot" in table and (type(shots := table["fewshot"]) is not int or shots < 0):
        raise ValueError("has lm_eval, so fewshot must be a number, like 5. The task says where its examples are")
    if table.get("fewshot_as_multiturn") and not table.get("apply_chat_template"):
        raise ValueError("has fewshot_as_multiturn, which needs apply_chat_template = true. Add that")
    names = table["lm_eval"]
    source = f"lm_eval:{','.join(map(str, names)) if isinstance(names, list) else names}"
    return {("num_fewshot" if key == "fewshot" else key): value for key, value in table.items()} | {"source": source}

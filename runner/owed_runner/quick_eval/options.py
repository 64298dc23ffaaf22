"""The options of `owed eval` that become keys of its sweep."""

from collections.abc import Sequence
from typing import TypedDict

SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "seed", "stop")


class EvalOptions(TypedDict, total=False):
    """Each has the name of its flag. None stands for one that is not given."""

    base_url: str | None
    api_key_env: str | None
    engine: str | None
    gpus: int | None
    revision: str | None
    concurrency: int | None
    api: str | None

    temperature: float | None
    top_p: float | None
    top_k: int | None
    max_tokens: int | None
    seed: int | None
    stop: str | Sequence[str] | None

    fewshot: int | None
    repeats: int | None
    likelihood: str | None
    apply_chat_template: bool | None

    prompt: str | None
    target: str | None
    extract: str | None
    grader: str | None
    split: str | None
    subset: str | None


def given(options: EvalOptions, *names: str) -> dict[str, object]:
    """Those of these options that have a value."""
    values: dict[str, object] = dict(options)
    return {name: value for name in names if (value := values.get(name)) not in (None, (), []) and value is not False}

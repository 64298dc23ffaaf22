"""Kinds of value that several tables of a sweep take."""

import json
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from owed_runner.sweep.section import Section, Text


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


def _checked_sandbox(choice: object) -> object:
    if not choice or not all(isinstance(word, str) for word in (choice if isinstance(choice, list) else [choice])):
        raise ValueError('must be "bubblewrap", "none", or a wrapper command like ["firejail", "--quiet"]')
    return choice


Sampling = Annotated[dict[str, JsonValue], AfterValidator(_checked_sampling)]
Templates = Annotated[
    list[str], Field(min_length=1), BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
Api = Literal["chat", "completions"]
SandboxChoice = Annotated[str | list[str], BeforeValidator(_checked_sandbox)]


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

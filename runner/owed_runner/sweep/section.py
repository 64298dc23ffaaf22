"""The base class of a sweep's tables, the value types that they share, and the wording of their validation errors."""

import contextlib
import json
import re
import typing
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    JsonValue,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, ErrorDetails

from owed_loaders.errors import InputError, suggest


class Section(BaseModel):
    """A table of the sweep file. It refuses unknown keys and converts no value to another type."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, defer_build=True, allow_inf_nan=False, serialize_by_alias=True
    )

    short_form: ClassVar[object] = None
    """The type of value that may be written in place of the table, if any. It is for the JSON Schema."""

    def pick(self, keys: Iterable[str]) -> dict[str, Any]:
        """The values of some keys that hold no nested table.

        `model_dump` would first build a schema, which takes longer than a plan's own work.
        """
        return {key: getattr(self, key) for key in sorted(keys)}

    @classmethod
    def known_keys(cls) -> dict[str, FieldInfo]:
        """Its fields, by the names that a sweep file uses."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}


class OrWrittenAs:
    """Tells the JSON Schema of another type that a key's validator accepts and converts."""

    def __init__(self, other: object) -> None:
        self._other = other

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [handler(schema), json_schema_of(self._other)]}


def json_schema_of(plain_type: Any) -> dict[str, Any]:
    return TypeAdapter(plain_type).json_schema()


def one_or_a_list(value: object) -> object:
    """Lets one text stand for a list that holds it."""
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]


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
    list[str],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    OrWrittenAs(str),
]
Api = Literal["chat", "completions"]
SandboxChoice = Annotated[str | list[str], BeforeValidator(_checked_sandbox)]


class FunctionSection(Section):
    """A user's function: `"file.py:function"`, or a table that holds that."""

    short_form = str

    function: Text
    depends_on: list[Text] = []

    @model_validator(mode="before")
    @classmethod
    def _takes_other_spellings(cls, value: object) -> object:
        """Accept both `python`, as an extractor's table has it, and `function`, as a grader's does."""
        if isinstance(value, dict) and "python" in value and "function" not in value:
            return {("function" if key == "python" else key): item for key, item in value.items()}
        return {"function": value} if isinstance(value, str) else value


S = TypeVar("S", bound=Section)

_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list in [brackets]",
    "dict_type": "a table",
    "model_type": "a table",
    "invalid-json-value": "text, a number, a list or a table",
}


def validated(schema: type[S], table: Mapping[str, object], also_known: Iterable[str] = ()) -> S:
    """Validate a table, and raise its most helpful error as an InputError.

    `also_known` adds keys to suggest for a misspelt one.
    """
    try:
        return schema.model_validate(table)
    except ValidationError as failure:
        # A misspelt key is reported both as unknown and as missing. The first is the more helpful.
        error = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(_error_message(error, schema, also_known)) from None


def dotted(path: Sequence[str | int]) -> str:
    """The path to a key in the file, written as `--set` takes it."""
    return ".".join(str(part) if re.fullmatch(r"[\w-]+", str(part)) else json.dumps(part) for part in path)


def character_name(character: str) -> str:
    """Such as "U+00A0 NO-BREAK SPACE", for a message about a character that can't be seen."""
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Start the message of any InputError with the file or key that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _error_message(error: ErrorDetails, schema: type[Section], also_known: Iterable[str]) -> str:
    path, kind = error["loc"], error["type"]
    key = dotted(path[:-1] if kind == "finite_number" and path[-1] == "float" else path)
    if kind == "extra_forbidden":
        advice = suggest(str(path[-1]), [*_keys_at(schema, path[:-1]), *also_known])
        if len(path) == 3 and path[0] in ("models", "benchmarks") and isinstance(error["input"], dict):
            advice += f" If the dot is part of a name, quote that: [{dotted([path[0], f'{path[1]}.{path[2]}'])}]."
        return f"{key} is not a known key. {advice}"
    if kind == "missing":
        return f"{key} is missing. Add it."
    if kind == "value_error":
        return f"{key} {error['msg'].removeprefix('Value error, ')}.".lstrip()
    if kind in ("too_short", "string_too_short"):
        return f"{key} is empty. Fill it in, or remove it."
    if kind in _EXPECTED:
        is_quoted = kind in ("int_type", "float_type", "bool_type") and isinstance(error["input"], str)
        return f"{key} must be {_EXPECTED[kind]}.{' Write it without quotes.' * is_quoted}"
    return f"{key} {error['msg'].replace('Input should', 'must')}."


def _keys_at(schema: type[Section], path: Sequence[str | int]) -> list[str]:
    """The keys of the section at `path`. A field that holds a list or a table of sections takes two steps."""
    steps = iter(path)
    for step in steps:
        annotation = schema.known_keys()[str(step)].annotation
        nested = list(_types_in(annotation))
        schema = next(each for each in nested if isinstance(each, type) and issubclass(each, Section))
        if list in nested or dict in nested:
            next(steps, None)
    return list(schema.known_keys())


def _types_in(annotation: object) -> Iterator[object]:
    yield typing.get_origin(annotation) or annotation
    for argument in typing.get_args(annotation):
        yield from _types_in(argument)

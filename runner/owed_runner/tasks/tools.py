"""Reads the tools that a task offers, and the tool calls that it expects, in the forms that datasets write them."""

import ast
import json
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located, is_too_deep, too_deep
from owed_runner.sweep.cell_lists import list_in
from owed_runner.sweep.templates import Template

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
"""Where OpenAI, Anthropic and MCP put the schema of a function's arguments."""
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_OTHER_KEYS_OF_A_CALL = {"name", "id", "call_id", "type", "index"}
_MAY_BE_NULL = ("default", "const", "enum", "examples")
"""The keywords of JSON Schema that hold values. Anywhere else, a null is Arrow's filling for a field of another row."""


class FunctionCall(NamedTuple):
    """A call that is expected, or that a model made."""

    name: str
    arguments: Json
    """A table, or else the text that should have spelt one."""


def render_tools(entries: "Sequence[Template | Json]", task: Located, place: str) -> str:
    """A task's tools as JSON text in OpenAI's form, or "" if it has none. An entry is a template, or one tool."""
    tools = []
    for entry in entries:
        if not isinstance(entry, Template):
            tools.append(_tool(entry, task, place))
        elif not entry.is_null_on(task):
            tools += [_tool(each, task, place) for each in _items(entry.value_of(task))]
    if is_too_deep(tools):
        raise too_deep(task.place)
    names = Counter(tool["name"] for tool in tools)
    if repeated := [name for name, times in names.items() if times > 1]:
        raise InputError(f'{place} gives two tools the name "{repeated[0]}" on {task.place}. Give each its own.')
    wrapped = [{"type": "function", "function": _without_filling(tool)} for tool in tools]
    try:
        return json.dumps(wrapped, ensure_ascii=False, allow_nan=False).encode().decode() if tools else ""
    except ValueError as error:  # It holds NaN, or half a surrogate pair.
        raise InputError(f"{place} gives a tool that is not JSON on {task.place}: {error}. Mend it.") from None


def calls_in(text: str) -> list[FunctionCall] | None:
    """The tool calls that a text spells, which may be none. None if it spells something else."""
    value = _value_in(text)
    if isinstance(value, dict) and "tool_calls" in value:  # The whole message of an assistant.
        value = value["tool_calls"]
    calls = [_call(each) for each in _items(value)]
    return None if None in calls else list(filter(None, calls))


def arguments_in(written: str) -> Json:
    """A model's arguments as a table, or the text itself if that is not a JSON object."""
    try:
        value = json.loads(written, parse_constant=int)  # `int` refuses NaN and Infinity, which JSON lacks.
    except (ValueError, RecursionError):
        return written
    return value if isinstance(value, dict) and not is_too_deep(value) else written


def _tool(given: Json, task: Located, place: str) -> dict[str, Json]:
    """The function of a tool that is wrapped as OpenAI's are, or bare."""
    function = _function_of(given)
    if not function or function.get("type", "function") != "function":
        raise InputError(
            f'{place} must give a list of functions like {{"name": …, "parameters": …}}, but on {task.place} it gives '
            f"{given!r:.80}."
        )
    tool = {key: value for key, value in function.items() if key not in ("type", *_SCHEMA_KEYS)}
    written = next((function[key] for key in _SCHEMA_KEYS if function.get(key) is not None), None)
    if (schema := _parsed(written)) is not None and not isinstance(schema, dict):
        raise InputError(
            f'{place}: on {task.place}, the parameters of "{tool["name"]}" are {written!r:.80}. Make them a JSON '
            'Schema, like {"type": "object", "properties": {…}}.'
        )
    return tool | {"parameters": schema}


def _call(given: Json) -> FunctionCall | None:
    if not (function := _function_of(given)):
        return None
    key = next((key for key in _ARGUMENT_KEYS if key in function), None)
    if key is None and function.keys() - _OTHER_KEYS_OF_A_CALL:  # Its arguments may be under a name that is unknown.
        return None
    arguments = function[key] if key else None
    if isinstance(arguments, str):
        arguments = arguments_in(arguments or "{}")
    return FunctionCall(str(function["name"]), {} if arguments is None else arguments)


def _function_of(given: Json) -> dict[str, Json] | None:
    """The table that has a tool's or a call's name, without any wrapper around it."""
    table = _parsed(given)
    function = _parsed(table.get("function") or table) if isinstance(table, dict) else None
    is_named = isinstance(function, dict) and isinstance(function.get("name"), str) and function["name"]
    return function if is_named and isinstance(function, dict) else None


def _items(given: Json) -> list[Json]:
    """A list's items. A null or an empty table is no item, and any other value is one."""
    value = _parsed(given)
    return value if isinstance(value, list) else [] if value in (None, {}) else [value]


def _parsed(given: Json) -> Json:
    return _value_in(given) if isinstance(given, str) else given


def _value_in(text: str) -> Json:
    """What a cell spells as JSON, or as Python prints it. A blank one is null, and any other text stays as it is."""
    if not text.strip():
        return None
    try:
        try:
            value: Json = json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                value = list_in(text) or json.loads(json.dumps(ast.literal_eval(text.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, InputError):
        return text
    return value


def _without_filling(value: Json) -> Json:
    if isinstance(value, list):
        return list(map(_without_filling, value))
    if not isinstance(value, dict):
        return value
    return {
        key: each if key in _MAY_BE_NULL else _without_filling(each)
        for key, each in value.items()
        if each is not None or key in ("default", "const")
    }
